"""Jobs, runs and reservations: one record and one series of ids for all three."""

from dataclasses import dataclass
from enum import StrEnum

from gpud.model.grant import Grant
from gpud.model.process import ProcessId
from gpud.model.reason import Reason
from gpud.model.request import Request
from gpud.model.state import State


class Kind(StrEnum):
    JOB = "job"
    RUN = "run"
    RESERVATION = "reservation"


@dataclass(frozen=True, slots=True)
class User:
    name: str
    uid: int
    home: str = ""
    admin: bool = False


@dataclass(frozen=True, slots=True)
class Attempt:
    """One start of a job."""

    token: str
    """Random, and so unlike that of any attempt by any daemon."""
    boot_id: str
    started_at: float
    grants: tuple[Grant, ...]
    port: int | None = None
    """The first of two consecutive TCP ports that are this attempt's own."""


@dataclass(frozen=True, slots=True)
class Ending:
    state: State
    reason: Reason | None = None


@dataclass(frozen=True, slots=True)
class Job:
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
    log: str | None = None
    private_log: bool = False
    """True for a log in gpud's own folder; an --output file follows the umask."""
    spool: str | None = None
    parent: int | None = None
    caller: ProcessId | None = None
    """The `gpud run` that waits for this job."""

    state: State = State.PENDING
    attempt: Attempt | None = None
    ending: Ending | None = None
    """How it ended or, while it is stopping, how it will."""
    finished_at: float | None = None
    exit_code: int | None = None
    signal: int | None = None

    @property
    def grants(self) -> tuple[Grant, ...]:
        """What it holds, or held."""
        return self.attempt.grants if self.attempt else ()

    @property
    def charge(self) -> float:
        return sum(grant.charge for grant in self.grants)

    @property
    def deadline(self) -> float | None:
        if self.attempt is None or self.request.time_limit is None:
            return None
        return self.attempt.started_at + self.request.time_limit

    def is_open_to(self, user: User) -> bool:
        return user.admin or user.uid == self.uid


@dataclass(frozen=True, slots=True)
class Change:
    before: Job
    after: Job
