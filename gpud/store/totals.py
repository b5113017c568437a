"""This module adds up the spans and jobs of a period, in SQLite or PostgreSQL."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Double,
    bindparam,
    case,
    func,
    select,
    union_all,
)

from gpud.model.formats.quantities import END_OF_TIME
from gpud.model.jobs.job import Kind
from gpud.model.jobs.state import State
from gpud.model.usage.span import HolderKind
from gpud.model.usage.totals import JobPeaks, JobSum, Numbers, Period, SpanSum, Totals
from gpud.store.spans import MAX_JOULES, read_spans
from gpud.store.tables import attempts, grants, hosts, jobs, spans

_Holder = tuple[str, str | None, str]
"""A user, a model and a box."""
_Outcome = tuple[int, float | None]
"""Whether a job failed, and how long it waited."""


def _in(period: Iterable[object], time: Column[float]) -> ColumnElement[bool]:
    start, end = period
    return (time >= start) & (time < end)


# A report asks these of every period, and to build a statement takes longer than to run it.
_GIVEN = bindparam("start", type_=Double), bindparam("end", type_=Double)
_ENDS = spans.c.ended_at, jobs.c.finished_at
_FIRST_ENDS = union_all(*(select(func.min(end)).where(_in(_GIVEN, end)) for end in _ENDS))
_HOST = select(hosts.c.name).scalar_subquery()
_OWN_FINGERPRINT = union_all(
    *(
        select(func.count(), func.sum(end - _GIVEN[0]), _HOST).where(_in(_GIVEN, end))
        for end in _ENDS
    )
)
_LAB_FINGERPRINT = union_all(
    *(
        select(func.count(), func.sum(end.table.c.revision), func.max(end)).where(_in(_GIVEN, end))
        for end in _ENDS
    )
)

_LENGTH = spans.c.ended_at - spans.c.started_at
_IDLE = case((spans.c.idle < _LENGTH, spans.c.idle), else_=_LENGTH)
_HELD = func.sum(_LENGTH * spans.c.fraction)
_HOLDER = spans.c.tenure, spans.c.user_name, spans.c.model, spans.c.host
_SPAN_SUMS = select(
    *_HOLDER,
    _HELD,
    *(func.sum(time * spans.c.fraction) for time in (_IDLE, spans.c.rated, spans.c.busy)),
    func.sum(case((spans.c.energy <= MAX_JOULES, spans.c.energy), else_=0.0)),
).group_by(*_HOLDER)
_PEAK = func.coalesce(func.max(spans.c.peak_memory), 0).label("peak")
_PEAKS = (
    select(spans.c.job_id, _PEAK, _HELD)
    .where(spans.c.tenure == HolderKind.GRANTED, spans.c.job_id.is_not(None))
    .group_by(spans.c.job_id)
    .order_by(_PEAK)
)

_MODEL = select(func.min(grants.c.model)).where(grants.c.attempt_token == jobs.c.attempt_token)
# For a join, PostgreSQL would read all the attempts once for each period.
_STARTED_AT = select(attempts.c.started_at).where(attempts.c.token == jobs.c.attempt_token)
# A reservation never fails, as it is meant to run out of time.
_FAILED = jobs.c.state.in_([it for it in State if it.bad]) & (jobs.c.kind != Kind.RESERVATION)
_WAITED = jobs.c.booking.is_(None) & jobs.c.parent_id.is_(None)
_STARTED_JOBS = select(
    jobs.c.user_name,
    _MODEL.scalar_subquery(),
    jobs.c.host,
    _STARTED_AT.scalar_subquery(),
    case((_FAILED, 1), else_=0),
    case((_WAITED, func.coalesce(jobs.c.first_wait, 0.0))),
).where(jobs.c.attempt_token.is_not(None), jobs.c.state.in_(list(State)))


def first_end(db: Connection, since: float) -> float | None:
    """Return the first moment from `since` on at which a span or a job ended."""
    found = db.scalars(_FIRST_ENDS, Period(since, END_OF_TIME)._asdict())
    return min((end for end in found if end is not None), default=None)


def fingerprint(db: Connection, period: Period) -> str:
    """Return a line of text that changes whenever the totals of the period do.

    In a box's own database, a span's end moves each time that it is written, and a finished job
    is never written again, except for the box's name. So the index of their ends is enough, and
    is seven times as quick to read as the rows. A lab's has many writers, but each write gives
    its rows a higher revision. The latest end tells it from another database with those revisions.
    """
    wanted = _OWN_FINGERPRINT if db.dialect.name == "sqlite" else _LAB_FINGERPRINT
    return " ".join(sorted(map(repr, db.execute(wanted, period._asdict()))))


def add_up(db: Connection, period: Period, without_spans: Sequence[str] = ()) -> Totals:
    """Return the totals of all that ended in the period, but for the spans with those ids."""
    ended = _in(period, spans.c.ended_at) & spans.c.id.not_in(without_spans)
    began = _in(period, spans.c.started_at)
    sums = db.execute(_SPAN_SUMS.where(ended, began))
    span_sums = [SpanSum(HolderKind(tenure), *rest) for tenure, *rest in sums]
    peaks = JobPeaks.of(db.execute(_PEAKS.where(ended, began)).all())
    other_spans = list(read_spans(db, ended, ~began))
    job_sums, other_jobs = _add_up_jobs(db, _in(period, jobs.c.finished_at), period)
    return Totals(span_sums, job_sums, peaks, other_spans, other_jobs)


def unfinished(db: Connection) -> Totals:
    """Return the jobs that have started and not finished, which belong to no period."""
    _, each = _add_up_jobs(db, jobs.c.finished_at.is_(None), Period(0, 0))
    return Totals(other_jobs=each)


def _add_up_jobs(
    db: Connection, condition: ColumnElement[bool], period: Period
) -> tuple[list[JobSum], list[tuple[float, JobSum]]]:
    """Return the sums of the jobs that started in the period, and each of the others."""
    groups: defaultdict[_Holder, list[_Outcome]] = defaultdict(list)
    others, (start, end) = [], period
    found = db.execute(_STARTED_JOBS.where(condition)).all()
    for user, model, host, started_at, failed, wait in found:
        if started_at is None:
            continue  # A damaged row is left out of a report.
        if start <= started_at < end:
            groups[user, model, host].append((failed, wait))
        else:
            others.append((started_at, _sum_of((user, model, host), [(failed, wait)])))
    return [_sum_of(*group) for group in groups.items()], others


def _sum_of(holder: _Holder, outcomes: Sequence[_Outcome]) -> JobSum:
    waits = Numbers(sorted(wait for _, wait in outcomes if wait is not None))
    return JobSum(*holder, len(outcomes), sum(failed for failed, _ in outcomes), waits)
