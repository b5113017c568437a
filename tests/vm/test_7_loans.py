"""A lender is frozen by its cgroup, and can save at a shutdown."""

import pytest

from tests.vm.steps import (
    ALLOWED,
    FENCED,
    TRY_NODES,
    finished,
    hold,
    opens,
    show,
    standby,
    submit,
    unit_of,
)

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def lending(machine):
    """Lets lenders be moved out, and lend again without a rest."""
    machine.sh("""sed -i 's/^#rest = .*/rest = "0s"/' /etc/gpud/config.toml""")
    machine.sh("systemctl reload gpud && gpud selftest --pause")


def train(vm, name):
    """Start a pausable training on card 0, with more card memory than its limit of host memory.

    It follows another job, so that it runs in a unit that is not named for it.
    """
    hold(vm, "alice", f"before-{name}", "--card 0")
    line = f"echo $$ > {name}.pid; exec train {name} 200"
    job = submit(vm, "alice", line, "--pausable --card 0 --mem 100M")
    prepared = standby(vm)
    vm.sh(f"touch before-{name}.go", user="alice")
    vm.until(f"test -s {name}.steps", user="alice")
    assert unit_of(vm, "alice", name) == prepared
    return job


def test_a_lender_is_frozen_by_its_cgroup_and_its_memory_limit_makes_room_for_a_move(vm, lending):
    lender = train(vm, "k")
    unit = f"/sys/fs/cgroup/system.slice/{unit_of(vm, 'alice', 'k')}"

    def read(name):
        return vm.sh(f"cat {unit}/{name}")

    def lend(name, flags=""):
        job = hold(vm, "carol", name, f"--card 0 --time 10m {flags}", first=TRY_NODES)
        assert show(vm, lender)["state"] == "paused"
        assert "frozen 1" in read("job/cgroup.events")
        assert "frozen 0" in read("supervisor/cgroup.events")
        assert opens(vm.sh(f"cat {show(vm, job)['log']}")) == [FENCED, ALLOWED, ALLOWED, ALLOWED]
        limit, used = int(read("job/memory.max")), int(read("job/memory.current"))
        steps = vm.sh(f"wc -l < ~alice/k.steps; touch ~carol/{name}.go")
        vm.until(f"test $(wc -l < ~alice/k.steps) -gt {steps}")
        return limit >> 20, used >> 20

    assert lend("share", "--shared --gpu-mem 4G")[0] == 100
    limit, used = lend("whole")
    assert limit > used >= 200
    vm.until(f"test $(cat {unit}/job/memory.max) = {100 << 20}")
    vm.sh("touch k.go", user="alice")
    assert finished(vm, lender)["state"] == "succeeded"


def test_a_shutdown_stops_the_borrower_first_and_then_lets_the_lender_save(vm, lending):
    lender = train(vm, "m")
    is_alone = "sleep 3; test -e ~alice/m.saved || echo alone > m.seen; exit"
    vm.sh("chmod 755 ~alice")
    borrower = hold(vm, "carol", "m", "--card 0 --time 10m", first=f"trap '{is_alone}' TERM")
    vm.reboot()
    assert [finished(vm, job)["reason_code"] for job in (borrower, lender)] == ["reboot"] * 2
    assert vm.sh("test -s ~alice/m.saved && cat ~carol/m.seen") == "alone"
