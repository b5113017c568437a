"""A plan is data: what should change, and why the rest must wait."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from gpud.model.cards.mig import Place
from gpud.model.cards.process import ProcessId
from gpud.model.formats.quantities import format_jobs
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Ending, Job
from gpud.model.jobs.loan import Loan
from gpud.model.jobs.state import State
from gpud.model.planning.backlog import QueueKey
from gpud.model.planning.wait import FOR_TURN, Wait
from gpud.model.reason import Reason

PAUSING = "pausing"
"""The reason code of a quick job whose lenders are being paused."""


class Basis(StrEnum):
    """Names the rule by which a job starts when it does."""

    BOOKED = "booked"
    LONG_WAIT = "long_wait"
    TURN = "turn"
    GAP = "gap"
    KEPT = "kept"
    """The job is quick, and gets a card that is kept for such jobs."""
    LOAN = "loan"
    """The job is quick, and borrows the card of a paused job."""
    PREEMPTIBLE = "spare"
    """The job is preemptible, and no other job wants the cards."""


@dataclass(frozen=True, slots=True)
class Start:
    """Start a waiting job on these grants."""

    job_id: int
    grants: tuple[Grant, ...]
    basis: Basis = Basis.TURN
    host_charge: float = 0.0


@dataclass(frozen=True, slots=True)
class Rebind:
    """Move a reservation to another slice. Its time runs on."""

    job_id: int
    grants: tuple[Grant, ...]


@dataclass(frozen=True, slots=True)
class Stop:
    """End a job, or stop it in order to queue it again."""

    job_id: int
    ending: Ending


@dataclass(frozen=True, slots=True)
class Lend:
    """Pause a running job for this loan, or name the next borrower of a job that is paused."""

    job_id: int
    loan: Loan


@dataclass(frozen=True, slots=True)
class Resume:
    """Give a paused job its card back, now that no borrower has it."""

    job_id: int


@dataclass(frozen=True, slots=True)
class SetRate:
    """From now on, charge a running job this part of the usual rate."""

    job_id: int
    rate: float


@dataclass(frozen=True, slots=True)
class Unblock:
    """Let a job join its queue, now that all the jobs that it comes after have succeeded."""

    job_id: int


@dataclass(frozen=True, slots=True)
class Close:
    """Give back the cards of a stopping reservation that has nothing left inside it."""

    job_id: int


@dataclass(frozen=True, slots=True)
class Evict:
    """Stop a process that its owner left on a reservation's card."""

    process: ProcessId


@dataclass(frozen=True, slots=True)
class Warn:
    """Tell the owner that a job's cards are idle, and that another job is waiting for them."""

    job_id: int
    idle_for: float
    ends_in: float | None


@dataclass(frozen=True, slots=True)
class WarnOfMemory:
    """Tell the owner that a job uses more of a shared card than it asked for."""

    job_id: int
    used: int
    advice: str
    stoppable: bool = True
    """False where the excess is that of a process which its owner started by hand."""


@dataclass(frozen=True, slots=True)
class Cut:
    """Put a card in MIG mode, clear up after any interrupted cut, and make these slices."""

    card_uuid: str
    make: tuple[Place, ...] = ()
    remove: tuple[str, ...] = field(default=(), compare=False)
    """The idle slices that must go, by UUID. No other is touched."""


LenderAction = Lend | Resume | SetRate
Action = Start | Rebind | Stop | Unblock | Close | Evict | Warn | WarnOfMemory | Cut | LenderAction


@dataclass(frozen=True, slots=True)
class Plan:
    """Holds the result of one pass: the actions to take, and what each other job waits for."""

    actions: tuple[Action, ...] = ()
    waits: Mapping[QueueKey, Wait] = field(default_factory=dict)
    """What the jobs of each queue wait for, unless they are in `passed_over`."""
    passed_over: Mapping[int, Wait] = field(default_factory=dict)
    """Jobs that wait for a reason of their own, which holds up no other."""
    idlers: Collection[int] = ()
    """Jobs whose idle warning, given now or earlier, stands."""
    next_deadline: float | None = None
    """When to plan again even if nothing happens."""
    claims: Mapping[int, float] = field(default_factory=dict)
    """Jobs with their cards. The plan stands only if the lab's database grants all of these."""

    @property
    def starting(self) -> set[int]:
        """Return the jobs that start now, or as soon as their lenders have paused."""
        borrowers = {i for i, wait in self.passed_over.items() if wait.reason.code == PAUSING}
        return borrowers | {action.job_id for action in self.actions if isinstance(action, Start)}

    def waits_for(self, codes: Collection[str]) -> bool:
        """Return whether any job waits with one of these reason codes."""
        waits = (*self.waits.values(), *self.passed_over.values())
        return any(wait.reason.code in codes for wait in waits)

    def wait(self, job: Job) -> Wait:
        """Return what a job that has not started is waiting for."""
        if job.state is State.HELD:
            return Wait(Reason("held", f"held by {job.held_by}"))
        if job.blocked:
            both = zip(job.options.dependencies, ("succeed", "end"), strict=True)
            awaited = " and ".join(f"{format_jobs(ids)} to {verb}" for ids, verb in both if ids)
            return Wait(Reason("after", f"waiting for {awaited}"))
        return self.passed_over.get(job.id) or self.waits.get(QueueKey.of(job), FOR_TURN)

    def reason(self, job: Job) -> Reason:
        return self.wait(job).reason
