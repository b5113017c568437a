"""These are the small calls to the operating system that several parts make."""

import ctypes
import os
import select
import signal
import socket
import struct
import time

SIGNALS = signal.valid_signals()
HANDLED_SIGNALS = {
    *(signal.SIGCHLD, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGTERM, signal.SIGINT, signal.SIGHUP),
}

# Python's own pidfd and memfd functions are missing from conda's and uv's builds.
libc = ctypes.CDLL(None, use_errno=True)


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def complain(text: str) -> None:
    """Write to the system's log. A job must not end because that has gone."""
    try:  # noqa: SIM105 (contextlib is one more import)
        os.write(2, to_bytes(f"gpud: {text}\n"))
    except OSError:
        pass


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def is_readable(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))


def memory_file(name: str, content: bytes) -> int:
    """Return a file that the daemon can find in /proc, whatever becomes of the state folder."""
    if (file := int(libc.memfd_create(name.encode(), 1))) < 0:  # 1 is MFD_CLOEXEC.
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.write(file, content)
    return file


def peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("iII", credentials)[1])


def close_all_but(*kept: int) -> None:
    """Close every other descriptor but the standard three.

    With a supervisor's descriptors, a process that it forks could be taken for that supervisor.
    """
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, *kept}:
        os.closerange(descriptor, descriptor + 1)  # Unlike close, this ignores the listing's own.


def delay_systemd_kill(seconds: float) -> None:
    """Ask systemd, if it is stopping this unit, not to kill it within this time."""
    tell_systemd(f"EXTEND_TIMEOUT_USEC={int(seconds * 1e6)}")


def tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        send_datagram(address.replace("@", "\0"), message)


def send_datagram(address: str, message: str) -> None:
    """Send the message if someone listens there, and never wait."""
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
            sender.sendto(message.encode(), address)
    except OSError:
        pass
