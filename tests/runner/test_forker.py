"""The plain launcher forks each supervisor before its job is known."""

import subprocess
import sys

import psutil

from gpud.runner.folder import AttemptFolder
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
