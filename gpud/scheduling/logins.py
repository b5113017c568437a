"""This module decides whose logins are fenced, and which devices they may open."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

LASTS = 300.0
"""Unless the daemon renews the fence within this time, users who hold no card may open them all."""
GRACE = 600.0
"""A spared user stays so for this long after their last use, as a script may start another run."""
SYSTEM_ACCOUNTS = range(1000)
"""Root is one of these, and so is the user of the desktop's login screen."""


@dataclass(frozen=True)
class LoginFence:
    """A LoginFence says what each uid's logins may open. Its times are seconds since the boot."""

    until: float = 0.0
    exempt: frozenset[int] = frozenset()
    spared: dict[int, float] = field(default_factory=dict)
    """The users who were using cards before they would have been fenced, and until when."""
    holders: dict[int, frozenset[str]] = field(default_factory=dict)
    """The fenced users who hold devices, with those devices' UUIDs."""

    def applies_to(self, uid: int, now: float) -> bool:
        is_free = uid in SYSTEM_ACCOUNTS or uid in self.exempt or uid in self.spared
        return not is_free and (uid in self.holders or now < self.until)


def renewed(
    before: LoginFence,
    now: float,
    *,
    deny: bool,
    exempt: frozenset[int],
    held: Mapping[int, frozenset[str]],
    working: Collection[int],
) -> LoginFence:
    """Return the fence that follows `before`. `working` are the users whose logins use cards.

    CUDA numbers only the cards that it can open. So a user who is using cards is not newly
    fenced, and turning the fence off does not free a user who still holds cards behind it.
    """
    if not deny:
        kept = held.keys() & before.holders.keys() - exempt
        return LoginFence(holders={uid: held[uid] for uid in kept})
    spared = {uid: until for uid, until in before.spared.items() if now < until}
    spared |= {uid: now + GRACE for uid in working if not before.applies_to(uid, now)}
    closed = LoginFence(now + LASTS, exempt, spared)
    holders = {uid: devices for uid, devices in held.items() if closed.applies_to(uid, now)}
    return LoginFence(closed.until, exempt, spared, holders)
