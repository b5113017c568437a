"""This module reads and writes spans."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from sqlalchemy import ColumnElement, Connection, select

from gpud.model.usage.span import HolderKind, MemoryGiven, Span
from gpud.store.rows import Values
from gpud.store.tables import grants, spans

STREAMED = {"yield_per": 1000}
# A span lasts an hour at most. A stored reading above this is a fault of the driver.
MAX_JOULES = 1e9
_COLUMNS = {"user": "user_name", "start": "started_at", "end": "ended_at"}
_SPAN = {name: spans.c[_COLUMNS.get(name, name)] for name in Span.__dataclass_fields__}
_REPLACE = spans.insert().prefix_with("OR REPLACE")


def read_spans(db: Connection, *conditions: ColumnElement[bool]) -> Iterator[Span]:
    found = db.execute(select(*_SPAN.values()).where(*conditions), execution_options=STREAMED)
    for name, tenure, *rest in found:
        span = Span(name, HolderKind(tenure), *rest)
        yield replace(span, energy=None) if (span.energy or 0) > MAX_JOULES else span


def read_memory_given(db: Connection, span: Span) -> MemoryGiven | None:
    """Return what the span's attempt had on its card, if that is on record and has a size."""
    same = grants.select().filter_by(attempt_token=span.holder, card_uuid=span.card_uuid)
    grant = db.execute(same).first()
    if grant is None or not grant.memory:
        return None
    if grant.memory < grant.device_memory:
        return MemoryGiven(grant.memory, "share")
    return MemoryGiven(grant.memory, "slice" if grant.profile else "card")


def shift_spans(db: Connection, job_id: int, holder: str, step: float, revision: int) -> None:
    """Move all the spans of an attempt in time, after a step of the clock."""
    moved: Values = {"started_at": spans.c.started_at + step, "ended_at": spans.c.ended_at + step}
    db.execute(
        spans.update()
        .filter_by(job_id=job_id, holder=holder)
        .values(moved | {"revision": revision})
    )


def write_spans(db: Connection, stamp: Values, changed: Iterable[Span]) -> None:
    """Insert or replace spans, in SQLite. A span is written again and again while it grows."""
    for span in changed:
        values = {column.name: getattr(span, name) for name, column in _SPAN.items()}
        db.execute(_REPLACE, values | stamp)
