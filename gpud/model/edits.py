"""A client sends these records to change or signal jobs that it has already submitted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from gpud.model.errors import BadInput
from gpud.model.formats.quantities import MAX_IDS, Ranges
from gpud.model.formats.text import printable
from gpud.model.jobs.job import Job, User
from gpud.model.jobs.naming import MAX_NAME, check_name
from gpud.model.options import CATCHABLE, Options
from gpud.model.request import RequestChanges, changed
from gpud.model.submission import check_ids, check_key, check_together

_SIGNALS = (*CATCHABLE, "KILL")


@dataclass(frozen=True, slots=True)
class Edit:
    """An Edit gives jobs new values. A field that is None stays as it is."""

    ids: tuple[int, ...]
    request: RequestChanges = field(default_factory=lambda: RequestChanges())
    name: str | None = None
    priority: int | None = None
    after: Ranges | None = None
    after_any: Ranges | None = None
    start: float | None = None
    """The earliest time at which they may start, or 0 for at once."""
    at_once: int | None = None
    """How many jobs of their sweeps may run at a time, or 0 for any number."""
    may_end: bool = False
    """Whether a reservation may get a time that has already passed, which ends it."""
    rest_of_sweeps: tuple[int, ...] = ()
    """Jobs that were not named, and that change only their `at_once`. The daemon fills it in."""
    pausable: bool | None = None

    def __post_init__(self) -> None:
        check_ids(self.ids or self.rest_of_sweeps)
        check_name(self.name)
        self._options(Options())
        if self.at_once is not None and not 0 <= self.at_once <= MAX_IDS:
            raise BadInput(f"--at-once must be from 1 to {MAX_IDS:,}")
        if self.at_once is None and not self.changes_each_job:
            raise BadInput("say what to change, as in `gpud edit 12 --time 3d`")

    @property
    def changes_each_job(self) -> bool:
        """Whether it changes more than `at_once`, which belongs to a whole sweep."""
        own = (self.name, self.priority, self.after, self.after_any, self.start, self.pausable)
        return bool(self.request) or any(value is not None for value in own)

    @property
    def changes_dependencies(self) -> bool:
        return self.after is not None or self.after_any is not None

    def for_part(self, ids: Iterable[int]) -> "Edit":
        """Return the edit for these jobs, which are all in one place."""
        wanted = set(ids)
        named = wanted.intersection(self.ids) if self.changes_each_job else set()
        return replace(self, ids=tuple(sorted(named)), rest_of_sweeps=tuple(sorted(wanted - named)))

    def applied_to(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Yield the jobs with the new values. Admission has yet to check them."""
        # The thousands of jobs of a sweep share one request and one set of options.
        new_request = cache(lambda old: changed(old, self.request))
        new_options = cache(self._options)
        for job in jobs:
            request, options = new_request(job.request), new_options(job.options)
            check_together(request, options, job.parent)
            name = job.task.fill(self.name) if job.task and self.name else self.name
            name = job.name if name is None else printable(name[:MAX_NAME])
            yield replace(job, name=name, request=request, options=options)

    def with_at_once(self, job: Job) -> Job:
        if self.at_once is None or job.sweep is None:
            return job
        return replace(job, sweep=replace(job.sweep, at_once=self.at_once or None))

    def _options(self, old: Options) -> Options:
        if (self.priority, self.start, self.pausable, self.after, self.after_any) == (None,) * 5:
            return old
        return replace(
            old,
            priority=old.priority if self.priority is None else self.priority,
            after=old.after if self.after is None else self.after,
            after_any=old.after_any if self.after_any is None else self.after_any,
            start=old.start if self.start is None else self.start or None,
            pausable=old.pausable if self.pausable is None else self.pausable,
        )


@dataclass(frozen=True, slots=True)
class Signal:
    """A Signal is sent to the trainings of running jobs."""

    key: str
    """A random name for this request, so that a retry does not send a second signal."""
    ids: tuple[int, ...]
    signal: str

    def __post_init__(self) -> None:
        check_key(self.key)
        check_ids(self.ids)
        if self.signal not in _SIGNALS:
            given = printable(self.signal[:20])
            raise BadInput(f"gpud cannot send {given!r}: use one of {', '.join(_SIGNALS)}")


@dataclass(frozen=True, slots=True)
class BoxRequest:
    """One box sends this to another, for a user who named jobs that are on the other box."""

    user: str
    admin: bool
    edit: Edit | None = None
    signal: Signal | None = None
    cancel_if_waiting: tuple[int, ...] = ()
    check_only: bool = False
    """Whether the box is only to say if it would refuse."""
    note: str | None = None
    """Why the jobs are cancelled."""

    @classmethod
    def of(cls, user: User, **what: Any) -> "BoxRequest":
        return cls(user.name, user.admin, **what)
