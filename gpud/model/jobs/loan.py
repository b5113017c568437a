"""A pausable job can lend its card to quick jobs. These records say where it stands in that."""

from dataclasses import dataclass, replace
from enum import StrEnum

from gpud.model.formats.quantities import GIB

MARGIN = GIB
"""This much memory is left unused beside a lender, on its card and in the host."""


class Method(StrEnum):
    """A Method is one of the two ways to pause a job."""

    FREEZE = "freeze"
    """Its processes stop, and its memory stays on the card."""
    MOVE = "move"
    """The driver moves its card memory to the host, and then its processes stop."""

    @property
    def pause_time(self) -> float:
        """Return how many seconds a pause is assumed to take."""
        return 30.0 if self is Method.MOVE else 0.0

    @property
    def resume_time(self) -> float:
        """Return how many seconds it is assumed to take until the job runs again."""
        return 15.0 if self is Method.MOVE else 0.0


class Phase(StrEnum):
    """A Phase is a stage of a loan. Another job may have the card only in the middle one."""

    PAUSING = "pausing"
    LENT = "lent"
    RESUMING = "resuming"


@dataclass(frozen=True, slots=True)
class Loan:
    """A Loan is one pause of a lender, during which quick jobs have its card one after another."""

    method: Method
    memory: int
    """The memory that was in use on the card. It stays there, or is booked in the host."""
    since: float
    """When the lender stopped running."""
    until: float
    """When the latest borrower is sure to have ended."""
    borrower: int
    borrower_user: str
    phase: Phase = Phase.PAUSING
    lent_at: float | None = None
    """When the card was ready for the first borrower. `max_pause` counts from then."""
    idle_for: float = 0.0
    """How long the lender had been idle when it stopped running."""

    @property
    def host_memory(self) -> int:
        return self.memory if self.method is Method.MOVE else 0

    def resumes_by(self, now: float) -> float:
        """Return when the lender is expected to run again, unless another borrower follows."""
        return max(self.until + self.method.resume_time, now)

    def shifted(self, step: float) -> "Loan":
        lent_at = self.lent_at and self.lent_at + step
        return replace(self, since=self.since + step, until=self.until + step, lent_at=lent_at)


@dataclass(frozen=True, slots=True)
class Lending:
    """Lending is what the loans of one attempt have added up to."""

    loan: Loan | None = None
    """It is set exactly while the job's state is `paused`."""
    pauses: int = 0
    paused_for: float = 0.0
    """The length of the pauses that are over, in seconds."""
    resumed_at: float | None = None
    idle_for: float = 0.0
    """How long it had been idle before the pause that ended then."""
    rate: float = 1.0
    """The part of the usual charge that the job pays while it runs."""
    charged_until: float | None = None
    """When its charge last changed. The time before that is in its owner's account already."""
    borrowed: bool = False
    """Whether it began on a lent card. It keeps a borrower's limits even if its lender dies."""

    def shifted(self, step: float) -> "Lending":
        """Return the record as it is after the wall clock has jumped."""
        return replace(
            self,
            loan=self.loan and self.loan.shifted(step),
            resumed_at=self.resumed_at and self.resumed_at + step,
            charged_until=self.charged_until and self.charged_until + step,
        )


NO_LENDING = Lending()
