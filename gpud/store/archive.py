"""This module reads past jobs and spans, from SQLite or PostgreSQL."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path

from sqlalchemy import (
    ColumnElement,
    Connection,
    Text,
    bindparam,
    case,
    cast,
    false,
    func,
    or_,
    select,
)

from gpud.model.errors import OverLimit
from gpud.model.formats.quantities import Ranges, format_size
from gpud.model.jobs.job import MAX_COMMAND_BYTES, Job, Kind
from gpud.model.jobs.loan import Lending
from gpud.model.jobs.reruns import Repeat
from gpud.model.jobs.selection import Selection
from gpud.model.jobs.state import State
from gpud.model.options import Dependencies, Options
from gpud.model.planning.lab import Predecessors
from gpud.model.request import Request
from gpud.model.usage.history import UsageHistory
from gpud.model.usage.span import MemoryGiven, Span, StartedJob
from gpud.model.usage.totals import Period, Totals
from gpud.store import kept_totals
from gpud.store.histories import read_histories
from gpud.store.jobs import batches, each_job
from gpud.store.rows import LENDING, parse
from gpud.store.spans import STREAMED, read_memory_given, read_spans
from gpud.store.tables import attempts, jobs, spans

_RERUNS = [
    select(jobs.c.id, jobs.c.rerun_of, jobs.c.state).where(
        jobs.c.rerun_of.is_not(None),
        jobs.c.state.in_(list(State)),
        column.in_(bindparam("ids", expanding=True)),
    )
    for column in (jobs.c.id, jobs.c.rerun_of)
]


class Archive:
    """An Archive answers questions about the past. It only reads, and every call blocks."""

    def __init__(self, transaction: Callable[[], AbstractContextManager[Connection]]) -> None:
        self._transaction = transaction

    def get(self, ids: Sequence[int]) -> list[Job]:
        """Return those of the jobs that are on record, in the order of `ids`."""
        with self._transaction() as db:
            return _as_many_as_fit(each_job(db, list(dict.fromkeys(ids))), named=True)

    def finished(self, wanted: Selection, limit: int) -> list[Job]:
        """Return the newest `limit` finished jobs, or fewer if their commands are long."""
        states = [state for state in wanted.states if state.final]
        newest = select(jobs.c.id, jobs.c.name).where(jobs.c.state.in_(states))
        if wanted.user is not None:
            newest = newest.where(jobs.c.user_name == wanted.user)
        if wanted.since is not None:
            newest = newest.where(jobs.c.finished_at >= wanted.since)
        if wanted.ids is not None:
            newest = newest.where(_among(wanted.ids))
        elif wanted.since is not None:
            # Without this, SQLite reads every job in the order of the ids.
            recent = select(jobs.c.id).where(jobs.c.finished_at >= wanted.since)
            newest = newest.where(jobs.c.id.in_(recent.correlate(None)))
        # LIKE only narrows the search, because the two engines differ in whether case matters.
        if wanted.name and wanted.name.isprintable():
            literal = max(re.split("[*?]", wanted.name), key=len)
            newest = newest.where(jobs.c.name.contains(literal[:100], autoescape=True))
        newest = newest.order_by(jobs.c.id.desc()).limit(None if wanted.name else limit)
        with self._transaction() as db:
            with db.execute(newest, execution_options=STREAMED) as rows:
                ids = list(islice((row.id for row in rows if wanted.has_name(row.name)), limit))
            return _as_many_as_fit(each_job(db, ids), named=wanted.ids is not None)[::-1]

    def latest_of(self, user: str) -> int | None:
        """Return the id of the user's newest job or reservation. A `gpud run` does not count."""
        own = jobs.c.user_name == user, jobs.c.kind != Kind.RUN
        with self._transaction() as db:
            newest: int | None = db.scalar(select(func.max(jobs.c.id)).where(*own))
        return newest

    def private_logs(self, before: float) -> tuple[dict[int, set[str]], dict[int, list[int]]]:
        """Return, by uid, where old logs may be, and the jobs that have not ended before then.

        A place is a folder. For a --host job it is the log, as the folder may be another box's.
        """
        columns = jobs.c.id, jobs.c.uid, jobs.c.log, jobs.c.sent, jobs.c.finished_at
        private = select(*columns).where(jobs.c.private_log, jobs.c.log.is_not(None))
        places: dict[int, set[str]] = defaultdict(set)
        recent: dict[int, list[int]] = defaultdict(list)
        with self._transaction() as db, db.execute(private, execution_options=STREAMED) as rows:
            for job_id, uid, log, sent, finished_at in rows:
                path = log.decode("utf-8", "surrogateescape")
                if is_recent := finished_at is None or finished_at >= before:
                    recent[uid].append(job_id)
                if not (sent and is_recent):
                    places[uid].add(path if sent else posixpath.dirname(path))
        return places, recent

    def reruns(self, ids: Sequence[int]) -> list[Repeat]:
        """Return the jobs that repeat any of these, and those of these that repeat another."""
        with self._transaction() as db:
            return [
                Repeat(job_id, original, State(state))
                for batch in batches(ids)
                for wanted in _RERUNS
                for job_id, original, state in db.execute(wanted, {"ids": batch})
            ]

    def predecessors(self, after: Dependencies) -> Predecessors:
        """Return how far the jobs of an --after and an --after-any have got."""
        with self._transaction() as db:
            must_succeed, must_end = (_count_states(db, ranges) for ranges in after)
        unmet = {state for state in must_succeed if state is not State.SUCCEEDED}
        ended_badly = [(must_succeed[state][1], state) for state in unmet if state.final]
        met = not unmet and all(state.final for state in must_end)
        found = sum(number for number, _ in (*must_succeed.values(), *must_end.values()))
        complete = found == sum(last - first + 1 for first, last in after.all)
        return Predecessors(met, min(ended_badly, default=None), complete)

    def spans_between(self, since: float, until: float) -> Iterator[Span]:
        with self._transaction() as db:
            yield from read_spans(db, spans.c.ended_at >= since, spans.c.started_at <= until)

    def spans_of(self, job_id: int) -> list[Span]:
        with self._transaction() as db:
            return list(read_spans(db, spans.c.job_id == job_id))

    def memory_given(self, span: Span) -> MemoryGiven | None:
        with self._transaction() as db:
            return read_memory_given(db, span)

    def history_of(self, job_id: int) -> UsageHistory | None:
        with self._transaction() as db:
            return read_histories(db, jobs.c.id == job_id).get(job_id)

    def totals_between(
        self, folder: Path, since: float, until: float, without_spans: Sequence[str] = ()
    ) -> Iterator[Totals]:
        """Yield what a report needs. The totals of whole periods are kept in the folder."""
        with self._transaction() as db:
            yield from kept_totals.totals_between(db, folder, since, until, without_spans)

    def whole_periods(self, since: float, until: float) -> list[Period]:
        with self._transaction() as db:
            return kept_totals.whole_periods(db, since, until)

    def keep_totals(self, folder: Path, period: Period) -> None:
        with self._transaction() as db:
            kept_totals.kept(db, folder, period)

    def states_of(self, first: int, last: int) -> Counter[State]:
        """Return how many of the jobs with ids from `first` to `last` are in each state."""
        known = jobs.c.id.between(first, last), jobs.c.state.in_(list(State))
        counted = select(jobs.c.state, func.count()).where(*known)
        with self._transaction() as db:
            found = db.execute(counted.group_by(jobs.c.state))
            return Counter({State(state): number for state, number in found})

    def running_between(self, since: float, until: float) -> Iterator[StartedJob]:
        """Yield the jobs whose latest attempt ran during any part of that time."""
        each = attempts.alias()

        def if_restarted(value: ColumnElement[float], otherwise: object) -> ColumnElement[float]:
            over_attempts = select(value).where(each.c.job_id == jobs.c.id).scalar_subquery()
            return func.coalesce(case((jobs.c.restarts > 0, over_attempts)), otherwise)

        ran = each.c.ended_at - each.c.started_at - func.coalesce(each.c.paused_for, 0.0)
        lasted = select(jobs.c.id).where(
            jobs.c.finished_at.is_(None) | (jobs.c.finished_at > since)
        )
        wanted = (
            select(
                *(jobs.c[name] for name in ("id", "user_name", "name")),
                cast(jobs.c.request, Text),
                jobs.c.parent_id.is_not(None),
                jobs.c.booking.is_not(None),
                func.coalesce(jobs.c.first_wait, 0.0),
                if_restarted(func.min(each.c.started_at), attempts.c.started_at),
                attempts.c.started_at,
                jobs.c.finished_at,
                if_restarted(func.sum(ran), 0.0),
                jobs.c.restarts,
                cast(jobs.c.options, Text),
                LENDING,
            )
            .join(attempts, attempts.c.token == jobs.c.attempt_token)
            .where(jobs.c.id.in_(lasted.correlate(None)), attempts.c.started_at <= until)
        )
        with self._transaction() as db:
            found = db.execute(wanted.order_by(jobs.c.id), execution_options=STREAMED)
            for number, user, name, request_json, *rest, options_json, lending in found:
                try:
                    request, options = parse(request_json, Request), parse(options_json, Options)
                    rest += [options.preemption is not None, options.pausable]
                    rest.append(parse(lending or "{}", Lending))
                    yield StartedJob(number, user, name, request, *rest)
                except (ValueError, TypeError):
                    continue  # A damaged row is left out of a trace.


def _as_many_as_fit(each: Iterator[Job], *, named: bool) -> list[Job]:
    """Return the first jobs whose commands fit in memory.

    A job that was `named` would seem not to exist if it were left out, so that is an error.
    """
    found: list[Job] = []
    size = 0
    for job in each:
        size += job.text_size
        if size <= MAX_COMMAND_BYTES:
            found.append(job)
        elif named:
            raise OverLimit(
                f"the commands of those jobs take more than {format_size(MAX_COMMAND_BYTES)}, "
                "which is the limit: name fewer jobs at a time"
            )
        else:
            break
    return found


def _among(ranges: Ranges) -> ColumnElement[bool]:
    return or_(false(), *(jobs.c.id.between(first, last) for first, last in ranges))


def _count_states(db: Connection, ranges: Ranges) -> dict[State, tuple[int, int]]:
    """Return, for each state of the jobs in the ranges, how many have it and the first of them."""
    counted = select(jobs.c.state, func.count(), func.min(jobs.c.id)).where(_among(ranges))
    return {State(state): (n, first) for state, n, first in db.execute(counted.group_by("state"))}
