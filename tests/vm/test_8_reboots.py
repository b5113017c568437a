"""The queue survives reboots and an uninstall."""

import re

import pytest

from tests.harness.logs import own_output
from tests.vm.payload import PROJECT
from tests.vm.steps import (
    ALL_CARDS,
    NO_CARD,
    START_SSHD,
    TRY_NODES,
    finished,
    hold,
    opens,
    show,
    ssh,
    submit,
    until_login_opens,
)

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]


@pytest.mark.parametrize(
    ("how", "log"), [("systemctl reboot", "checkpoint"), ("sync; echo b > /proc/sysrq-trigger", "")]
)
def test_a_reboot_loses_running_jobs_with_that_reason_and_keeps_the_queue(vm, how, log):
    name = f"e{len(log)}"
    job = hold(
        vm,
        "alice",
        name,
        "--gpus 2",
        first="exec 2>/dev/null; trap 'sleep 2; echo checkpoint; exit' TERM",
    )
    waiting = [submit(vm, "bob", "echo ran") for _ in range(2)]
    vm.reboot(how)
    assert [vm.sh(f"gpud logs -f {i} 2>/dev/null", user="bob") for i in waiting] == ["ran", "ran"]
    lost = show(vm, job)
    assert (lost["state"], lost["reason_code"]) == ("lost", "reboot")
    assert own_output(vm.sh(f"gpud logs {job} 2>/dev/null", user="alice")).strip() == log


def test_after_the_reboot_of_a_window_the_queue_goes_on_and_a_preemptible_job_runs_again(vm):
    spare = hold(vm, "alice", "w", "--preemptible")
    assert f"gpud wait {spare}" in vm.sh("gpud drain --until-reboot 2>&1")
    held = submit(vm, "bob", "echo ran", "--gpus 0 --time 1m")
    assert show(vm, held)["reason_code"] == "maintenance"
    vm.reboot()
    assert finished(vm, held)["state"] == "succeeded"
    vm.sh("touch w.go", user="alice")
    assert (finished(vm, spare)["state"], show(vm, spare)["restarts"]) == ("succeeded", 1)
    vm.until("test ! -e /var/lib/gpud/window.json")


def test_uninstall_keeps_the_data_and_running_jobs_for_the_readmes_install_line(vm, payload):
    job = hold(vm, "alice", "f", then="exit 5")
    vm.sh(START_SSHD)
    assert opens(ssh(vm, "carol", TRY_NODES)) == NO_CARD, "the fence is back after the reboots"
    vm.sh("gpud uninstall && test ! -e /run/motd.d/gpud")
    until_login_opens(vm, "carol", ALL_CARDS)
    left = (
        "ls -d /opt/gpud /usr/local/bin/gpud /run/gpud/* /etc/systemd/system/{,*/}gpud* 2>/dev/null"
    )
    assert vm.sh(left, status=2) == ""
    vm.sh("touch ~alice/f.go")
    vm.until("! pgrep -f 'runner/[s]upervisor.py'")
    [line] = re.findall(r"(?m)^.*sudo .*gpud install .*", (PROJECT / "README.md").read_text())
    # The clone's venv works only at the path where it was made. Root needs no real sudo.
    clone = payload / "clone"
    vm.sh("mountpoint -q /mnt || mount /dev/vdb /mnt")
    vm.sh(f"mkdir -p {clone} && mount --bind /mnt/clone {clone}")
    assert "gpud is running" in vm.sh(f'cd {clone}; sudo() {{ "$@"; }}; {line}')
    vm.sh(f"umount {clone} && gpud wait {job}", status=5)
