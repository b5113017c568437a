"""A plan is data: what should change, and why the rest must wait."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpud.model.grant import Grant
from gpud.model.job import Ending, Job
from gpud.model.process import ProcessId
from gpud.model.reason import Reason
from gpud.model.snapshot import Line

_NOT_YET_PLANNED = Reason("cards_busy", "waiting for its turn")


@dataclass(frozen=True, slots=True)
class Start:
    job_id: int
    grants: tuple[Grant, ...]


@dataclass(frozen=True, slots=True)
class Stop:
    job_id: int
    ending: Ending


@dataclass(frozen=True, slots=True)
class Close:
    """Give back the cards of a stopping reservation that has nothing left inside it."""

    job_id: int


@dataclass(frozen=True, slots=True)
class Evict:
    """Stop a process that its owner left on a reservation's card."""

    process: ProcessId


Action = Start | Stop | Close | Evict


@dataclass(frozen=True, slots=True)
class Plan:
    actions: tuple[Action, ...] = ()
    waits: Mapping[Line, Reason] = field(default_factory=dict)
    passed_over: Mapping[int, Reason] = field(default_factory=dict)
    """Jobs that wait for a reason of their own, which holds up no other."""
    next_deadline: float | None = None
    """When to plan again even if nothing happens."""

    def reason(self, job: Job) -> Reason:
        return self.passed_over.get(job.id) or self.waits.get(Line.of(job), _NOT_YET_PLANNED)
