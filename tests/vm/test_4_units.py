"""Jobs survive what an admin's tools do to units."""

import pytest

from tests.vm.steps import (
    CONFIG,
    NO_UNITS,
    finished,
    hold,
    show,
    standby,
    submit,
    unit_of,
)

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]


def test_a_shutdown_would_wait_for_a_grace_period_that_was_reloaded(vm):
    edit = 's/^#kill_grace = .*/kill_grace = "10m"/'
    vm.sh(f"cp -p {CONFIG} /root; sed -i '{edit}' {CONFIG}; systemctl reload gpud")
    try:
        hold(vm, "alice", "p")
        timeout = vm.sh(f"systemctl show -P TimeoutStopUSec {unit_of(vm, 'alice', 'p')}")
    finally:
        vm.sh(f"touch ~alice/p.go; cp -p /root/config.toml {CONFIG}; systemctl reload gpud")
    assert timeout == "10min 15s"
    vm.until(NO_UNITS)


def test_needrestart_leaves_jobs_alone_after_a_library_update(vm):
    job = hold(vm, "alice", "g", then="exit 3")
    library = "/usr/lib/x86_64-linux-gnu/libm.so.6"
    vm.sh(f"cp -p {library} {library}.new && mv {library}.new {library}")
    said = vm.sh("needrestart -l -r a")
    assert unit_of(vm, "alice", "g") in said.partition("being deferred")[2]

    vm.sh("mv /etc/needrestart/conf.d/gpud.conf /root")
    assert "needrestart" in vm.sh("gpud doctor | grep -i problem", status=None)
    assert "Operation refused" in vm.sh("needrestart -l -r a", status=None)
    vm.sh("mv /root/gpud.conf /etc/needrestart/conf.d; touch ~alice/g.go")
    ended = finished(vm, job)
    assert (ended["exit_code"], ended["restarts"]) == (3, 0)


def test_a_job_whose_unit_is_stopped_saves_and_uses_a_retry(vm):
    first = "[ $GPUD_RESTARTS = 0 ] || exit 0; trap 'echo saved; exit 1' TERM"
    job = hold(vm, "alice", "h", "--retries 1", first=first)
    vm.sh(f"systemctl stop {unit_of(vm, 'alice', 'h')}")
    ended = finished(vm, job)
    assert (ended["state"], ended["restarts"]) == ("succeeded", 1)
    assert "saved" in vm.sh(f"gpud logs {job}", user="alice")


def test_a_job_outlives_the_daemon_and_its_state_folder_but_a_standby_does_not(vm):
    job = hold(vm, "bob", "i", "--gpus 2", then="exit 4")
    left = standby(vm)
    vm.sh("systemctl stop gpud.socket gpud")
    vm.until(f"! systemctl list-units --all | grep {left}")
    vm.sh("rm -r /var/lib/gpud; systemctl start gpud")
    assert "missing or empty" in " ".join(vm.sh("gpud status").split())
    assert (new := submit(vm, "alice", "true"), show(vm, new)["state"]) == (job + 1, "pending")
    vm.sh("touch ~bob/i.go; rm /var/lib/gpud/WARNING")
    assert (finished(vm, job)["exit_code"], finished(vm, new)["state"]) == (4, "succeeded")
