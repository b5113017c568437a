"""This module asks the kernel who is at the other end of a Unix socket."""

import _socket  # Every command needs this module, and `socket` is slow to import.
from typing import NamedTuple


class Peer(NamedTuple):
    """A Peer is the process at the other end of a Unix socket, as the kernel identifies it."""

    pid: int
    uid: int

    @classmethod
    def of(cls, connection: _socket.socket) -> "Peer":
        credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        pid, uid, _ = memoryview(credentials).cast("I")
        return cls(pid, uid)
