"""The limits on memory and CPUs are enforced."""

import re

import pytest

from tests.vm.steps import (
    finished,
    show,
    submit,
)

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]


@pytest.mark.parametrize(
    "hog", ["python3 -c 'bytearray(10**9)'; echo survived", "cat /dev/zero > /dev/shm/hog"]
)
def test_a_job_over_its_memory_is_killed_whole_and_told_so(vm, hog):
    job = finished(vm, submit(vm, "alice", hog, "--mem 64M"))
    vm.sh("rm -f /dev/shm/hog")
    assert (job["state"], job["signal"]) == ("failed", 9)
    assert job["reason"] == "ran out of memory: it needed more than its --mem 64M"


HOLD_450_MIB = "import time; data = b'x' * (450 << 20); print(); time.sleep(9999)"
# Each child is smaller than the other job. They fill their memory one after another and load no
# files, because many processes that compete for the last pages stall the box for minutes.
FILL_THE_BOX = """
import os, signal
while True:
    if os.fork() == 0:
        data = b'x' * (130 << 20)
        os.kill(os.getpid(), signal.SIGSTOP)
    if not os.WIFSTOPPED(os.waitpid(-1, os.WUNTRACED)[1]):
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_when_the_box_runs_out_a_job_within_its_memory_goes_last(vm):
    honest = submit(vm, "alice", f'python3 -c "{HOLD_450_MIB}"', "--mem 600M")
    vm.until(f"test -s {show(vm, honest)['log']}", user="alice")
    daemon = vm.sh("systemctl show -P MainPID gpud")
    greedy = finished(vm, submit(vm, "bob", f'exec python3 -c "{FILL_THE_BOX}"'))
    assert greedy["reason"] == "killed because the box ran out of memory"
    assert show(vm, honest)["state"] == "running"
    # While memory is short, an emulated box can stall for so long that systemd's watchdog restarts
    # the daemon. So the kernel's log, and not the daemon's pid, shows that it was spared.
    killed = re.findall(r"Killed process (\d+)", vm.sh("dmesg | grep 'Killed process'"))
    assert killed
    assert daemon not in killed

    # With no other job left, the kernel takes this one. That is not the fault of its --mem.
    vm.sh("echo f > /proc/sysrq-trigger")
    reason = finished(vm, honest)["reason"]
    assert reason.endswith("the box ran out of memory, though the job was within its --mem 600M")


def test_cpus_are_limited(vm):
    line = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../cpu.max; nproc; ulimit -s"
    said = vm.sh(f"ulimit -s unlimited; gpud submit --cpus 1 sh -c '{line}'", user="alice")
    assert "enforced" not in said
    job = next(word for word in said.split() if word.isdigit())
    assert vm.sh(f"gpud logs -f {job}", user="alice") == "100000 100000\n1\nunlimited"
