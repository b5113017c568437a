"""A selection says which jobs a list is to have."""

from collections.abc import Collection
from dataclasses import dataclass

from gpud.model.errors import BadInput
from gpud.model.formats.quantities import MAX_RANGES, Ranges
from gpud.model.jobs.job import Job
from gpud.model.jobs.naming import matches_name
from gpud.model.jobs.state import State


@dataclass(frozen=True, slots=True)
class Selection:
    """A Selection has the conditions that a job must meet. One that is None is always met."""

    states: Collection[State]
    user: str | None = None
    name: str | None = None
    """This may have the wildcards * and ?."""
    ids: Ranges | None = None
    since: float | None = None
    """A job that ended before this time is left out."""

    def __post_init__(self) -> None:
        if len(self.ids or ()) > MAX_RANGES:
            raise BadInput(f"`ids` takes at most {MAX_RANGES} ranges")

    def has_name(self, name: str) -> bool:
        return self.name is None or matches_name(self.name, name)

    def has_unfinished(self, job: Job) -> bool:
        return (
            job.state in self.states
            and self.user in (None, job.user)
            and (self.ids is None or any(first <= job.id <= last for first, last in self.ids))
            and self.has_name(job.name)
        )
