"""Nothing is lost: killed daemons and supervisors, reboots, a full disk, a stepped clock."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import psutil
import pytest

from gpud.daemon.state.pruning_clock import PruningClock
from gpud.model.errors import StorageError
from gpud.model.options import Options
from gpud.runner import processes
from tests.harness.box import gated
from tests.harness.logs import own_output
from tests.harness.mounts import with_own_mounts
from tests.harness.waiting import is_alive, until


def seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp()


def supervisor_of(box, name):
    return psutil.Process(box.pid_of(name)).parent()


def test_acknowledged_submits_survive_kill_9_under_the_same_ids(daemon):
    daemon.hold("a", gpus=2)
    jobs = [daemon.submit(f"echo {n}") for n in range(20)]
    daemon.kill()
    daemon.start().let_go("a")
    assert [daemon.output(job) for job in jobs] == [f"{n}\n" for n in range(20)]


def test_a_job_that_ends_with_no_daemon_keeps_its_exit_code_and_true_end(daemon):
    job = daemon.hold("a", then="exit 7")
    supervisor = supervisor_of(daemon, "a")
    daemon.kill()
    before = time.time()
    daemon.let_go("a")
    until(lambda: not is_alive(supervisor.pid))
    after = time.time()
    ended = daemon.start().show(job)
    assert (ended["state"], ended["exit_code"]) == ("failed", 7)
    assert before - 0.01 <= seconds(ended["finished_at"]) <= after + 0.01
    ran = seconds(ended["finished_at"]) - seconds(ended["started_at"])
    assert daemon.metric("gpud_user_gpu_seconds_total") == pytest.approx(ran, abs=0.01)


def test_a_readopted_job_keeps_its_card_and_can_be_cancelled(daemon):
    job = daemon.hold("a", gpus=2)
    pid = daemon.pid_of("a")
    daemon.kill()
    waiting = daemon.start().submit()
    assert (daemon.state_of(job), daemon.state_of(waiting)) == ("running", "pending")
    daemon.client.cancel([job])
    assert (daemon.finished(waiting)["state"], is_alive(pid)) == ("succeeded", False)


def test_a_saved_pid_that_now_names_something_else_is_not_signalled(daemon):
    job = daemon.submit(f"trap '' TERM; {gated('a')}")
    daemon.pid_of("a")
    daemon.client.cancel([job])
    daemon.kill()
    for process in daemon.processes():
        with suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not daemon.processes())
    bystander = daemon.spawn("sleep", "999", start_new_session=True)
    (attempt,) = daemon.state.glob("attempts/*")
    for link in (attempt / "claim", attempt / "leader"):
        link.unlink()
        link.symlink_to(f"{processes.boot_id()}:{bystander.pid}:1")
    assert daemon.start().finished(job)["state"] == "lost"
    assert bystander.poll() is None


def test_a_job_outlives_its_supervisor_and_keeps_its_cards(daemon):
    job = daemon.submit(
        f"setsid sh -c 'echo $$ > stray.pid; exec sleep 99' & {gated('a', 'echo done')}", gpus=2
    )
    waiting, stray = daemon.submit(), daemon.pid_of("stray")
    supervisor_of(daemon, "a").kill()
    until(lambda: daemon.show(job)["reason_code"] == "supervisor_died")
    daemon.kill()
    assert (daemon.start().state_of(job), daemon.state_of(waiting)) == ("running", "pending")
    daemon.let_go("a")
    assert daemon.finished(waiting)["state"] == "succeeded"
    assert (daemon.state_of(job), is_alive(stray)) == ("lost", False)
    assert own_output(daemon.output(job)) == "done\n"


@pytest.mark.parametrize(("time_limit", "state"), [(None, "cancelled"), (10, "timeout")])
def test_a_job_with_no_supervisor_can_still_be_stopped(box, time_limit, state):
    box.configure(jobs={"kill_grace": '"0.2s"'})
    job = box.start().submit(f"trap '' TERM; {gated('a')}", time_limit=time_limit)
    supervisor_of(box, "a").kill()
    if time_limit is None:
        box.client.cancel([job])
    assert (box.finished(job)["state"], is_alive(box.pid_of("a"))) == (state, False)


def test_a_supervisor_told_to_stop_from_outside_stops_its_job(daemon):
    job = daemon.hold("a")
    supervisor_of(daemon, "a").terminate()
    assert (daemon.finished(job)["state"], daemon.show(job)["signal"]) == ("lost", signal.SIGTERM)


def cut_the_power(box, name, claim):
    """Leave the state as it is three days after a power cut that came an hour into the job."""
    supervisor = supervisor_of(box, name)
    box.kill()
    supervisor.kill()
    os.kill(box.pid_of(name), signal.SIGKILL)
    replace_claim(box, claim)
    cut = time.time() - 3 * 86400
    os.utime(box.state / "heartbeat", (cut, cut))
    with closing(sqlite3.connect(box.state / "gpud.db")) as database, database:
        database.execute("UPDATE hosts SET boot_id = 'earlier', booted_at = ?", [cut - 9e6])
        database.execute("UPDATE attempts SET boot_id = 'earlier', started_at = ?", [cut - 3600])


def replace_claim(box, claim):
    for attempt in box.state.glob("attempts/*"):
        (attempt / "claim").unlink()
        if claim:
            (attempt / "claim").symlink_to(claim)


def test_after_a_reboot_running_jobs_are_lost_not_rerun_and_the_queue_is_kept(daemon):
    running, waiting = daemon.submit(f"echo ran; {gated('a')}", gpus=2), daemon.submit(gpus=2)
    cut_the_power(daemon, "a", claim=None)
    assert daemon.start().finished(waiting)["state"] == "succeeded"
    assert (daemon.state_of(running), daemon.show(running)["reason_code"]) == ("lost", "reboot")
    assert own_output(daemon.output(running)) == "ran\n"
    assert daemon.metric("gpud_user_gpu_seconds_total") <= 2 * 3700, "downtime is not charged"


@pytest.mark.parametrize("rebooted", [True, False])
def test_an_attempt_that_was_withdrawn_just_before_a_crash_is_queued_again(daemon, rebooted):
    job = daemon.hold("a")
    if rebooted:
        cut_the_power(daemon, "a", claim="withdrawn")
    else:
        supervisor = supervisor_of(daemon, "a")
        daemon.kill()
        supervisor.kill()
        replace_claim(daemon, "withdrawn")
    daemon.let_go("a")
    assert daemon.start().finished(job)["state"] == "succeeded"


def test_a_job_that_cannot_be_launched_keeps_its_place_and_blocks_nobody(daemon):
    daemon.hold("a", gpus=2)
    daemon.env["STUCK"] = "1"
    stuck = daemon.submit("echo ran", gpus=2)
    del daemon.env["STUCK"]
    other = daemon.submit(gpus=2)
    spooled = next(p for p in daemon.state.glob("spool/*") if "STUCK" in p.read_text())
    hidden = spooled.rename(daemon.folder / "hidden")
    daemon.let_go("a")
    assert daemon.finished(other)["state"] == "succeeded"
    until(lambda: daemon.show(stuck)["reason_code"] == "launch_failed")
    hidden.rename(spooled)
    assert daemon.output(stuck) == "ran\n"
    assert daemon.metric("gpud_job_wait_seconds_count") == 3


def test_while_the_user_directory_is_down_jobs_wait_instead_of_failing(box, people):
    # All of /etc is copied, since another test's useradd would undo a mount on /etc/passwd alone.
    etc = box.folder / "etc"
    subprocess.run(["cp", "-a", "/etc", etc], check=False)
    everyone = (passwd := etc / "passwd").read_text()
    (etc / "nsswitch.conf").write_text("passwd: files sss\ngroup: files\n")
    with_own_mounts(box, f"mount --bind {etc} /etc")
    box.hold("a", gpus=2)
    job = int(box.gpud("submit", "id", "-u", user=people.a).stdout)
    passwd.write_text(everyone.partition("\n")[0] + "\n")
    box.let_go("a")
    until(lambda: "directory service is down" in (box.show(job)["reason"] or ""))
    passwd.write_text(everyone)
    assert box.output(job) == f"{people.a.pw_uid}\n"


def test_a_job_whose_log_cannot_be_made_for_lack_of_space_waits_for_it(box):
    with_own_mounts(
        box, f"mount -t tmpfs -o nr_inodes=2 home {box.work} && touch {box.work}/filler"
    )
    job = box.client.submit(["true"], output="out", cwd=box.work, env=box.env)["id"]
    until(lambda: "No space left" in (box.show(job)["reason"] or ""))
    os.unlink(f"/proc/{box.process.pid}/root{box.work}/filler")
    assert box.finished(job)["state"] == "succeeded"


STEPPABLE = """
import pathlib, sys, time
real, offset = time.time, pathlib.Path(sys.argv.pop(1))
time.time = lambda: real() + int(offset.resolve().name)
from gpud.cli.main import main
main()
"""


def with_steppable_clock(box):
    (offset := box.folder / "offset").symlink_to("0")
    box.command = (sys.executable, "-c", STEPPABLE, str(offset))
    return box.start()


def step_clock(box, step):
    (box.folder / "stepped").symlink_to(str(step))
    (box.folder / "stepped").replace(box.folder / "offset")


def test_a_step_back_does_not_lengthen_a_services_pause(box):
    service = with_steppable_clock(box).submit("exit 1", options=Options(service=True))
    until(lambda: box.show(service)["restarts"] >= 2)
    step_clock(box, -7200)
    until(lambda: "clock was stepped" in box.logged())
    restarts = box.show(service)["restarts"]
    until(lambda: box.show(service)["restarts"] > restarts)


@pytest.mark.parametrize("daemon_is", ["up", "down"])
def test_a_step_ahead_ages_no_waiting_job_and_a_restart_prunes_nothing(box, daemon_is):
    step = 400 * 86400
    ended = with_steppable_clock(box).finished(box.submit())["id"]
    box.client.drain()
    waiting = box.submit()
    if daemon_is == "down":
        box.stop()
    step_clock(box, step)
    if daemon_is == "down":
        box.start()
    until(lambda: "clock was stepped" in box.logged())
    for _ in range(2):
        box.stop()
        box.start()
    assert 0 < time.time() + step - seconds(box.show(waiting)["submitted_at"]) < 600
    assert box.state_of(ended) == "succeeded"


def test_pruning_catches_up_once_the_jobs_from_before_a_step_are_truly_old(tmp_path, monkeypatch):
    clock = PruningClock(tmp_path / "clock")
    start = time.monotonic()

    def cutoff(passed, step):
        monkeypatch.setattr(time, "monotonic", lambda: start + passed)
        return clock.cutoff(passed + step, keep_for=1000)

    found = [cutoff(0, 0), cutoff(600, 10**6), cutoff(1200, 10**6), cutoff(1800, 10**6)]
    assert found == pytest.approx([-1000, -400, 200, 10**6 + 800], abs=1)


@pytest.mark.parametrize("step", [400 * 86400, -400 * 86400])
def test_a_clock_step_ends_charges_and_prunes_nothing(box, step):
    with_steppable_clock(box).finished(box.submit())
    reservation, job = box.reserve(), box.hold("a", time_limit=3600)
    step_clock(box, step)
    until(lambda: "clock was stepped" in box.logged())
    left = seconds(box.show(reservation)["deadline"]) - (time.time() + step)
    assert 3400 < left <= 3600
    box.let_go("a")
    ended = box.finished(job)
    assert ended["state"] == "succeeded"
    assert 0 < seconds(ended["finished_at"]) - seconds(ended["started_at"]) < 200
    assert 0 < box.metric("gpud_user_gpu_seconds_total") < 400
    assert 0 < box.client.fairshare()[0]["usage_seconds"] < 400
    assert box.state_of(1) == "succeeded"


def test_on_a_full_disk_submits_are_refused_jobs_go_on_and_it_recovers(box):
    box.state.mkdir()
    with_own_mounts(box, f"mount -t tmpfs -o size=32m,mode=700 small {box.state}")
    ends, cancelled = box.hold("a", then="exit 7"), box.hold("b")
    waiting = box.submit("echo ran")
    pids = [box.pid_of(name) for name in "ab"]

    filler = Path(f"/proc/{box.process.pid}/root{box.state}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(2**25))
    assert "the disk is full" in box.gpud("submit", "true", status=1).stderr
    with pytest.raises(StorageError):
        box.client.cancel([waiting])
    assert all(map(is_alive, pids))

    box.let_go("a")
    box.client.cancel([cancelled])
    until(lambda: not any(map(is_alive, pids)))
    until(lambda: "disk is full" in box.show(waiting)["reason"])
    assert "Nothing can start or end" in box.gpud("status").stdout
    assert box.metric("gpud_gpu_up", gpu="0") == 1

    filler.unlink()
    assert box.output(waiting) == "ran\n"
    assert (box.finished(ends)["exit_code"], box.finished(cancelled)["state"]) == (7, "cancelled")
    assert box.submit() == waiting + 1


@pytest.mark.parametrize(
    "terms",
    [
        {"time_limit": 3600, "options": Options(requeue=True)},
        {"options": Options(retries=1)},
        {"options": Options(service=True)},
    ],
    ids=["requeue", "retries", "service"],
)
def test_on_a_full_disk_no_cancel_is_confirmed_that_a_restart_would_undo(box, terms):
    box.state.mkdir()
    with_own_mounts(box, f"mount -t tmpfs -o size=32m,mode=700 small {box.state}")
    job = box.hold("a", **terms)
    pid = box.pid_of("a")
    with pytest.raises(OSError, match="No space"):
        Path(f"/proc/{box.process.pid}/root{box.state}/filler").write_bytes(bytes(2**25))
    with pytest.raises(StorageError):
        box.client.cancel([job])
    until(lambda: not is_alive(pid))


def test_the_process_that_forks_supervisors_can_die_or_hang_at_no_cost(daemon):
    job = daemon.hold("a", "exit 3")
    (forker := supervisor_of(daemon, "a").parent()).kill()
    until(lambda: not is_alive(forker.pid))
    later = daemon.hold("b")
    supervisor_of(daemon, "b").parent().suspend()
    assert daemon.stop() == 0
    daemon.let_go("a")
    daemon.let_go("b")
    daemon.start()
    assert (daemon.finished(job)["exit_code"], daemon.finished(later)["exit_code"]) == (3, 0)
