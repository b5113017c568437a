"""Questions about the past. They only read, and every call blocks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import asdict

import msgspec
from sqlalchemy import ColumnElement, Connection, func, select

from gpud.model.job import Kind
from gpud.model.request import Request
from gpud.model.span import Span, Started, Tenure
from gpud.model.state import State
from gpud.store.tables import attempts, grants, jobs, spans

_COLUMNS = {"user": "user_name", "start": "started_at", "end": "ended_at"}
_STREAMED = {"yield_per": 1000}
_SPAN = [spans.c[_COLUMNS.get(name, name)] for name in Span.__dataclass_fields__]


class Archive:
    def __init__(self, transaction: Callable[[], AbstractContextManager[Connection]]) -> None:
        self._transaction = transaction

    def spans_between(self, since: float, until: float) -> Iterator[Span]:
        with self._transaction() as db:
            yield from read_spans(db, spans.c.ended_at >= since, spans.c.started_at <= until)

    def spans_of(self, job_id: int) -> list[Span]:
        with self._transaction() as db:
            return list(read_spans(db, spans.c.job_id == job_id))

    def started_between(self, since: float, until: float) -> Iterator[Started]:
        """By their latest attempts."""
        model = select(func.min(grants.c.model)).where(grants.c.attempt_token == attempts.c.token)
        each = attempts.alias()
        earlier = select(func.coalesce(func.sum(each.c.ended_at - each.c.started_at), 0.0))
        wanted = (
            select(
                *(jobs.c[name] for name in ("id", "kind", "user_name", "name", "state", "request")),
                model.scalar_subquery(),
                jobs.c.parent_id.is_not(None),
                jobs.c.booking.is_not(None),
                jobs.c.queued_at,
                attempts.c.started_at,
                jobs.c.finished_at,
                earlier.where(each.c.job_id == jobs.c.id).scalar_subquery(),
                jobs.c.options,
            )
            .join(attempts, attempts.c.token == jobs.c.attempt_token)
            .where(attempts.c.started_at.between(since, until))
        )
        with self._transaction() as db:
            found = db.execute(wanted.order_by(jobs.c.id), execution_options=_STREAMED)
            for number, kind, user, name, state, ask, *rest, options in found:
                request = msgspec.convert(ask, Request)
                rest.append(options["preemption"] is not None)
                yield Started(number, Kind(kind), user, name, State(state), request, *rest)

    def states_of(self, first: int, last: int) -> Counter[State]:
        counted = select(jobs.c.state, func.count()).where(jobs.c.id.between(first, last))
        with self._transaction() as db:
            return Counter({State(it): n for it, n in db.execute(counted.group_by(jobs.c.state))})


def read_spans(db: Connection, *conditions: ColumnElement[bool]) -> Iterator[Span]:
    found = db.execute(select(*_SPAN).where(*conditions), execution_options=_STREAMED)
    return (Span(name, Tenure(tenure), *rest) for name, tenure, *rest in found)


def shift_spans(db: Connection, job_id: int, holder: str, step: float) -> None:
    moved = {"started_at": spans.c.started_at + step, "ended_at": spans.c.ended_at + step}
    db.execute(spans.update().filter_by(job_id=job_id, holder=holder).values(moved))


def write_spans(db: Connection, host: str, changed: Iterable[Span]) -> None:
    """A span is written again and again while it grows."""
    for span in changed:
        values = {_COLUMNS.get(name, name): value for name, value in asdict(span).items()}
        db.execute(spans.delete().where(spans.c.id == span.id))
        db.execute(spans.insert(), values | {"host": host})
