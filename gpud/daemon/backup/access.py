"""A backup holds people's environments, so only the daemon's own user may make or restore one."""

import os
import pwd
from pathlib import Path

from gpud.model.errors import Forbidden


def name_of(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return None


def own_name() -> str:
    return name_of(os.geteuid()) or str(os.geteuid())


def require_owner(state: Path, action: str) -> None:
    """Refuse the state folder of another user's daemon. Even root leaves a user's files alone."""
    if state.exists() and (uid := state.stat().st_uid) != os.geteuid():
        raise Forbidden(
            f"only {name_of(uid) or uid} can {action} {state}, as it holds people's environments: "
            f"run this {'as that user' if uid else 'with sudo'}"
        )
