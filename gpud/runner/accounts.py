"""This module finds the uids that the fence around logins treats apart from the others."""

import contextlib
import pwd
import re
from collections.abc import Iterable
from pathlib import Path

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
