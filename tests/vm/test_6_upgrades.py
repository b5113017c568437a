"""Jobs survive restarts, upgrades, a killed supervisor and a step of the clock."""

import json

import pytest

from tests.vm.payload import FROM_WHEEL
from tests.vm.steps import (
    ALLOWED,
    CONFIG,
    FENCED,
    TRY_NODES,
    finished,
    hold,
    opens,
    show,
    submit,
    unit_of,
)

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]


def test_cards_with_no_device_numbers_run_unfenced_and_say_so(vm):
    vm.sh("cp /etc/nvml-stub /root; sed -i /minor/d /etc/nvml-stub; systemctl restart gpud")
    try:
        job = submit(vm, "alice", f"echo visible=$CUDA_VISIBLE_DEVICES; {TRY_NODES}", "--card 1")
        output = vm.sh(f"gpud logs -f {job}", user="alice", status=1)
        assert ("visible=1" in output, set(opens(output))) == (True, {ALLOWED})
        assert "Cards are not fenced" in vm.sh("gpud status")
        assert "WSL" in vm.sh("gpud doctor")
    finally:
        vm.sh("cp /root/nvml-stub /etc; systemctl restart gpud")


def test_jobs_outlast_a_restart_a_typo_a_kill_and_an_upgrade(vm):
    job = hold(vm, "alice", "b", "--gpus 2", then="exit 7")
    waiting = submit(vm, "bob", "true")
    old = vm.sh("readlink /opt/gpud/current")
    vm.sh("systemctl restart gpud && systemctl daemon-reexec")
    vm.sh(f"cp -p {CONFIG} /root; printf '[users.bob]\\nwieght = 2\\n' >> {CONFIG}")
    vm.sh("systemctl reload gpud", status=1)
    vm.until("systemctl status gpud | grep -q 'gpud: .*unknown key users.bob.wieght'")

    # The start after this kill finds the typo.
    vm.sh("kill -9 $(systemctl show -P MainPID gpud)")
    shown, *notes = vm.sh(f"gpud show {job} --json 2>/tmp/said; cat /tmp/said").splitlines()
    assert json.loads(shown)["state"] == "running", "the command waits through the restart"
    assert ("wieght" in notes[0], "last good config" in notes[-1]) == (True, True)
    assert "last good config" in vm.sh("systemctl show -P StatusText gpud")
    assert vm.sh("stat -c %a /var/lib/gpud/last-good{,/*}").split() == ["700", "600"]
    vm.sh(f"cp -p /root/config.toml {CONFIG}; systemctl reload gpud")
    assert vm.sh("systemctl show -P StatusText gpud") == ""

    vm.sh("sed -i 's/^__version__ = .*/__version__ = \"99\"/' /mnt/venv/lib/*/*/gpud/__init__.py")
    reloads = "journalctl _PID=1 | grep -c Reloading"
    before = vm.sh(reloads)
    assert "Reload" not in vm.sh(f"{FROM_WHEEL} install && test -d {old}")
    assert vm.sh(reloads) == before
    assert json.loads(vm.sh("gpud status --json"))["version"] == "99"
    assert [show(vm, i)["state"] for i in (job, waiting)] == ["running", "pending"]
    assert "0.0.0.0:19835" in vm.sh("grep ^listen /etc/gpud/config.toml")
    vm.sh("touch b.go", user="alice")
    assert (finished(vm, job)["exit_code"], finished(vm, waiting)["state"]) == (7, "succeeded")


def test_an_upgrade_that_does_not_start_is_undone(vm):
    before = "readlink /opt/gpud/current; cat /etc/gpud/config.toml"
    installed = vm.sh(f"busybox httpd -p 127.0.0.1:9999 -h /tmp; {before}")
    said = vm.sh("gpud install --listen 127.0.0.1:9999", status=1)
    assert "the port is in use" in said
    assert "running again" in said
    assert vm.sh(before) == installed
    vm.sh("gpud run true", user="bob")


def test_a_killed_supervisor_leaves_its_job_running_and_fenced(vm):
    job = hold(vm, "bob", "c", "--card 0", then=TRY_NODES)
    vm.sh(f"kill -9 $(systemctl show -P MainPID {unit_of(vm, 'bob', 'c')})")
    vm.until(f"gpud show {job} | grep -q 'supervisor died'")
    vm.sh("systemctl daemon-reload; touch ~bob/c.go")
    output = vm.sh(f"gpud logs -f {job}", user="bob", status=125)
    assert opens(output) == [FENCED, ALLOWED, ALLOWED, ALLOWED]


def test_a_step_of_the_real_clock_ends_nothing(vm):
    reservation = vm.sh("gpud reserve --time 1h 2>/dev/null", user="alice")
    job = hold(vm, "bob", "d", "--time 1h")
    vm.sh("date -s '+2 days'")
    vm.until("journalctl -u gpud | grep -q 'clock was stepped'")
    assert [show(vm, i)["state"] for i in (reservation, job)] == ["running", "running"]
    assert all(user["total_seconds"] < 7200 for user in json.loads(vm.sh("gpud fairshare --json")))
    vm.sh(f"date -s '-2 days'; gpud cancel {reservation} {job}")
