"""A standby is a supervisor that waits in its unit, behind its fence, to be given an attempt.

It waits on a connection to this daemon, and ends when that closes. So none outlives the daemon,
and none is ever used by another release. Its own side is in `supervision/standby.py`.
"""

import os
import secrets
import socket
from pathlib import Path

from gpud.runner.supervision.standby import address
from gpud.runner.supervision.system import peer_uid


class Standby:
    """This is the daemon's side of one standby. Make it before its unit is started."""

    def __init__(self) -> None:
        self.unit = f"gpud-job-{secrets.token_hex(8)}.service"
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self._listener.bind(address(self.unit))
        self._listener.listen()

    def give(self, folder: Path) -> bool:
        """Send it the folder. If it is not yet waiting or has died, dismiss it and return False."""
        try:
            with self._listener, self._listener.accept()[0] as connection:
                # Anyone can connect to an abstract socket.
                if peer_uid(connection) != os.geteuid():
                    return False
                connection.send(os.fsencode(folder), socket.MSG_NOSIGNAL)
        except OSError:
            return False
        return True

    def dismiss(self) -> None:
        self._listener.close()
