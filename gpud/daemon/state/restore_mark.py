"""Every backup holds a file that tells the next daemon that its records come from a backup."""

import contextlib
import math
from pathlib import Path

FILE = "restored"


def write(folder: Path, made_at: float) -> None:
    (folder / FILE).write_text(f"{made_at}\n")


def read(state: Path, now: float) -> float | None:
    """Return when the backup was made, or None if no restore waits to be dealt with."""
    if not (state / FILE).exists():
        return None
    with contextlib.suppress(OSError, ValueError):
        if math.isfinite(made_at := float((state / FILE).read_text())):
            return min(max(made_at, 0), now)
    return now


def remove(state: Path) -> None:
    (state / FILE).unlink(missing_ok=True)
