"""These are the steps that the VM's tests share.

The cards' device nodes have no driver: an open that the fence allows fails with ENXIO, and one that
it stops with EPERM.
"""

import json
import shlex

from tests.harness.box import gated
from tests.harness.waiting import until
from tests.vm.machine import TIMEOUT

TRY_NODES = "for node in nvidia0 nvidia1 nvidiactl other; do cat /dev/$node 2>&1; done"
CONFIG = "/etc/gpud/config.toml"
ALLOWED, FENCED = "No such device or address", "Operation not permitted"
NO_UNITS = "! systemctl list-units --all 'gpud-job-*' 'gpud_start*' | grep gpud"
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


def ssh(vm, user, line, status=None):
    return vm.sh(f"{SSH} {user}@127.0.0.1 {shlex.quote(line)}", status=status)


def until_login_opens(vm, user, expected):
    until(lambda: opens(ssh(vm, user, TRY_NODES)) == expected, timeout=TIMEOUT)
