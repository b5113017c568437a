"""The actors report to the next planning pass through this."""

from dataclasses import dataclass, field

from gpud.model.jobs.job import JobFolders
from gpud.model.jobs.outcome import Outcome
from gpud.model.planning.action import Cut
from gpud.model.usage.disk import Disk


@dataclass(frozen=True)
class FailedLaunch:
    """A job could not be launched a moment ago, through no fault of its own."""

    error: str
    full_disk: str | None
    """The mount point of the disk that had no room for its log, if that was the cause."""
    hung_on: JobFolders | None
    """The folders that may be the cause, if the launch hung."""


@dataclass(frozen=True)
class CardReady:
    """A lender is paused, and a new reading has shown that a borrower may have its card."""

    memory_used: int


@dataclass(frozen=True)
class GivenUp:
    """A lender is to resume once no borrower has its card, whatever the planner would decide."""


@dataclass(frozen=True)
class Resumed:
    """A lender runs again."""

    uptime: float | None
    """When it resumed, in seconds since the boot. None means that it was never paused."""


LoanReport = CardReady | GivenUp | Resumed


@dataclass
class ActorState:
    """The actors write this, and `LocalBox` and the loop read it. None of it is stored."""

    outcomes: dict[int, Outcome] = field(default_factory=dict)
    """How attempts ended, by job. Each stays here until it is committed."""
    exited: set[int] = field(default_factory=set)
    """The jobs whose last process has ended, though their outcomes may not be reported yet."""
    failed_launches: dict[int, FailedLaunch] = field(default_factory=dict)
    departed_runs: set[int] = field(default_factory=set)
    """The jobs whose `gpud run` command has exited."""
    idle_warnings: dict[int, float] = field(default_factory=dict)
    """When each idle job's owner was warned. After a restart, idle time is counted afresh."""
    cards_being_cut: set[str] = field(default_factory=set)
    failed_cuts: dict[Cut, str] = field(default_factory=dict)
    """The changes of slices that must not be tried again just yet, with their errors."""
    unwanted_slices: set[str] = field(default_factory=set)
    """The slices that are to be removed as soon as they are idle."""
    loan_reports: dict[int, LoanReport] = field(default_factory=dict)
    """How far the loan of each paused job has got. Each stays here until that job has resumed."""
    refused_pauses: dict[int, str] = field(default_factory=dict)
    """The jobs that must not be paused again just yet, and why."""
    no_room: dict[int, str] = field(default_factory=dict)
    """The lenders that cannot resume until there is room on their cards, and what is in the way."""
    disks: list[Disk] = field(default_factory=list)
    """The disks that hold the state folder and the logs of running jobs."""
    login_fence_error: str | None = None
    """Why the fence around logins does not work, if the config asks for one."""
    shutting_down: bool = False
    """Whether the machine is shutting down, so that nothing should start."""

    def shift_clock(self, step: float) -> None:
        self.idle_warnings = {job_id: at + step for job_id, at in self.idle_warnings.items()}
