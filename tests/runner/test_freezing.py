"""A job is frozen where it is, its borrower has the card alone, and it always resumes."""

import os
import shutil
import signal
import socket
import sys

import psutil
import pytest

from gpud.model.cards.process import Process
from gpud.model.errors import Refused
from gpud.model.submission import Context, SecondRun
from gpud.runner.pausing import Obstacles, Problem
from gpud.runner.supervision import pause_record
from gpud.runner.supervision.freeze import freeze, thaw, why_not_freeze
from gpud.runner.supervision.memory import lower_limit
from gpud.runner.supervision.pause import Pause
from gpud.runner.supervision.pause_record import PauseRecord
from gpud.runner.supervision.system import uptime
from gpud.runner.supervision.tree import descendants
from gpud.system.locations import run_address
from tests.harness.box import gated
from tests.harness.waiting import is_alive, until
from tests.runner.loans import is_stopped

SAVES = f"trap 'test -e b.done && echo saved; exit 0' TERM; {gated('a')}"
BORROWS = gated("b", then="touch b.done")
WATCHES_ITS_CHILD = """
import os, time
if (child := os.fork()) == 0:
    time.sleep(999)
print(child, file=open("child.pid", "w"), flush=True)
print(os.waitstatus_to_exitcode(os.waitpid(child, os.WUNTRACED)[1]))
"""
ORPHANED = pytest.mark.parametrize("orphaned", [False, True])


def lent(loans, line=SAVES, *, orphaned=False, **fields):
    """Return a frozen lender, and a borrower that runs."""
    lender = loans.submit(line, **fields)
    loans.pid_of("a")
    assert lender.pause().paused
    if orphaned:
        lender.kill_supervisor()
        until(lambda: loans.runner.is_orphaned(lender.job))
    borrower = loans.submit(BORROWS, lenders=[lender], time_limit=600)
    loans.pid_of("b")
    return lender, borrower


def running_in(job):
    return [one.pid for one in descendants(of=job.supervisor().pid) if not one.is_stopped()]


def test_no_process_escapes_by_forking(loans):
    forks = "while :; do (sleep 0.3 &); sleep 0.01; done"
    job = loans.submit(f"for n in 1 2 3; do ({forks}) & done; {gated('a')}")
    loans.pid_of("a")
    for _ in range(3):
        assert job.pause().paused
        assert running_in(job) == []
        assert job.resume().running
        assert not any(b") T " in one.read("stat") for one in descendants(of=job.supervisor().pid))


def test_a_parent_never_sees_its_child_stopped(loans):
    (loans.box.work / "parent.py").write_text(WATCHES_ITS_CHILD)
    job = loans.submit(f"{sys.executable} -S parent.py")
    child = loans.pid_of("child")
    for _ in range(5):
        assert job.pause().paused
        assert job.resume().running
    os.kill(child, signal.SIGKILL)
    assert (job.outcome().exit_code, job.output()) == (0, "-9\n")


def test_what_was_stopped_stays_so_and_what_someone_continues_is_stopped_again(loans):
    job = loans.submit(f"sleep 999 & echo $! > idle.pid; {gated('a')}")
    idle, shell = loans.pid_of("idle"), loans.pid_of("a")
    os.kill(idle, signal.SIGSTOP)
    until(lambda: is_stopped(idle))
    assert job.pause().paused
    os.kill(shell, signal.SIGCONT)
    until(lambda: not running_in(job))
    assert job.resume().running
    assert (is_stopped(idle), is_stopped(shell)) == (True, False)


def test_a_repeated_request_never_pauses_twice(loans):
    job = loans.submit(gated("a"))
    shell = loans.pid_of("a")
    assert job.resume().running
    first = job.pause()
    assert job.pause(again=True) == first
    assert job.resume() == job.resume()
    assert (job.pause(again=True).problem, is_stopped(shell)) == (Problem.REFUSED, False)


@ORPHANED
def test_the_time_limit_and_its_warning_count_only_running_time(loans, orphaned):
    began = uptime()
    line = f"trap 'exit 3' USR1; {gated('a')}"
    job = loans.submit(line, time_limit=3600, warn=1800, signal="USR1")
    loans.pid_of("a")
    assert job.pause().paused
    ran_for = uptime() - began
    if orphaned:
        job.kill_supervisor()
    # The warning is due after one more second of running, and the pause is longer than that.
    job.set_time_limit(1800 + ran_for + 1)
    until(lambda: uptime() > began + ran_for + 1.5)
    resumed_after = uptime()
    assert job.resume().running
    assert job.outcome().warned
    assert uptime() >= resumed_after + 1


@ORPHANED
def test_a_signal_for_a_paused_job_is_refused(loans, orphaned):
    lender, _ = lent(loans, orphaned=orphaned)
    with pytest.raises(Refused, match="job 1 is paused while a quick job has its card, so gpud"):
        loans.call(lender.control.send_signal(signal.SIGKILL, "key"))
    assert is_alive(loans.pid_of("a"))


def test_no_second_command_starts_in_a_paused_job(loans):
    lender, _ = lent(loans)
    second = SecondRun(command=("true",), context=Context("/", {}, 0o022), key="a-second-command")
    with pytest.raises(Refused, match=r"is paused .* so no second command can run in it"):
        loans.call(lender.control.run(second))


def test_a_job_with_a_second_command_is_not_paused(loans):
    job = loans.submit(gated("a"))
    loans.pid_of("a")
    context = Context(str(loans.box.work), loans.box.env, 0o022)
    second = SecondRun(loans.box.folder.name, ("/bin/sh", "-c", gated("b")), context)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener, open(os.devnull) as null:
        listener.bind(run_address(second.key))
        listener.listen()
        loans.call(job.control.run(second))
        with listener.accept()[0] as connection:
            socket.send_fds(connection, [b"."], [null.fileno()] * 3)
            loans.pid_of("b")
            assert job.pauser.obstacles([]).pause == "a second command runs in it"
            assert job.pause().detail == "a second command runs in it"
    assert until(lambda: job.pause().paused)


@pytest.mark.parametrize("how", ["stop", "sigterm", "stop_of_an_orphan"])
def test_a_stop_waits_for_the_borrower_and_then_lets_the_job_save(loans, how):
    lender, _ = lent(loans, orphaned=how == "stop_of_an_orphan", grace=10)
    lender.supervisor().terminate() if how == "sigterm" else lender.stop()
    late = loans.submit("echo ran", lenders=[lender])
    assert late.outcome().cause == "not_launched"
    assert is_stopped(loans.pid_of("a"))
    assert lender.folder.grace_ends_at() is None
    loans.box.let_go("b")
    assert (lender.outcome().cause, lender.output().split()[-1]) == (
        "terminated" if how == "sigterm" else "stop",
        "saved",
    )


@ORPHANED
def test_a_request_to_resume_waits_for_the_borrower(loans, orphaned):
    lender, borrower = lent(loans, orphaned=orphaned)
    borrower.kill_supervisor()
    resuming = lender.begin_resume()
    assert loans.submit("true", lenders=[lender]).outcome().cause == "not_launched"
    assert is_stopped(loans.pid_of("a"))
    loans.box.let_go("b")
    assert resuming.result(90).running
    assert (loans.box.work / "b.done").exists()


def test_with_no_daemon_a_job_resumes_by_itself_once_its_borrower_has_ended(loans):
    lender, borrower = lent(loans, gated("a", then="test -e b.done"))
    loans.call(lender.pauser.lend(borrower.folder, seconds=0))
    loans.go_away()
    loans.box.let_go("a")
    waited_from = uptime()
    until(lambda: uptime() > waited_from + 0.5)
    loans.box.let_go("b")
    assert until(lambda: lender.folder.outcome(None)).exit_code == 0


def test_no_borrower_starts_once_its_lender_has_resumed_by_itself(loans):
    lender = loans.submit(gated("a"))
    loans.pid_of("a")
    lender.pause(resume_after=0)
    until(lambda: lender.pauser.state().running)
    outcome = loans.submit("true", lenders=[lender]).outcome()
    assert (outcome.cause, outcome.exit_code) == ("not_launched", None)
    assert outcome.detail == "job 1 is no longer paused, and has its card back"


@ORPHANED
def test_a_lender_that_is_killed_while_paused_ends_cleanly(loans, orphaned):
    lender, _ = lent(loans, "echo $$ > a.pid; exec sleep 999", orphaned=orphaned)
    os.kill(loans.pid_of("a"), signal.SIGKILL)
    assert lender.outcome().cause == ("supervisor_died" if orphaned else None)
    assert (lender.resume().running, lender.pause().problem) == (True, Problem.REFUSED)


def test_a_job_resumes_after_its_folder_was_deleted(loans):
    lender, _ = lent(loans)
    shutil.rmtree(lender.folder.path)
    loans.runner.write_heartbeat()
    assert lender.pauser.state().paused
    loans.box.let_go("b")
    assert lender.resume().running
    assert not is_stopped(loans.pid_of("a"))


def test_a_job_of_an_older_supervisor_is_never_paused(loans):
    job = loans.submit(gated("a"))
    shell, order = loans.pid_of("a"), job.folder.order()
    job.folder.write_order(order | {"control": order["control"] | {"version": 1}})
    assert job.pauser.obstacles([]) == Obstacles("it was started by an earlier version of gpud")
    assert (job.pause().problem, is_stopped(shell)) == (Problem.REFUSED, False)
    assert job.resume().running


def test_what_proc_has_against_a_pause(loans):
    work = loans.box.work
    shutil.copy(shutil.which("sleep"), work / "libbitsandbytes_cuda.so")
    shutil.copy(shutil.which("sleep"), work / "docker")
    line = "./libbitsandbytes_cuda.so 999 & echo $! > paged.pid; "
    job = loans.submit(line + gated("a", then="./docker 999"))
    shell, paged = Process(loans.pid_of("a"), "card"), Process(loans.pid_of("paged"), "card")
    obstacles = job.pauser.obstacles
    assert obstacles([shell]) == Obstacles()
    assert obstacles([]) == Obstacles(move="it has no processes on its card")
    assert obstacles([shell, paged]) == Obstacles(move="it has 2 processes on its card")
    assert "bitsandbytes" in until(lambda: obstacles([paged]).move)
    assert "is outside the job" in obstacles([Process(os.getpid(), "card")]).pause
    assert obstacles([Process(shell.pid, "card", container="x")]).pause == "it runs a container"
    loans.box.let_go("a")
    assert until(lambda: obstacles([shell]).pause) == "it runs a container"
    assert job.pause().detail == "it runs a container"
    job.kill_supervisor()
    assert obstacles([shell]).pause == job.pause().detail == "its supervisor has died"


@pytest.mark.parametrize("writes", range(8))
def test_a_disk_that_fills_at_any_write_leaves_no_job_paused(box, monkeypatch, writes):
    child = psutil.Popen(["sleep", "999"], env=box.env)
    left, write = iter(range(writes)), pause_record._write
    monkeypatch.setattr(
        pause_record, "_write", lambda *what: next(left, None) is not None and write(*what)
    )
    pause = Pause(lambda: [one for one in descendants() if one.pid == child.pid], None)
    pause.record.files = (os.open(box.folder / "record", os.O_RDWR | os.O_CREAT),)
    pause.begin({"number": 1, "seconds": 3600, "settle_timeout": 90, "move": None}, None, None)

    def advanced_to(*steps):
        pause.advance(stopping=False)
        return pause.record.step in steps and not (pause.is_active and pause.record.resuming)

    until(lambda: advanced_to("running", "frozen"))
    assert pause.record.problem == ("refused" if writes < 4 else None)
    pause.resume()
    until(lambda: advanced_to("running"))
    assert not is_stopped(child.pid)
    pause.close()
    child.kill()
    child.wait()


def test_a_cgroup_is_frozen_only_once_the_kernel_says_so(tmp_path):
    record = PauseRecord()
    record.cgroup = str(tmp_path)
    (tmp_path / "cgroup.events").write_text("populated 1\nfrozen 0\n")
    assert (freeze(record, list), (tmp_path / "cgroup.freeze").read_text()) == (False, "1")
    (tmp_path / "cgroup.events").write_text("populated 1\nfrozen 1\n")
    assert freeze(record, list)
    thaw(record)
    assert (tmp_path / "cgroup.freeze").read_text() == "0"
    parent = descendants(of=os.getppid())
    assert "has left the job's cgroup" in why_not_freeze(parent[:1], str(tmp_path))


def test_a_memory_limit_is_lowered_only_once_the_job_is_under_it(tmp_path):
    (tmp_path / "memory.max").write_text("300")
    for current, limit in ((101, "300"), (99, "100")):
        (tmp_path / "memory.current").write_text(str(current))
        assert lower_limit(str(tmp_path), 100) == (limit == "100")
        assert (tmp_path / "memory.max").read_text() == limit
    assert (tmp_path / "memory.high").read_text() == "max"
