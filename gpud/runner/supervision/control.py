"""The daemon sends requests to a supervisor through its control socket.

A request is one JSON object on a connection of its own, and so is its answer. Each version of the
channel only adds verbs, which `VERB_SINCE` lists. The order says which version a supervisor has.
"""

import json
import os
import socket

from gpud.runner.supervision.system import complain, peer_uid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


VERSION = 2
VERB_SINCE = {"time_limit": 1, "signal": 1, "run": 1, "pause": 2, "lend": 2, "resume": 2}
MAX_MESSAGE = 65536
_REMEMBERED = 64


class ControlSocket:
    """This answers the daemon's requests. One that is repeated with its `key` is done once."""

    def __init__(
        self,
        address: str,
        handlers: "dict[int, Callable[[], None]]",
        serve: "Callable[[dict[str, Any], list[int]], str]",
    ) -> None:
        """Listen, through the supervisor's `handlers`.

        `serve` is given each request with the files that came with it, and returns the result.
        """
        self._handlers = handlers
        self._serve = serve
        self._done: list[str] = []
        kind = socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK
        self._listener = socket.socket(socket.AF_UNIX, kind)
        self._listener.bind(address)
        self._listener.listen()
        handlers[self._listener.fileno()] = self._accept

    def close(self) -> None:
        del self._handlers[self._listener.fileno()]
        self._listener.close()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        # Anyone can connect to an abstract socket.
        if peer_uid(connection) == os.geteuid():
            self._handlers[connection.fileno()] = lambda: self._answer(connection)
        else:
            connection.close()

    def _answer(self, connection: socket.socket) -> None:
        del self._handlers[connection.fileno()]
        files: list[int] = []
        try:
            flags = socket.MSG_CMSG_CLOEXEC | socket.MSG_DONTWAIT
            data, passed, _, _ = connection.recvmsg(MAX_MESSAGE, socket.CMSG_LEN(64), flags)
            files = [file for _, _, content in passed for file in memoryview(content).cast("i")]
            connection.send(json.dumps({"result": self._result(json.loads(data), files)}).encode())
        except Exception as error:  # No request may end the supervisor.
            complain(f"cannot answer the daemon: {error!r}")
        finally:
            connection.close()
            for file in files:
                os.close(file)

    def _result(self, request: "dict[str, Any]", files: list[int]) -> str:
        if (key := request.get("key")) in self._done:
            return "done"
        result = self._serve(request, files)
        if key is not None and result == "done":
            self._done = [*self._done, key][-_REMEMBERED:]
        return result
