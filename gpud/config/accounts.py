"""This module finds out whose Unix accounts have been deleted.

A directory service such as LDAP that is down gives the same answer as one that no longer has the
user. So where the box has such a service, an account must stay missing for a while.
"""

import pwd
import re
from collections.abc import Iterable
from pathlib import Path

from gpud.model.formats.quantities import MINUTE

_NSSWITCH = Path("/etc/nsswitch.conf")
_LOCAL_SOURCES = {"files", "systemd"}
_LONGEST_OUTAGE = 30 * MINUTE


class DeletedAccounts:
    """This remembers since when each account has been missing, without a break."""

    def __init__(self) -> None:
        self._missing_since: dict[str, float] = {}

    def among(self, users: Iterable[str], now: float) -> frozenset[str]:
        """Return those of the users whose accounts count as deleted. This may block."""
        missing = {user: self._missing_since.get(user, now) for user in users if _is_missing(user)}
        self._missing_since = missing
        patience = _LONGEST_OUTAGE if missing and _has_directory_service() else 0
        return frozenset(user for user, since in missing.items() if now - since >= patience)


def _is_missing(user: str) -> bool:
    try:
        pwd.getpwnam(user)
    except KeyError:
        return True
    return False


def _has_directory_service() -> bool:
    """Return whether accounts come from anywhere but the box's own files. If unsure, say yes."""
    try:
        settings = _NSSWITCH.read_text(errors="replace")
    except OSError:
        return True
    lines = re.findall(r"(?m)^\s*passwd\s*:([^#\n]*)", settings)
    sources = set(re.sub(r"\[.*?\]", " ", " ".join(lines)).split())
    return not sources or not sources <= _LOCAL_SOURCES
