"""The kernel asks a small BPF program whether a process of a login may open a card.

systemd's DeviceAllow= cannot do this. It would fence root under sudo too, and turning it on needs
a reload of systemd, which can take the cards from running containers.
"""

import contextlib
import ctypes
import errno
import os
import platform
import struct
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from gpud.system import locations

Node = tuple[int, int]
"""A device's major and minor number."""

_LOGINS = "/user.slice"
_SYS_BPF = {"x86_64": 321, "aarch64": 280, "ppc64le": 361}
_libc = ctypes.CDLL(None, use_errno=True)

# These numbers are from linux/bpf.h.
_PROG_LOAD, _OBJ_PIN, _OBJ_GET, _LINK_CREATE, _LINK_UPDATE = 5, 6, 7, 28, 29
_DEVICE_PROGRAM, _DEVICE_HOOK = 15, 6
_READ, _SET, _AND, _SHIFT, _DIVIDE, _OR_REGISTER = 0x61, 0xB7, 0x57, 0x67, 0x37, 0x4F
_SKIP_IF_LESS, _SKIP_IF_MORE, _CALL, _EXIT = 0xA6, 0x26, 0x85, 0x95
_GET_NANOSECONDS, _GET_UID = 5, 15
_BLOCK_DEVICE, _MAKE_CHARACTER_DEVICE = 1, 1 << 16 | 2
_MINOR_BITS = 20
# These are the registers that the program uses. A call changes those below 6.
_RESULT, _REQUEST, _ACCESS, _MINOR, _IS_CARD, _NODE = 0, 1, 2, 3, 4, 6


def covers(pid: int) -> bool:
    """Return whether the process belongs to a login, and not to a job, a service or cron."""
    try:
        return f"\n0::{_LOGINS}/".encode() in b"\n" + Path(f"/proc/{pid}/cgroup").read_bytes()
    except OSError:
        return False


def program(
    cards: Iterable[tuple[Node, Node]],
    exempt: Iterable[range],
    holders: Mapping[range, Collection[Node]],
    until: float,
) -> bytes:
    """Return a program that fences the nodes between the first and the last of each of `cards`.

    The uids in `exempt` may open them all, and those in `holders` only their own. Any other uid
    may open none until `until`, which is a time of `time.monotonic()`.
    """
    allow, deny = (_step(_SET, _RESULT, verdict) + _step(_EXIT) for verdict in (1, 0))
    steps = [
        _step(_READ, _ACCESS, source=_REQUEST, offset=0),
        _step(_READ, _NODE, source=_REQUEST, offset=4),
        _step(_READ, _MINOR, source=_REQUEST, offset=8),
        _step(_SHIFT, _NODE, _MINOR_BITS),
        _step(_OR_REGISTER, _NODE, source=_MINOR),
        # nvidia-modprobe makes missing nodes for any user.
        _when(_ACCESS, _MAKE_CHARACTER_DEVICE, _MAKE_CHARACTER_DEVICE, allow),
        _step(_AND, _ACCESS, 0xFFFF),
        _when(_ACCESS, _BLOCK_DEVICE, _BLOCK_DEVICE, allow),
        _step(_SET, _IS_CARD, 0),
        *(_when(_NODE, _number(a), _number(b), _step(_SET, _IS_CARD, 1)) for a, b in cards),
        _when(_IS_CARD, 0, 0, allow),
        _step(_CALL, value=_GET_UID),
        *(_when(_RESULT, uids[0], uids[-1], allow) for uids in exempt),
    ]
    for uids, nodes in holders.items():
        own = b"".join(_when(_NODE, number, number, allow) for number in map(_number, nodes))
        steps.append(_when(_RESULT, uids[0], uids[-1], own + deny))
    steps += [_step(_CALL, value=_GET_NANOSECONDS), _step(_DIVIDE, _RESULT, 10**9)]
    return b"".join([*steps, _when(_RESULT, 0, int(until), deny), allow])


def install(code: bytes) -> None:
    """Put the program in force in one step. It stays so for as long as its file exists."""
    steps, no_licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(1)
    file = ctypes.create_string_buffer(locations.LOGIN_FENCE.encode())
    with contextlib.ExitStack() as stack:

        def closed_later(descriptor: int) -> int:
            stack.callback(os.close, descriptor)
            return descriptor

        where = map(ctypes.addressof, (steps, no_licence))
        loaded = closed_later(_bpf(_PROG_LOAD, "IIQQ", _DEVICE_PROGRAM, len(code) // 8, *where))
        try:
            link = closed_later(_bpf(_OBJ_GET, "Q", ctypes.addressof(file)))
            _bpf(_LINK_UPDATE, "II", link, loaded)
        except OSError as error:
            # ENOLINK means that the cgroup has been removed since the link was made.
            if error.errno not in (errno.ENOENT, errno.ENOLINK):
                raise
            remove()
            cgroup = closed_later(os.open(f"/sys/fs/cgroup{_LOGINS}", os.O_RDONLY))
            link = closed_later(_bpf(_LINK_CREATE, "III", loaded, cgroup, _DEVICE_HOOK))
            _bpf(_OBJ_PIN, "QI", ctypes.addressof(file), link)


def is_installed() -> bool:
    return os.path.exists(locations.LOGIN_FENCE)


def remove() -> None:
    Path(locations.LOGIN_FENCE).unlink(missing_ok=True)


def _number(node: Node) -> int:
    return node[0] << _MINOR_BITS | node[1]


def _step(code: int, target: int = 0, value: int = 0, *, source: int = 0, offset: int = 0) -> bytes:
    return struct.pack("<BBhI", code, source << 4 | target, offset, value)


def _when(register: int, first: int, last: int, then: bytes) -> bytes:
    """Return steps that run `then` if the register's low 32 bits are from `first` to `last`."""
    size = len(then) // 8
    too_low = _step(_SKIP_IF_LESS, register, first, offset=size + 1)
    return too_low + _step(_SKIP_IF_MORE, register, last, offset=size) + then


def _bpf(command: int, layout: str, *fields: int) -> int:
    if platform.machine() not in _SYS_BPF:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    request = struct.pack(layout, *fields)
    result: int = _libc.syscall(_SYS_BPF[platform.machine()], command, request, len(request))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
