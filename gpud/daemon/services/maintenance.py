"""This lets an admin announce, change and withdraw the box's maintenance window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpud.daemon.actors.windows import Windows
from gpud.daemon.state.local_box import LocalBox
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.trigger import Trigger
from gpud.model.errors import BadInput, Forbidden
from gpud.model.formats.quantities import MINUTE
from gpud.model.formats.times import format_when
from gpud.model.jobs.job import User
from gpud.model.planning.window import Window


@dataclass(frozen=True)
class Maintenance:
    """This checks who may change the window. None for `indices` means the whole box."""

    box: LocalBox
    windows: Windows
    telemetry: Telemetry
    trigger: Trigger

    async def announce(
        self, user: User, indices: Sequence[int] | None, window: Window
    ) -> list[int]:
        """Make this the box's window, and return its cards. One in the past begins now."""
        _check_admin(user)
        cards, start = self.telemetry.named(indices), max(window.start, self.box.now())
        if window.end is not None and window.end <= start:
            raise BadInput("--until must be later than the start of the window: give its day too")
        # A start of 0 means that none was given. `--at 9:00` is accepted for all of that minute.
        if window.stop and 0 < window.start < start - 2 * MINUTE:
            raise BadInput(
                f"{format_when(window.start)} is in the past, so --stop would stop jobs at once\n"
                "Check the date. To stop them now, leave out --at"
            )
        if indices is not None and not cards:
            raise BadInput("a window needs at least one card")
        uuids = None if indices is None else tuple(card.uuid for card in cards)
        self.windows.change(replace(window, start=start, cards=uuids), user.name)
        await self.trigger.wake_and_wait()
        return [card.index for card in cards]

    async def withdraw(self, user: User, indices: Sequence[int] | None) -> None:
        """Withdraw the window, or take these cards out of one that is for some cards only."""
        _check_admin(user)
        window, uuids = self.box.window, {card.uuid for card in self.telemetry.named(indices)}
        if window is None or (indices is not None and window.cards is None):
            return
        rest = () if indices is None else tuple(u for u in window.cards or () if u not in uuids)
        self.windows.change(replace(window, cards=rest) if rest else None, user.name)
        await self.trigger.wake_and_wait()


def _check_admin(user: User) -> None:
    if not user.admin:
        raise Forbidden("only an admin can drain or undrain cards: use sudo")
