"""Accept connections, up to a limit for each caller, so that nobody can use up the descriptors."""

import asyncio
import contextlib
import errno
import json
import logging
import socket
from collections import defaultdict
from collections.abc import Callable, Hashable

from gpud.model.errors import OverLimit
from gpud.model.peer import Peer

log = logging.getLogger(__name__)


def by_user(connection: socket.socket) -> Hashable:
    return Peer.of(connection).uid


def by_address(connection: socket.socket) -> Hashable:
    # Any local user can call from any loopback address, so those count as one.
    host = str(connection.getpeername()[0])
    return "loopback" if host.startswith(("127.", "::ffff:127.")) else host


async def accept(
    listener: socket.socket,
    protocol: Callable[[], asyncio.Protocol],
    caller: Callable[[socket.socket], Hashable],
    limit: Callable[[], int],
) -> None:
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    open_by: defaultdict[Hashable, list[socket.socket]] = defaultdict(list)
    while True:
        try:
            connection, _ = await loop.sock_accept(listener)
            own = open_by[caller(connection)]
            own[:] = [other for other in own if other.fileno() != -1]
            if len(own) >= limit():
                _turn_away(connection, limit())
                # sock_accept does not yield while connections keep coming.
                await asyncio.sleep(0)
            else:
                own.append(connection)
                await loop.connect_accepted_socket(protocol, connection)
        except OSError as error:
            if error.errno != errno.ENOTCONN:
                log.warning("cannot accept a connection: %s", error)
            await asyncio.sleep(0 if error.errno == errno.ENOTCONN else 0.1)


def _turn_away(connection: socket.socket, limit: int) -> None:
    message = (
        f"you have {limit} connections to gpud open, which is the limit: "
        "one `gpud wait` can take many ids"
    )
    body = json.dumps({"error": {"code": OverLimit.code, "message": message}})
    head = f"HTTP/1.1 429 Too Many Requests\r\nContent-Length: {len(body)}\r\nConnection: close"
    with connection, contextlib.suppress(OSError):
        connection.send(f"{head}\r\n\r\n{body}".encode())
