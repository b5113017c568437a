"""The fence around logins exempts whoever sits at the machine, since a desktop needs a card."""

from collections.abc import Callable
from typing import Any

from dbus_fast import BusType, DBusFastError, Message, MessageType
from dbus_fast.aio import MessageBus

_LOGIND, _LOGIND_PATH = "org.freedesktop.login1", "/org/freedesktop/login1"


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
