import subprocess
import time

import pytest

from tests.harness.box import gated
from tests.harness.needs import need_program
from tests.harness.waiting import until


@pytest.fixture
def git(lab):
    def run(*arguments):
        identity = ("-c", "user.name=a", "-c", "user.email=a@example.org")
        command = [need_program("git"), *identity, *arguments]
        return subprocess.check_output(command, cwd=lab.work, env=lab.env, text=True).strip()

    (lab.work / "train.py").write_text("one\n")
    run("init", "-q")
    run("add", "train.py")
    run("commit", "-qm", "one")
    return run


@pytest.mark.parametrize("change", ["nothing", "edit", "commit"])
def test_a_change_between_submit_and_start_is_in_the_log_and_in_show(lab, git, change):
    lab.client.drain()
    (lab.work / "train.py").write_text("two\n")
    lab.gpud("submit", "-c", gated("a"))
    submitted, at = git("rev-parse", "HEAD"), time.monotonic()
    if change == "edit":
        (lab.work / "train.py").write_text("six\n")
    elif change == "commit":
        git("commit", "-qam", "two")
    until(lambda: time.monotonic() > at + 0.1)
    lab.client.undrain()
    lab.pid_of("a")
    changed = change != "nothing"
    assert ("WARNING" in lab.gpud("show", "1").stdout) == changed
    lab.let_go("a")
    assert ("code has changed since the submit" in lab.output(1)) == changed
    assert lab.show(1)["code"] == {"commit": submitted, "dirty": True, "changed": changed}
    lab.gpud("rerun", "1")
    assert lab.finished(2)["code"]["commit"] == git("rev-parse", "HEAD")


def test_outside_a_checkout_nothing_is_recorded(lab):
    lab.gpud("submit", "true")
    assert lab.finished(1)["code"] is None
