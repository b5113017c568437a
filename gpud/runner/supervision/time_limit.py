"""A job's time limit can change while it runs, and can have a warning before it."""

import os

from gpud.runner.supervision.ranks import WarnedRanks
from gpud.runner.supervision.slurm import to_be_warned
from gpud.runner.supervision.stop import signal_trainings
from gpud.runner.supervision.tree import Process, Tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# A script may be between two steps, so a warning that nothing handles is tried again.
_RETRY = 1.0


class TimeLimit:
    """This says when a job is to be warned and stopped. The daemon uses it for orphans too.

    All times are those of `clock`: the seconds since the boot, less the job's pauses. No step of
    the wall clock changes them.
    """

    def __init__(
        self,
        folder: str,
        started: float,
        warning: "dict[str, Any] | None",
        clock: "Callable[[], float]",
    ) -> None:
        """`warning` has the `number` of a signal, and how many seconds `before` it is sent."""
        self._folder = folder
        self._note = f"{folder}/warned"
        self._clock = clock
        self._started = started
        self._warning = warning
        self.ranks = WarnedRanks()
        self._warned_of: float | None = None
        """This is the deadline of which the job was last warned."""
        try:  # noqa: SIM105 (contextlib is one more import)
            self._warned_of = float(os.readlink(self._note))
        except (OSError, ValueError):
            pass

    def left(self, limit: float | None) -> float:
        return float("inf") if limit is None else self._started + limit - self._clock()

    def warn_if_due(self, limit: float | None, family: "Callable[[], list[Process]]") -> float:
        """Send the warning if it is due. Return the seconds until this must be called again.

        It must also be called when one of `ranks.awaited` can be read.
        """
        timeout = self._warn(limit, family)
        if self._warned_of is not None and self._clock() < self._warned_of:
            self.ranks.advance()
            return min(timeout, self._warned_of - self._clock())
        self.ranks.release()
        return timeout

    def _warn(self, limit: float | None, family: "Callable[[], list[Process]]") -> float:
        left = self.left(limit)
        if limit is None or self._warning is None:
            return left
        deadline, before = self._started + limit, float(self._warning["before"])
        if left > before:
            return left - before
        # A limit that has moved only a little is no cause for a second signal during a save.
        if self._warned_of is not None and deadline - self._warned_of < before:
            return left
        tree = Tree(to_be_warned(family(), self._warning, self._folder))
        number = self._warning["number"]
        if not (trainings := tree.trainings(number)):
            return min(left, _RETRY)
        self.ranks.release()
        self.ranks.watch(tree, trainings)
        signal_trainings(tree, trainings, number)
        self._warned_of = deadline
        self._write_note()
        return left

    def was_warned(self, limit: float | None) -> bool:
        """Return whether a job that ends now does so after a warning.

        A warning no longer counts once the job has run past the limit that it was about, unless
        the present limit is near too.
        """
        if self._warning is None or self._warned_of is None:
            return False
        return self._clock() <= self._warned_of or bool(self.left(limit) <= self._warning["before"])

    def _write_note(self) -> None:
        """Record a warning, for the daemon to find if the supervisor is killed."""
        try:
            os.symlink(str(self._warned_of), f"{self._note}.new")
            os.replace(f"{self._note}.new", self._note)
        except OSError:
            pass
