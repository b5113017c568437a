import getpass
import os
import time

from gpud.cli.output import log_growth


def test_a_job_that_writes_only_errors_does_not_look_silent(tmp_path):
    log, errors = tmp_path / "out", tmp_path / "err"
    job = {"log": str(log), "error_log": str(errors), "user": getpass.getuser()}
    job |= {"started_at": "2027-01-15T09:00:00Z", "remote": False}
    log.touch()
    assert log_growth.describe(job) == "never: the log is empty"
    errors.write_text("a warning")
    os.utime(errors, (0, time.time() - 2 * 86400))
    assert log_growth.describe(job) == "2d ago"
