"""A supervisor that waits for its attempt uses that time to make the launch quicker."""

import json
import os
import socket

from gpud.runner.supervision.system import memory_file
from gpud.runner.supervision.tree import identity


def warm_up() -> None:
    """Make the calls with which a launch begins, and discard their results.

    The first use of each is slow, because the kernel must map or copy its pages, and because libc
    loads the modules that look up a user's groups.
    """
    try:
        if os.geteuid() == 0:
            os.getgrouplist("root", 0)
        json.loads(json.dumps({"pid": [identity(os.getpid()), 1.0]}).encode())
        os.close(memory_file("gpud-warm-up", b""))
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK).close()
    except OSError:
        pass  # The launch meets the same fault, and reports it.
