"""Tests gpud as root under a real systemd, installed from the built wheel.

NVML is the stub, and the cards' device nodes have no driver: an open that the fence allows fails
with ENXIO, and one that it stops with EPERM. The tests share one machine, in this order. A `gpud`
command takes seconds under emulation, so they run no more of them than they need.
"""

import json
import platform
import re
import shlex

import pytest

from tests.harness.box import gated
from tests.harness.driver import long_uuid
from tests.harness.logs import own_output
from tests.harness.needs import need, need_program, need_root
from tests.harness.waiting import until
from tests.vm.machine import TIMEOUT, Machine
from tests.vm.payload import FROM_WHEEL, PREPARE, PROJECT, fill

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]

TRY_NODES = "for node in nvidia0 nvidia1 nvidiactl other; do cat /dev/$node 2>&1; done"
CONFIG = "/etc/gpud/config.toml"
ALLOWED, FENCED = "No such device or address", "Operation not permitted"
NO_UNITS = "! systemctl list-units --all 'gpud-job-*' 'gpud_start*' | grep gpud"


@pytest.fixture(scope="module")
def payload(tmp_path_factory, stub_library):
    need_root()
    need(platform.machine() == "x86_64", "needs an x86-64 host")
    need_program("mmdebstrap")
    folder = tmp_path_factory.mktemp("payload")
    fill(folder, stub_library)
    return folder


@pytest.fixture(scope="module")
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


def submit(vm, user, line, flags=""):
    quoted = line.replace("'", "'\\''")
    return int(vm.sh(f"gpud submit {flags} sh -c '{quoted}' 2>/dev/null", user=user))


def hold(vm, user, name, flags="", first=":", then="exit 0"):
    job = submit(vm, user, f"{first}; {gated(name, then).replace('0.05', '0.5')}", flags)
    vm.until(f"test -s {name}.pid", user=user)
    return job


def show(vm, job):
    return json.loads(vm.sh(f"ask-daemon /v1/jobs/{job}"))


def finished(vm, job):
    """Wait until the job has ended, and return its JSON."""
    ask = f"ask-daemon '/v1/jobs/{job}/wait?until=finished&timeout=30'"
    until(lambda: json.loads(vm.sh(ask))["finished_at"], timeout=TIMEOUT)
    return show(vm, job)


def opens(output):
    """Return the error that TRY_NODES got for each device node."""
    return [line.rpartition(": ")[2] for line in output.splitlines() if line.startswith("cat:")]


def unit_of(vm, user, name):
    """Return the unit of the job that has written NAME.pid."""
    return vm.sh(f"grep -o 'gpud-job-[^/]*' /proc/$(cat ~{user}/{name}.pid)/cgroup")


def standby(vm):
    """Wait until the one standby has connected to the daemon, and return its unit."""
    # The kernel lists the listener, and each connection that waits for it, under one address.
    return vm.until("grep -o 'gpud-job-.*service' /proc/net/unix | sort | uniq -d | grep .")


def test_the_install_is_roots_alone_and_the_doctor_finds_no_problem(vm):
    assert vm.sh("find /opt/gpud ! -type l ! \\( -user root -perm -o=r ! -perm /go=w \\)") == ""
    assert vm.sh("systemd-analyze verify gpud.service gpud.socket") == ""
    findings = {
        f["check"]: f["status"] for f in json.loads(vm.sh("gpud doctor --json", user="bob"))
    }
    assert {findings.pop(name) for name in ("RemoveIPC", "Podman", "selftest")} == {"warning"}
    assert set(findings.values()) == {"ok"}
    assert json.loads(vm.sh("PYTHONHOME=/nowhere gpud status --json", user="bob"))["fenced"]
    assert "gpud_gpu_up" in vm.sh("busybox wget -qO- http://127.0.0.1:19835/metrics")


def test_the_selftest_passes_behind_the_real_fence(vm):
    checks = json.loads(vm.sh("gpud selftest --json"))["checks"]
    assert {check["status"] for check in checks} == {"passed"}
    assert "fence" in {check["check"] for check in checks}
    vm.sh("rm /etc/nvml-stub.d/*; gpud doctor | grep -q 'ok *selftest'")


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


START_SSHD = """
set -e
test -e /root/key || ssh-keygen -q -t ed25519 -N '' -f /root/key
install -m 644 /root/key.pub /etc/ssh/keys
echo 'AuthorizedKeysFile /etc/ssh/keys' > /etc/ssh/sshd_config.d/keys.conf
systemctl start ssh
"""
# Each user's connection stays open, so all their commands are part of one login.
SSH = (
    "ssh -q -i /root/key -o StrictHostKeyChecking=no -o KexAlgorithms=curve25519-sha256 "
    "-o ControlMaster=auto -o ControlPersist=yes -o ControlPath=/root/ssh-%r"
)
NO_CARD, ALL_CARDS = [FENCED, FENCED, ALLOWED, ALLOWED], [ALLOWED] * 4
ONLY_CARD_1 = [ALLOWED, FENCED, ALLOWED, ALLOWED]
ACQUIRE = f"""
import gpud, os
with gpud.acquire():
    os.system('{TRY_NODES}; cuda-sees')
"""
# This saves waiting for the minutes after which a dead daemon's fence ends.
END_THE_FENCE_SOON = """
import time
from gpud.runner.login_filter import install, program
install(program([((195, 0), (195, 1))], [], {}, until=time.monotonic() + 1))
"""


def ssh(vm, user, line, status=None):
    return vm.sh(f"{SSH} {user}@127.0.0.1 {shlex.quote(line)}", status=status)


def until_login_opens(vm, user, expected):
    until(lambda: opens(ssh(vm, user, TRY_NODES)) == expected, timeout=TIMEOUT)


def cuda_sees(output):
    """Return the indices of the cards that `cuda-sees` printed."""
    uuids = [long_uuid(index).removeprefix("GPU-").replace("-", "") for index in (0, 1)]
    return [uuids.index(uuid) for uuid in re.findall(r"sees (\w+)", output)]


def set_outside(vm, name, value):
    edit = f"s/^#\\?{name} = .*/{name} = {json.dumps(value)}/"
    vm.sh(f"sed -i '{edit}' /etc/gpud/config.toml && systemctl reload gpud")


def test_fencing_logins_spares_work_under_way_root_and_the_desktop(vm):
    vm.sh(START_SSHD)
    assert opens(ssh(vm, "bob", TRY_NODES)) == ALL_CARDS
    # Like a training's workers, this opens the cards again long after it has started.
    by_hand = f"until test -e again; do sleep 1; done; ({TRY_NODES}) > seen.new; mv seen.new seen"
    pid = ssh(vm, "carol", f"({by_hand}) >/dev/null 2>&1 & echo $!")
    vm.sh(f"echo {pid}:2000:50 > /etc/nvml-stub.d/0.compute")
    reloads = vm.sh("journalctl _PID=1 | grep -c Reloading.$", status=None)

    set_outside(vm, "logins", "deny")
    until_login_opens(vm, "bob", NO_CARD)
    assert json.loads(vm.sh("ask-daemon /v1/status"))["logins"]["spared"] == ["carol"]
    vm.sh("touch ~carol/again")
    assert opens(vm.until("cat ~carol/seen 2>/dev/null")) == ALL_CARDS
    vm.sh("rm /etc/nvml-stub.d/*")
    assert vm.sh("journalctl _PID=1 | grep -c Reloading.$", status=None) == reloads

    # This is what sudo makes: a process of root's that is still part of the user's login.
    session = "/sys/fs/cgroup" + ssh(vm, "bob", "cut -d: -f3 /proc/self/cgroup")
    assert opens(vm.sh(f"echo $$ > {session}/cgroup.procs; {TRY_NODES}", status=1)) == ALL_CARDS
    at_screen = "-p PAMName=login -p User=bob -E XDG_SEAT=seat0 -E XDG_VTNR=2"
    leader = vm.sh(f"systemd-run -qu desk {at_screen} sleep 999; systemctl show -P MainPID desk")
    until_login_opens(vm, "bob", ALL_CARDS)
    vm.sh(f"kill {leader}")
    until_login_opens(vm, "bob", NO_CARD)
    set_outside(vm, "exempt_users", ["bob"])
    until_login_opens(vm, "bob", ALL_CARDS)
    set_outside(vm, "exempt_users", [])
    until_login_opens(vm, "bob", NO_CARD)


def test_a_fenced_login_gets_just_the_cards_that_it_asks_gpud_for(vm):
    greeting = vm.sh(
        f"printf '%s\\n' '{TRY_NODES}; sh -l -c true; exit 0' | {SSH} -tt alice@127.0.0.1"
    )
    assert greeting.count("gpud top") == 1
    assert greeting.count(FENCED) == 2
    output = ssh(vm, "alice", f"gpud run --card 1 sh -c '{TRY_NODES}; cuda-sees'")
    assert (opens(output), cuda_sees(output)) == (ONLY_CARD_1, [1])
    assert "gpud top" not in output

    reserve = "gpud reserve --card 1 --time 1h 2>/dev/null"
    use = 'eval "$(gpud env $id)"; echo visible=$CUDA_VISIBLE_DEVICES; cuda-sees'
    output = ssh(vm, "alice", f"id=$({reserve}); echo $id; {TRY_NODES}; {use}")
    reservation = output.split()[0]
    assert (opens(output), cuda_sees(output)) == (ONLY_CARD_1, [1])
    assert "visible=0\n" in output
    assert opens(ssh(vm, "bob", TRY_NODES)) == NO_CARD
    ask = f"ask-daemon /v1/jobs/{reservation}/env"
    assert json.loads(vm.sh(ask, user="alice"))["CUDA_VISIBLE_DEVICES"] == "1", "as under cron"

    # While she has both cards, number 0 would mean the other one.
    script = f"{ACQUIRE}    os.system('{ask}')"
    output = ssh(vm, "alice", f"/opt/gpud/current/bin/python -c {shlex.quote(script)}", status=0)
    assert (opens(output), cuda_sees(output)) == (ALL_CARDS, [0])
    assert json.loads(output.splitlines()[-1])["CUDA_VISIBLE_DEVICES"] == long_uuid(1)
    vm.sh(f"journalctl -u gpud | grep -q 'to alice: .*gpud env {reservation}'")
    until_login_opens(vm, "alice", ONLY_CARD_1)

    vm.sh("systemctl stop gpud.socket gpud")
    assert opens(ssh(vm, "bob", TRY_NODES)) == NO_CARD
    vm.sh(f"/opt/gpud/current/bin/python -c {shlex.quote(END_THE_FENCE_SOON)}")
    until_login_opens(vm, "bob", ALL_CARDS)
    vm.sh("systemctl start gpud")
    assert [opens(ssh(vm, user, TRY_NODES)) for user in ("alice", "bob")] == [ONLY_CARD_1, NO_CARD]
    set_outside(vm, "logins", "allow")
    until_login_opens(vm, "bob", ALL_CARDS)
    assert opens(ssh(vm, "alice", TRY_NODES)) == ONLY_CARD_1, "her shell still calls that card 0"
    vm.sh("test ! -e /run/motd.d/gpud")
    # The later tests run with logins fenced.
    set_outside(vm, "logins", "deny")
    until_login_opens(vm, "bob", NO_CARD)
    assert opens(ssh(vm, "alice", f"gpud release {reservation}; {TRY_NODES}")) == NO_CARD


PODMAN = "XDG_RUNTIME_DIR=/run/user/$UID podman"
IN_CONTAINER = """
trap 'echo saved >> /work/saved; busybox sleep 3; exit 3' TERM
busybox cat /dev/nvidia1 2> /work/opened
echo $TF_FORCE_GPU_ALLOW_GROWTH /dev/nvidia* > /work/ready
while :; do busybox sleep 1; done
"""


def test_a_rootless_container_gets_its_card_counts_as_the_job_and_is_stopped_and_removed(vm):
    assert "enable-linger" in vm.sh("gpud submit --dry-run podman run tiny", user="alice")
    edits = [{"deviceNodes": [{"path": f"/dev/nvidia{minor}"}]} for minor in (1, 0)]
    devices = [{"name": long_uuid(n), "containerEdits": edit} for n, edit in enumerate(edits)]
    spec = json.dumps({"cdiVersion": "0.3.0", "kind": "nvidia.com/gpu", "devices": devices})
    vm.sh(f"mkdir -p /etc/cdi; echo '{spec}' > /etc/cdi/nvidia.json")
    vm.sh("loginctl enable-linger alice bob carol")
    assert "Podman" not in vm.sh("gpud doctor")
    vm.until("test -S /run/user/$UID/bus", user="alice")
    vm.sh("mkdir -p image/bin; cp /bin/busybox image/bin; ln -s busybox image/bin/sh", user="alice")
    own_value = "--change 'ENV TF_FORCE_GPU_ALLOW_GROWTH=own'"
    vm.sh(f"tar -C image -c . | {PODMAN} import {own_value} - localhost/tiny", user="alice")

    run = (
        f"run -dv $HOME:/work --rm --network none localhost/tiny sh -c {shlex.quote(IN_CONTAINER)}"
    )
    submit = "XDG_RUNTIME_DIR=/run/user/$UID gpud submit --card 0"
    job = int(vm.sh(f"{submit} podman {run} 2>/dev/null", user="alice"))
    assert vm.until("test -s ready && cat ready", user="alice") == "own /dev/nvidia1"
    assert opens(vm.sh("cat ~alice/opened")) == [ALLOWED], "though it runs among her logins"
    pid = vm.sh(f"{PODMAN} inspect -l -f '{{{{.State.Pid}}}}'", user="alice")
    vm.sh(f"echo {pid}:2000:50 > /etc/nvml-stub.d/0.compute")
    vm.until(f"gpud status --json | grep -q '\"job\": {job}'")

    vm.sh(f"gpud cancel {job}")
    assert finished(vm, job)["state"] == "cancelled"
    assert vm.sh(f"cat saved; {PODMAN} ps -aq; test ! -e /proc/{pid}", user="alice") == "saved"
    vm.sh("rm /etc/nvml-stub.d/*; loginctl disable-linger alice bob carol")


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
