"""Each test runs in a Python of its own, since the tests' process has threads."""

import subprocess
import sys

from tests.harness.waiting import is_alive, until

START = "import os, signal, threading\nfrom gpud.system.children import try_in_fork\n"


def python(code):
    command = [sys.executable, "-u", "-c", START + code]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_work_that_fails_is_waited_for_and_only_the_parent_goes_on():
    code = "try_in_fork(lambda: (print('child'), 1 / 0))\nprint('parent')"
    assert python(code).communicate()[0] == "child\nparent\n"


def test_a_process_with_another_thread_is_not_forked():
    code = "threading.Thread(target=signal.pause, daemon=True).start()\ntry_in_fork(print)"
    assert python(code).communicate()[0] == ""


def test_the_copy_dies_with_its_parent():
    with python(
        "try_in_fork(lambda: (print(os.getpid()), signal.alarm(120), signal.pause()))"
    ) as parent:
        child = int(parent.stdout.readline())
        parent.kill()
    until(lambda: not is_alive(child))
