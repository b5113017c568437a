"""This module finds the uids that the fence around logins treats apart from the others."""

import contextlib
import pwd
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from dbus_fast import BusType, DBusFastError, Message, MessageType
from dbus_fast.aio import MessageBus

_LOGIND, _LOGIND_PATH = "org.freedesktop.login1", "/org/freedesktop/login1"
_NO_UID = 2**32 - 1


def uids_of(names: Iterable[str]) -> dict[str, int]:
    """Return the uid of each user that the box knows. This may block on the user database."""
    found = {}
    for name in names:
        with contextlib.suppress(KeyError, ValueError):
            found[name] = pwd.getpwnam(name).pw_uid
    return found


def container_uids(file: Path = Path("/etc/subuid")) -> dict[int, list[range]]:
    """Return, for each user, the further uids that their rootless containers run as."""
    try:
        rows = re.findall(r"(?m)^([^:\n]+):([0-9]{1,10}):([0-9]{1,10})$", file.read_text("latin-1"))
    except OSError:
        return {}
    known = uids_of({name for name, _, _ in rows})
    found: dict[int, list[range]] = {}
    for name, first, size in rows:
        uid = int(name) if re.fullmatch("[0-9]{1,10}", name) else known.get(name)
        if uid is not None and (uids := range(int(first), min(int(first) + int(size), _NO_UID))):
            found.setdefault(uid, []).append(uids)
    return found


class Desktops:
    """This asks logind who is logged in at the machine's own screen and keyboard."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._bus: MessageBus | None = None

    async def users(self) -> set[int] | None:
        """Return their uids, or None if logind cannot say. A later login calls `changed`."""
        try:
            await self._connect()
            found = set()
            sessions = await self._ask(_LOGIND, _LOGIND_PATH, f"{_LOGIND}.Manager.ListSessions")
            for _, uid, _, seat, path in sessions:
                get, state = "org.freedesktop.DBus.Properties.Get", (f"{_LOGIND}.Session", "State")
                # After a logout, a session is "closing" for as long as it has a process left.
                if seat and (await self._ask(_LOGIND, path, get, *state)).value != "closing":
                    found.add(uid)
        except (OSError, EOFError, DBusFastError):
            return None
        return found

    def close(self) -> None:
        if self._bus is not None:
            self._bus.disconnect()

    async def _connect(self) -> None:
        if self._bus is None or not self._bus.connected:
            self._bus = await MessageBus(bus_type=BusType.SYSTEM).connect()
            self._bus.add_message_handler(self._hear)
            bus, rule = "org.freedesktop.DBus", f"sender={_LOGIND},interface={_LOGIND}.Manager"
            await self._ask(bus, "/org/freedesktop/DBus", f"{bus}.AddMatch", f"type=signal,{rule}")

    def _hear(self, message: Message) -> None:
        if message.member in ("SessionNew", "SessionRemoved"):
            self._changed()

    async def _ask(self, service: str, path: str, method: str, *texts: str) -> Any:
        assert self._bus is not None
        interface, _, member = method.rpartition(".")
        message = Message(
            service, path, interface, member, signature="s" * len(texts), body=[*texts]
        )
        reply = await self._bus.call(message)
        if reply.message_type is MessageType.ERROR:
            raise OSError(reply.error_name)
        return reply.body[0] if reply.body else None
