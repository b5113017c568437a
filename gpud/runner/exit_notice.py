"""A supervisor tells the daemon as soon as it has written its exit record.

So a handover need not wait while the supervisor syncs that record and exits. The notice only saves
time: an older supervisor sends none, and anyone can send one or take its address.
"""

import contextlib
import socket
from collections.abc import Iterator

from gpud.model.jobs.job import Job
from gpud.runner.environment import control_address


def address(job: Job) -> str:
    return f"{control_address(job)}-exit"


@contextlib.contextmanager
def listening(job: Job) -> Iterator[int]:
    """Yield a descriptor that can be read once a notice has come."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        with contextlib.suppress(OSError):
            listener.bind(address(job))
        yield listener.fileno()
