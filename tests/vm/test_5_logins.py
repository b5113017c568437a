"""Logins and rootless containers get only the cards that gpud gives them."""

import json
import re
import shlex

import pytest

from tests.harness.driver import long_uuid
from tests.vm.steps import (
    ALL_CARDS,
    ALLOWED,
    FENCED,
    NO_CARD,
    SSH,
    START_SSHD,
    TRY_NODES,
    finished,
    opens,
    ssh,
    until_login_opens,
)

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]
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
