"""A job that the database has lost is made again from its attempt's folder."""

import os
import time

from gpud.runner import processes
from gpud.runner.folder import AttemptFolder
from gpud.runner.rebuild import rebuild_job


def test_a_job_began_at_its_launch_though_its_supervisor_is_much_older(daemon, tmp_path):
    before = time.time()
    daemon.hold("a")
    (real,) = (daemon.state / "attempts").iterdir()
    copy = AttemptFolder(tmp_path / real.name)
    copy.rebuild(AttemptFolder(real).order(), processes.stat(os.getpid()).identity)
    assert before - 0.1 < rebuild_job(copy, []).attempt.started_at < time.time()
