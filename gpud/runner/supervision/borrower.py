"""A paused job's supervisor learns from a borrower's attempt folder whether that has gone."""

import os

from gpud.runner.supervision.system import read
from gpud.runner.supervision.tree import find


def has_gone(folder: str | None) -> bool:
    """Return whether the borrower has left the card. One that has not started never will."""
    if folder is None:
        return True
    try:
        if os.path.exists(f"{folder}/order.json"):  # Without that, the folder is being removed.
            os.symlink("withdrawn", f"{folder}/claim")
    except OSError:
        pass
    try:
        claim = os.readlink(f"{folder}/claim")
        if claim == "withdrawn":
            return True
        if find(claim):
            return False
        # If its supervisor was killed, there is no exit record and the job may run on.
        has_ended = read(f"{folder}/exit.json").startswith(b"{")
        return has_ended or not find(os.readlink(f"{folder}/leader"))
    except OSError:
        return True
