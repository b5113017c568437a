"""The plain launcher forks each supervisor before its job is known."""

import subprocess
import sys

import psutil

from gpud.runner.folder import AttemptFolder
from gpud.runner.launcher import SUPERVISOR
from tests.harness.box import gated
from tests.harness.waiting import TIMEOUT, until


def waiting_supervisor(daemon):
    """Run a job, and return the supervisor that was forked for the next one."""
    job = daemon.hold("first")
    supervisor = psutil.Process(daemon.pid_of("first")).parent()
    forker = supervisor.parent()
    (waiting,) = until(lambda: set(forker.children()) - {supervisor})
    daemon.let_go("first")
    daemon.finished(job)
    return waiting


def test_the_next_job_gets_a_supervisor_that_was_waiting(daemon):
    waiting = waiting_supervisor(daemon)
    assert daemon.output(daemon.submit("echo $PPID")) == f"{waiting.pid}\n"


def test_a_waiting_supervisor_that_is_killed_costs_no_job(daemon):
    waiting = waiting_supervisor(daemon)
    waiting.terminate()
    until(lambda: not waiting.is_running())
    assert daemon.output(daemon.submit("echo ran")) == "ran\n"
    assert "could not be launched" not in daemon.logged()


def test_nothing_goes_on_waiting_when_the_daemon_dies(daemon):
    waiting_supervisor(daemon)
    daemon.kill()
    until(lambda: not daemon.processes())


def supervisors(processes):
    return [one for one in processes if SUPERVISOR[-1] in one.cmdline()]


def test_a_daemon_starts_no_forker_unless_a_job_runs(daemon):
    assert not supervisors(psutil.Process(daemon.process.pid).children())
    daemon.hold("a")
    daemon.stop()
    daemon.start()
    until(lambda: supervisors(psutil.Process(daemon.process.pid).children()))


def test_the_forker_ends_after_the_last_job_and_the_next_job_gets_another(loans, monkeypatch):
    monkeypatch.setattr("gpud.runner.plain._IDLE_TIMEOUT", 0)

    def run(name):
        attempt = loans.submit(gated(name))
        return attempt, psutil.Process(loans.pid_of(name)).parent().parent()

    def end(attempt, name):
        (loans.box.work / f"{name}.go").touch()
        assert attempt.outcome().exit_code == 0
        loans.call(loans.runner.discard(attempt.job))

    (first, forker), (second, _) = run("a"), run("b")
    end(first, "a")
    third, same = run("c")
    assert same == forker
    end(second, "b")
    end(third, "c")
    until(lambda: not forker.is_running())
    end(run("d")[0], "d")


def test_every_attempt_is_withdrawn_while_the_box_cannot_fork(tmp_path):
    script = """
import os
from gpud.runner.supervision.forker import fork_for_next_folder

def fork():
    raise BlockingIOError

os.fork = fork
assert fork_for_next_folder() is None
"""
    folders = [AttemptFolder(tmp_path / name) for name in "ab"]
    for folder in folders:
        folder.prepare({})
    names = "".join(f"{folder.path}\n" for folder in folders)
    subprocess.run(
        [sys.executable, "-c", script], input=names, text=True, timeout=TIMEOUT, check=True
    )
    assert [folder.is_withdrawn() for folder in folders] == [True, True]
