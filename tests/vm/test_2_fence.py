"""A job can open only its own cards, in a new unit or in a standby."""

import pytest

from tests.harness.box import gated
from tests.vm.steps import (
    ALLOWED,
    FENCED,
    NO_UNITS,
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


def test_each_user_can_open_only_their_own_card(vm):
    report = (
        "echo visible=$CUDA_VISIBLE_DEVICES files=$(ulimit -n) oom=$(cat /proc/self/oom_score_adj)"
    )
    first = hold(vm, "alice", "a", "--card 0", first=f"{TRY_NODES}; {report}")
    second = submit(vm, "bob", f"{TRY_NODES}; {report}; id -un")
    # Card 0 has minor 1.
    output = vm.sh(f"gpud logs -f {second}", user="bob")
    assert opens(output) == [ALLOWED, FENCED, ALLOWED, ALLOWED]
    assert output.endswith("visible=0 files=65536 oom=500\nbob")
    assert "a.go" not in vm.sh("systemctl show 'gpud-job-*'", user="bob")
    vm.sh("touch a.go", user="alice")
    assert opens(vm.sh(f"gpud logs -f {first}", user="alice")) == [
        FENCED,
        ALLOWED,
        ALLOWED,
        ALLOWED,
    ]
    vm.until(NO_UNITS)


TERMS = "DevicePolicy DeviceAllow CPUQuotaPerSecUSec TimeoutStopUSec RefuseManualStart TasksMax"


def test_the_next_job_starts_in_a_unit_that_was_prepared_behind_the_whole_fence(vm):
    hold(vm, "alice", "n", "--card 0 --cpus 1")
    prepared = standby(vm)
    own = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
    report = f"echo $(cat {own}/memory.max {own}/../cpu.max; ulimit -n)"
    # The daemon cannot tell that this stray process belongs to the job. Only systemd can end it.
    stray = "(setsid env -i sleep 999 &)"
    line = f"{TRY_NODES}; {report}; {stray}; {gated('n').replace('0.05', '0.5')}"
    job = submit(vm, "bob", line, "--card 0 --cpus 1 --mem 64M")
    show_terms = f"systemctl show -p {TERMS.replace(' ', ',')}"
    cold = vm.sh(f"{show_terms} {unit_of(vm, 'alice', 'n')}; touch ~alice/n.go")
    vm.until("test -s ~bob/n.pid")
    assert unit_of(vm, "bob", "n") == prepared
    output = vm.sh(f"cat {show(vm, job)['log']}")
    assert opens(output) == [FENCED, ALLOWED, ALLOWED, ALLOWED]
    assert output.endswith(f"{64 << 20} 100000 100000 65536")
    assert vm.sh(f"{show_terms} {prepared}") == cold
    described = f"systemctl show -P Description {prepared} | grep -qx 'gpud job {job} of bob'"
    vm.until(described)
    # This is what a daemon leaves if it stops just after the launch.
    vm.sh(f"systemctl set-property --runtime {prepared} Description=prepared")
    vm.sh("systemctl restart gpud")
    vm.until(described)

    vm.sh(f"kill -9 $(systemctl show -P MainPID {prepared})")
    vm.until(f"journalctl -u gpud | grep -q 'job {job}: its supervisor died'")
    vm.sh("touch ~bob/n.go")
    vm.until(NO_UNITS)


def test_a_standby_that_was_killed_delays_no_job_and_leaves_no_unit(vm):
    hold(vm, "alice", "o", "--card 0")
    job = submit(vm, "bob", "cat /proc/self/cgroup", "--card 0")
    vm.sh(f"systemctl kill -s KILL {(killed := standby(vm))}")
    vm.until(f"systemctl show -P SubState {killed} | grep -qv running")
    vm.sh("touch ~alice/o.go")
    assert f"gpud-job-{job}-" in vm.sh(f"cat {finished(vm, job)['log']}")
    vm.until(NO_UNITS)


def test_a_run_has_a_terminal_and_is_fenced_too(vm):
    on_terminal = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) >> 8)"
    command = f"gpud run --gpus 0 sh -c '{TRY_NODES}; echo controlling > /dev/tty; exit 6'"
    output = vm.sh(f"python3 -c '{on_terminal}' {command}", user="bob", status=6)
    assert opens(output) == [FENCED, FENCED, ALLOWED, ALLOWED]
    assert "controlling" in output


def test_a_second_command_is_fenced_and_spares_the_job_which_takes_a_limit_and_a_signal(vm):
    first = "trap 'echo signalled' USR1"
    job = hold(vm, "alice", "j", "--card 0 --mem 64M --time 1h", first=first)
    hog = 'python3 -c "bytearray(10**9)"'
    output = vm.sh(f"gpud run --in {job} sh -c '{TRY_NODES}; {hog}'", user="alice", status=137)
    assert opens(output) == [FENCED, ALLOWED, ALLOWED, ALLOWED]
    assert "ran out of host memory" in output
    vm.sh(f"gpud extend {job} 1h && gpud signal {job} USR1", user="alice")
    log = show(vm, job)["log"]
    vm.until(f"grep -q signalled {log}")
    cancel = f"gpud run --in {job} sh -c 'gpud cancel {job}; sleep 999'"
    assert "this command ends with it" in vm.sh(cancel, user="alice", status=None)
    assert finished(vm, job)["request"]["time_limit"] == 7200
    vm.until(f"grep -q '^gpud: job {job} was cancelled by alice' {log}")
