"""Free cards that are kept for a wide job, and which jobs may use them in the meantime."""

from dataclasses import dataclass
from functools import cached_property

from gpud.model.job import Job
from gpud.model.quantities import HOUR, format_duration
from gpud.model.reason import Reason
from gpud.scheduling.guesses import Guesses

# Merely for its turn, a job gets cards kept only if the rest are expected this soon.
WORTH_KEEPING = HOUR
# The most by which a job with a time limit can put off a protected one.
_PROTECTED_GAP = HOUR


@dataclass(frozen=True)
class Gap:
    job: Job
    """The wide job, or a booking that is due."""
    length: float
    """The time until it is expected to have all its cards."""
    waited: float | None = None
    """Set if the cards are kept for its long wait, and not for its turn."""
    protected: bool = False

    def admits(self, job: Job, guesses: Guesses) -> bool:
        if self.protected:
            limit = job.request.time_limit
            return limit is not None and limit <= min(self.length, _PROTECTED_GAP)
        return guesses.length(job) <= self.length

    @cached_property
    def reason(self) -> Reason:
        if self.job.booking is not None:
            return Reason("booked", f"free cards are kept for booking {self.job.id}, which is due")
        why = "whose turn it is"
        if self.waited is not None:
            why = f"which has waited {format_duration(self.waited)}"
        return Reason("behind", f"free cards are kept for job {self.job.id}, {why}")
