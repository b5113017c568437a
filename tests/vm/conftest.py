"""The tests here run gpud as root under a real systemd, from the built wheel, on stub cards.

They share one machine, because a boot and an install take minutes under emulation. So they run in
the order of their files' numbers, and with no more `gpud` commands than they need.
"""

import platform

import pytest

from tests.harness.needs import need, need_program, need_root
from tests.vm.machine import Machine
from tests.vm.payload import FROM_WHEEL, PREPARE, fill


@pytest.fixture(scope="session")
def payload(tmp_path_factory, stub_library):
    need_root()
    need(platform.machine() == "x86_64", "needs an x86-64 host")
    need_program("mmdebstrap")
    folder = tmp_path_factory.mktemp("payload")
    fill(folder, stub_library)
    return folder


@pytest.fixture(scope="session")
def machine(tmp_path_factory, payload):
    made = Machine(tmp_path_factory.mktemp("vm"), payload)
    try:
        made.await_boot()
        made.sh(PREPARE)
        assert "Would copy gpud to /opt/gpud" in made.sh(f"{FROM_WHEEL} install --dry-run")
        made.sh("test ! -e /opt/gpud")
        said = made.sh(f"umask 077; {FROM_WHEEL} install --listen 0.0.0.0:19835")
        assert '- targets: ["box:19835"]' in said
        yield made
    finally:
        made.close()


@pytest.fixture
def vm(machine, request):
    failures = request.session.testsfailed
    yield machine
    if request.session.testsfailed > failures:
        print(machine.sh("journalctl -n 60 --no-pager", status=None))
        # Otherwise the next tests would wait for the cards that this one's jobs still hold.
        for user in ("alice", "bob", "carol"):
            machine.sh("gpud cancel --all", user=user, status=None)
