"""Batch jobs, runs and reservations share one record, `Job`, and one series of ids."""

from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import filterfalse

from gpud.model.cards.process import ProcessId
from gpud.model.formats.quantities import MIB
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.loan import NO_LENDING, Lending, Loan, Method, Phase
from gpud.model.jobs.state import State
from gpud.model.options import Options
from gpud.model.reason import Reason
from gpud.model.request import Request
from gpud.model.sweep import Sweep, Task

MAX_COMMAND_BYTES = 64 * MIB
"""The limit on commands in memory: those of one user's unfinished jobs, or of one answer."""
# A word costs Python this much besides its letters, which matters only if there are very many.
_BYTES_PER_WORD, _USUAL_WORDS = 64, 64
_NO_OPTIONS = Options()
REQUEUED = "requeued"
"""The code in the ending of a job that `scontrol requeue` stops. It is stored and compared."""

JobFolders = tuple[str | None, str]
"""A job's directory and the folder of its log."""


class Kind(StrEnum):
    """A Kind says whether a job came from `gpud submit`, `gpud run` or `gpud reserve`."""

    JOB = "job"
    RUN = "run"
    RESERVATION = "reservation"


@dataclass(frozen=True, slots=True)
class User:
    """A User is the Unix account that makes a request."""

    name: str
    uid: int
    home: str = ""
    admin: bool = False


@dataclass(frozen=True, slots=True)
class Attempt:
    """An Attempt is one start of a job."""

    token: str
    """A random name, which no other attempt of any daemon has."""
    boot_id: str
    started_at: float
    grants: tuple[Grant, ...]
    port: int | None = None
    """The first of two consecutive TCP ports that are this attempt's own."""
    host_charge: float = 0.0
    """For a job with no card, what its CPUs and memory count as, in cards."""
    lending: Lending = NO_LENDING


@dataclass(frozen=True, slots=True)
class Booking:
    """A Booking is the part of a reservation that makes it begin at a set time."""

    start: float
    pool: tuple[str, ...] = ()
    """The equivalent devices from which it will get its own. They are chosen at admission."""


@dataclass(frozen=True, slots=True)
class Ending:
    """An Ending is the state that a job ends in, and the reason for it."""

    state: State
    """`pending` for a job that is stopped only to be queued again."""
    reason: Reason | None = None


@dataclass(frozen=True, slots=True)
class JobEvent:
    """A JobEvent is something that a person did to a job. Anyone may see all but its `detail`."""

    kind: str
    at: float
    by: str
    detail: str | None = None
    """The note of a cancel, or the new values of an edit. It is for the owner and admins only."""


@dataclass(frozen=True, slots=True)
class RemoteLocation:
    """A RemoteLocation says where a job is, according to the lab's database."""

    host: str | None
    """None for an offer: a --host job that no box has claimed."""
    origin: str
    """The box on which it was submitted."""
    environment: str | None = None
    """The name of an offer's stored environment, until the box that claimed it has it on disk."""
    claim: float | None = None
    """How many cards its box is about to give it."""
    cancelled_by: str | None = None
    """Who has asked its box to cancel it."""
    cancel_note: str | None = None


@dataclass(frozen=True, slots=True)
class Job:
    """A Job is a batch job, a `gpud run` or a reservation.

    The fields before `state` come from the submit, and the others record its progress.
    """

    id: int
    kind: Kind
    user: str
    uid: int
    name: str
    request: Request
    submitted_at: float
    key: str
    """Chosen by the client, so that a repeated submit finds this job instead of making another."""
    command: tuple[str, ...] = ()
    cwd: str | None = None
    log: str | None = None
    private_log: bool = False
    """True for a log in gpud's own folder; an --output file follows the umask."""
    spool: str | None = None
    """The name of the file in the spool that holds its environment."""
    parent: int | None = None
    """The id of the reservation that it runs in."""
    caller: ProcessId | None = None
    """The `gpud run` that waits for this job."""
    options: Options = _NO_OPTIONS
    sweep: Sweep | None = None
    task: Task | None = None
    booking: Booking | None = None
    follows_away: bool = False
    """Whether it comes --after a job on another box, so that only the lab can unblock it."""
    rerun_of: int | None = None
    """The id of the job that it repeats."""
    away: RemoteLocation | None = None
    """Where it is in the lab. None for a job that was read from this box's own database."""

    state: State = State.PENDING
    queued_at: float = 0.0
    """When it last joined its queue. A hold, an --after or a restart makes this later."""
    first_wait: float | None = None
    """How long it was in its queue before its first start."""
    blocked: bool = False
    """Whether a job that it comes after has yet to end."""
    held_by: str | None = None
    restarts: int = 0
    retries_used: int = 0
    requeues: int = 0
    """How often it was queued again by --requeue at its time limit, or by `scontrol requeue`."""
    not_before: float | None = None
    """When its pause ends, if it is a service or keeps being preempted."""
    setback: Reason | None = None
    """Why it was last queued again, or why its record could not be read."""
    attempt: Attempt | None = None
    ending: Ending | None = None
    """How it ended or, while it is stopping or paused, how it will."""
    finished_at: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    code_changed: bool = False
    """Whether an attempt found its code different from how it was at the submit."""
    cards_used: int | None = None
    """How many of its cards it was ever seen on, if it was watched throughout."""
    events: tuple[JobEvent, ...] = ()
    """What people have done to it since the submit. See `events.py`."""

    @property
    def grants(self) -> tuple[Grant, ...]:
        """Return the grants that it holds, or held."""
        return self.attempt.grants if self.attempt else ()

    @property
    def lending(self) -> Lending:
        return self.attempt.lending if self.attempt else NO_LENDING

    @property
    def loan(self) -> Loan | None:
        """Return the loan for which it is paused, if it is."""
        return self.lending.loan

    @property
    def grants_in_use(self) -> tuple[Grant, ...]:
        """Return its grants, less what it has lent."""
        if (loan := self.loan) is None or loan.phase is not Phase.LENT:
            return self.grants
        if loan.method is Method.MOVE:
            return ()
        return tuple(replace(grant, memory=loan.memory) for grant in self.grants)

    @property
    def charge(self) -> float:
        """Return what it counts as for fair share while it runs, in cards."""
        if self.attempt is None or self.state is State.PAUSED:
            return 0
        cards = self.attempt.host_charge + sum(grant.charge for grant in self.grants)
        return cards * self.attempt.lending.rate

    @property
    def deadline(self) -> float | None:
        """Return when its time limit ends.

        A booking ends when it was booked to, however late it got its cards. The limit of a paused
        job is given as if its borrower will take all of its time.
        """
        if self.request.time_limit is None:
            return None
        if self.booking is not None:
            return self.booking.start + self.request.time_limit
        if self.attempt is None:
            return None
        paused = self.paused_time(self.loan.until if self.loan else 0)
        return self.attempt.started_at + self.request.time_limit + paused

    @property
    def text_size(self) -> int:
        """Return roughly how many bytes of memory its command, paths and values take."""
        values = (value for _, value in self.task.values) if self.task else ()
        output = "" if self.private_log else self.log or ""
        words = (
            *self.command,
            *values,
            *self.options.variables,
            *self.options.programs,
            *(self.options.slurm.texts if self.options.slurm else ()),
            output,
            self.cwd or "",
        )
        non_ascii = 3 * sum(map(len, filterfalse(str.isascii, words)))
        extra_words = max(len(words) + 2 * len(self.options.dependencies.all) - _USUAL_WORDS, 0)
        return sum(map(len, words)) + non_ascii + _BYTES_PER_WORD * extra_words

    @property
    def folders(self) -> JobFolders:
        return self.cwd, (self.log or "").rpartition("/")[0]

    @property
    def preemptible(self) -> bool:
        return self.options.preemption is not None

    @property
    def may_run_again(self) -> bool:
        """Whether its owner has said, in any way, that it can be started a second time."""
        options = self.options
        asked_slurm = options.slurm is not None and bool(options.slurm.requeue)
        return options.retries > 0 or options.requeue or options.service or asked_slurm

    @property
    def survives_window(self) -> bool:
        """Whether it is queued again if a maintenance window, or its reboot, stops it."""
        return self.preemptible or self.may_run_again

    @property
    def being_preempted(self) -> bool:
        """Whether it is being preempted: it is stopping in order to be queued again."""
        return self.ending is not None and self.ending.state is State.PENDING

    @property
    def requeue_asked(self) -> bool:
        """Whether it is its owner or an admin who has it stopped and queued again."""
        reason = self.ending.reason if self.ending else None
        return reason is not None and reason.code == REQUEUED

    @property
    def multi_card(self) -> bool:
        """Whether it is a multi-card job, which competes with jobs that need only one card.

        Bookings, preemptible jobs and jobs inside a reservation do not count.
        """
        ordinary = self.parent is None and self.booking is None and not self.preemptible
        return ordinary and self.request.gpus > 1

    @property
    def offered(self) -> bool:
        """Whether it is a --host job that no box has claimed yet."""
        return self.away is not None and self.away.host is None

    def running_time(self, now: float) -> float:
        """Return how long its latest attempt had run by `now`, leaving out its pauses."""
        if self.attempt is None:
            return 0.0
        return now - self.attempt.started_at - self.paused_time(now)

    def paused_time(self, now: float) -> float:
        """Return for how long in all its latest attempt had been paused by `now`."""
        lending = self.lending
        return lending.paused_for + (max(now - lending.loan.since, 0) if lending.loan else 0)

    def is_beside(self, other: "Job") -> bool:
        """Return whether the other job was granted one of its devices, as its borrower is."""
        own = {grant.device.uuid for grant in self.grants}
        return other.id != self.id and any(grant.device.uuid in own for grant in other.grants)

    def belongs_to(self, user: User) -> bool:
        """Return whether the user owns it.

        Boxes need not agree on uids, so a job on another box is matched by name.
        """
        return user.uid == self.uid if self.away is None else user.name == self.user

    def is_open_to(self, user: User) -> bool:
        """Return whether the user is its owner or an admin."""
        return user.admin or self.belongs_to(user)


@dataclass(frozen=True, slots=True)
class Change:
    """A Change is one job as it was before a transaction, and as it is afterwards."""

    before: Job
    after: Job
