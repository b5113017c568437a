"""Under systemd, a supervisor can start in its unit before the daemon knows its attempt."""

import os
import socket

from gpud.runner.supervision.memory import make_cgroup
from gpud.runner.supervision.system import complain, peer_uid
from gpud.runner.supervision.warm_up import warm_up

UNIT_LINK = "unit"
_MAX_PATH = 4096


def await_folder(unit: str) -> str | None:
    """Return the folder that the daemon sends, or None if it hangs up, dies or has gone."""
    try:
        # Moving a process to another cgroup can take the kernel tens of milliseconds.
        make_cgroup(None)
        warm_up()
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as daemon:
            daemon.connect(address(unit))
            # Anyone can listen on an abstract address that the daemon has left.
            if peer_uid(daemon) == os.geteuid():
                return os.fsdecode(daemon.recv(_MAX_PATH)) or None
    except OSError:
        pass
    return None


def address(unit: str) -> str:
    return f"\0{unit}"


def note_unit(folder: str, unit: str) -> None:
    """Record the attempt's unit, which the daemon must stop if this process is killed."""
    try:
        os.symlink(unit, f"{folder}/{UNIT_LINK}")
    except OSError as error:
        complain(f"cannot record the job's unit: {error}")
