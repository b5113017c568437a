"""This module lists the states of a job."""

from enum import StrEnum

HELD_BY_RESTORE = "gpud, because its records were restored"
"""The `held_by` of a job that was waiting in a restored database, and so may have run since.

It is stored and compared.
"""


class State(StrEnum):
    """A State is the stage that a job has reached. The last five are final."""

    PENDING = "pending"
    HELD = "held"
    RUNNING = "running"
    PAUSED = "paused"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    LOST = "lost"

    @property
    def in_progress(self) -> bool:
        """Whether an attempt has begun and not ended, so the job holds its grants, even if lent."""
        return self in _ACTIVE

    @property
    def waiting(self) -> bool:
        return self in _WAITING

    @property
    def failure(self) -> bool:
        """Whether the job failed or ran out of time."""
        return self in (State.FAILED, State.TIMEOUT)

    @property
    def bad(self) -> bool:
        """Whether the job failed, ran out of time or was lost."""
        return self.failure or self is State.LOST

    @property
    def final(self) -> bool:
        return self not in _LIVE


_WAITING, _ACTIVE = {State.PENDING, State.HELD}, {State.RUNNING, State.PAUSED, State.STOPPING}
_LIVE = _WAITING | _ACTIVE
