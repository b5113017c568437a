"""This accepts connections up to a limit, so that nobody can use up the file descriptors."""

import asyncio
import contextlib
import json
import logging
import socket
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from aiohttp import web

from gpud.model.errors import OverLimit
from gpud.system.peer import Peer

log = logging.getLogger(__name__)

_TIME_FOR_LAST_ANSWERS = 0.2


Protocol = Callable[[], asyncio.Protocol]
Admit = Callable[[socket.socket], bool]


def per_user(limit: Callable[[], int]) -> Admit:
    """Refuse a user's connections past the limit."""
    open_by_uid: defaultdict[int, list[socket.socket]] = defaultdict(list)

    def admit(connection: socket.socket) -> bool:
        own = _still_open(open_by_uid[Peer.of(connection).uid])
        if len(own) >= limit():
            _refuse(connection, limit())
            return False
        own.append(connection)
        return True

    return admit


def newest(limit: Callable[[], int]) -> Admit:
    """Drop the oldest connection at the limit, so that idle ones cannot shut Prometheus out."""
    connections: list[socket.socket] = []

    def admit(connection: socket.socket) -> bool:
        if len(_still_open(connections)) >= limit():
            with contextlib.suppress(OSError):
                connections.pop(0).shutdown(socket.SHUT_RDWR)
        connections.append(connection)
        return True

    return admit


@contextlib.asynccontextmanager
async def protocol_of(application: web.Application) -> AsyncIterator[Protocol]:
    # A compressed body would take more memory than its length says.
    runner = web.AppRunner(
        application,
        access_log=None,
        handler_cancellation=True,
        keepalive_timeout=120,
        auto_decompress=False,
    )
    await runner.setup()
    assert runner.server is not None
    try:
        yield runner.server
    finally:
        # aiohttp's own shutdown_timeout fails on a handler that ends just as the time does.
        if runner.server.connections:
            await asyncio.sleep(_TIME_FOR_LAST_ANSWERS)
        for connection in runner.server.connections:
            if connection.transport is not None:
                connection.transport.abort()
        await runner.cleanup()


async def accept(
    listener: socket.socket,
    protocol: Protocol,
    admit: Admit,
    tls: Callable[[], ssl.SSLContext | None] = lambda: None,
) -> None:
    listener.setblocking(False)
    async with asyncio.TaskGroup() as handshakes:
        while True:
            try:
                connection, _ = listener.accept()
                if admit(connection):
                    handshakes.create_task(_connect(protocol, connection, tls()))
                # Other tasks must run even while connections keep coming.
                await asyncio.sleep(0)
            except BlockingIOError:
                await _readable(listener)
            except OSError as error:
                log.warning("cannot accept a connection: %s", error)
                await asyncio.sleep(0.1)


async def _readable(listener: socket.socket) -> None:
    """Wait for a connection. `sock_accept` loses one that comes just as it is cancelled."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor := listener.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


async def _connect(
    protocol: Protocol, connection: socket.socket, tls: ssl.SSLContext | None
) -> None:
    """Complete one connection. A handshake that stalls or fails affects only that caller."""
    with contextlib.suppress(OSError):
        await asyncio.get_running_loop().connect_accepted_socket(protocol, connection, ssl=tls)


def _still_open(connections: list[socket.socket]) -> list[socket.socket]:
    connections[:] = [connection for connection in connections if connection.fileno() != -1]
    return connections


def _refuse(connection: socket.socket, limit: int) -> None:
    message = (
        f"you have {limit} connections to gpud open, which is the limit: "
        "one `gpud wait` can take many ids"
    )
    body = json.dumps({"error": {"code": OverLimit.code, "message": message}})
    head = f"HTTP/1.1 429 Too Many Requests\r\nContent-Length: {len(body)}\r\nConnection: close"
    with connection, contextlib.suppress(OSError):
        connection.send(f"{head}\r\n\r\n{body}".encode())
