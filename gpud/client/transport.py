"""This module sends a request over the daemon's socket, and reads the answer.

It speaks HTTP by hand, because importing http.client would take longer than the rest of a submit.
It uses `_socket`, which `socket` wraps, because the wrapper alone would add a tenth to a command.
"""

import _socket
import json
import os
import select
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, ClassVar

from gpud.model.errors import Forbidden, GpudError, Unreachable, error_for
from gpud.model.formats.text import printable
from gpud.system import locations
from gpud.system.peer import Peer

RETRY_PAUSE = 0.1
_ANSWER_TIMEOUT = 120.0
_RETRY_TIMEOUT = 30.0
_SILENCE = 1.25


class Transport:
    """A transport sends requests to one daemon, and retries them while that daemon restarts."""

    on_silence: ClassVar[Callable[[str], None] | None] = None
    """This is called with the socket's path whenever an answer is more than a moment late."""

    def __init__(self, socket_path: str | None = None, *, patience: float | None = None) -> None:
        """With `patience`, a call fails once the daemon has been silent for so many seconds."""
        self._patience = patience
        self.socket_path = socket_path or locations.find_socket()
        self.simulated = False
        """Whether the last answer came from a daemon with simulated cards."""
        self.has_notices = False
        """Whether the last answer said that this user has unread notices."""
        self.cut_off = False
        """Whether the last answer came while the lab's database was out of reach."""
        self.config_rejected = False
        """Whether the last answer came from a daemon that runs on its last good config."""
        self._has_answered = False

    def _call(
        self,
        method: str,
        path: str,
        body: object = None,
        retry_timeout: float = _RETRY_TIMEOUT,
        takes: float = 0,
    ) -> Any:
        """Send the request and return the answer's JSON, or raise the error that it holds.

        `takes` is the time for which the request asks the daemon to wait before it answers.
        """
        data = b"" if body is None else json.dumps(body).encode()
        request = f"{method} {path} HTTP/1.0\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
        deadline, sent = None, False
        late_at = time.monotonic() + takes + _SILENCE
        while True:
            try:
                with closing(self._connect()) as connection:
                    sent = True
                    return self._parse_answer(*self._exchange(connection, request, late_at))
            except (ConnectionError, FileNotFoundError, TimeoutError) as error:
                if not sent and not self._has_answered:
                    raise self._not_running() from None
                late_at = min(late_at, time.monotonic() + _SILENCE)
                deadline = deadline or time.monotonic() + (self._patience or retry_timeout)
                if isinstance(error, TimeoutError) or time.monotonic() > deadline:
                    raise Unreachable(
                        f"the daemon at {self.socket_path} stopped answering\n"
                        "Running jobs continue. When it is back, check `gpud queue --mine`"
                    ) from None
                if time.monotonic() > late_at:
                    self._note_silence()
                time.sleep(RETRY_PAUSE)
            except OSError as error:
                cause = error.strerror or error
                raise Unreachable(
                    f"cannot reach the daemon at {self.socket_path}: {cause}"
                ) from None

    def _connect(self) -> _socket.socket:
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            connection.setblocking(False)
            try:
                connection.connect(self.socket_path)
            except BlockingIOError:
                # So many commands are waiting that the socket has no room for another.
                self._note_silence()
                connection.setblocking(True)
                connection.connect(self.socket_path)
            if (owner := Peer.of(connection).uid) not in (0, os.geteuid()):
                raise Forbidden(
                    f"{self.socket_path} belongs to uid {owner}, but gpud talks only to a daemon "
                    "that root or you started: check $GPUD_SOCKET"
                )
        except BaseException:
            connection.close()
            raise
        connection.settimeout(self._patience or _ANSWER_TIMEOUT)
        return connection

    def _exchange(
        self, connection: _socket.socket, request: bytes, late_at: float
    ) -> tuple[bytes, bytes]:
        """Send the request, and return the answer's head in lower case, and its body."""
        try:
            if rest := request[connection.send(request) :]:
                self._note_if_late(connection, select.POLLOUT, late_at)
                connection.sendall(rest)
        except ConnectionError:
            pass  # A refusal can come before the request is all sent.
        self._note_if_late(connection, select.POLLIN, late_at)
        return _read_answer(connection)

    def _note_if_late(self, connection: _socket.socket, event: int, late_at: float) -> None:
        if Transport.on_silence is not None:
            poll = select.poll()
            poll.register(connection, event)
            if not poll.poll(max(late_at - time.monotonic(), 0) * 1000):
                self._note_silence()

    def _note_silence(self) -> None:
        if Transport.on_silence is not None:
            Transport.on_silence(self.socket_path)

    def _parse_answer(self, head: bytes, body: bytes) -> Any:
        self._has_answered = True
        self.simulated = b"\r\ngpud-simulated:" in head
        self.cut_off = b"\r\ngpud-cut-off:" in head
        self.config_rejected = b"\r\ngpud-config-rejected:" in head
        self.has_notices = b"\r\ngpud-notices:" in head
        try:
            answer = json.loads(body)
        except ValueError:
            first_line = printable(head.partition(b"\r")[0][:80].decode(errors="replace"))
            if " 500 " in first_line:
                raise GpudError("the daemon had an internal error: its log has details") from None
            raise GpudError(
                f"the daemon at {self.socket_path} did not understand the request ({first_line})\n"
                "It may be an older version of gpud than this command"
            ) from None
        if isinstance(answer, dict) and "error" in answer:
            raise error_for(answer["error"]["code"], answer["error"]["message"])
        return answer

    def _not_running(self) -> Unreachable:
        advice = "Start it with `sudo gpud install` or `gpud serve`, or try `gpud demo`"
        if self.socket_path == os.environ.get("GPUD_SOCKET"):
            advice = "That path comes from $GPUD_SOCKET: unset it, or start `gpud serve` there"
        elif os.path.exists("/etc/systemd/system/gpud.socket"):
            advice = "Start it with `sudo systemctl start gpud`"
        return Unreachable(
            f"the daemon is not running: nothing answers at {self.socket_path}\n{advice}"
        )


def _read_answer(connection: _socket.socket) -> tuple[bytes, bytes]:
    received = b""
    while b"\r\n\r\n" not in received:
        received += _receive(connection)
    head, _, first = received.partition(b"\r\n\r\n")
    head, body = head.lower(), bytearray(first)
    length = int(head.partition(b"\r\ncontent-length:")[2].partition(b"\r")[0] or 0)
    while len(body) < length:
        body += _receive(connection)
    return head, bytes(body[:length])


def _receive(connection: _socket.socket) -> bytes:
    if not (data := connection.recv(65536)):
        raise ConnectionResetError
    return data
