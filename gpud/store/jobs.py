"""This module reads whole jobs, from SQLite or PostgreSQL."""

import logging
from collections import defaultdict, namedtuple
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select

from gpud.model.formats.quantities import KIB, MIB
from gpud.model.jobs.job import Job
from gpud.store import rows
from gpud.store.tables import attempts, grants, jobs

log = logging.getLogger(__name__)

T = TypeVar("T")

BATCH = 500
_WITH_ATTEMPT = select(*rows.JOB_COLUMNS, *rows.ATTEMPT_COLUMNS).outerjoin(
    attempts, attempts.c.token == jobs.c.attempt_token
)
# Most commands run these, and SQLAlchemy takes longer to build a statement than to run it.
_AMONG = jobs.c.id.in_(bindparam("ids", expanding=True))
_BY_IDS = _WITH_ATTEMPT.where(_AMONG)
_LONGEST_COMMAND = select(func.max(func.length(jobs.c.command))).where(_AMONG)
_OF_ATTEMPTS = grants.c.attempt_token.in_(bindparam("tokens", expanding=True))
_GRANTS = grants.select().where(_OF_ATTEMPTS).order_by(grants.c.card_index)
# A Row takes ten times as long to give a field by its name.
_PlainRow = namedtuple("_Plain", _WITH_ATTEMPT.selected_columns.keys())  # type: ignore[misc]


def read_jobs(db: Connection, *conditions: ColumnElement[bool]) -> list[Job]:
    """Return the jobs that meet the conditions, in the order of their ids."""
    found = db.execute(_WITH_ATTEMPT.where(*conditions).order_by(jobs.c.id))
    return [job for batch in found.partitions(BATCH) for job in _jobs_of(db, batch)]


def recently_finished(db: Connection, limit: int, *conditions: ColumnElement[bool]) -> list[Job]:
    """Return the jobs that finished last, from which run times are estimated.

    Those with long commands are left out, so that they cannot fill the daemon's memory.
    """
    finished = select(jobs.c.id).where(jobs.c.finished_at.is_not(None), *conditions)
    newest = finished.order_by(jobs.c.finished_at.desc()).limit(limit)
    return read_jobs(db, jobs.c.id.in_(newest), func.length(jobs.c.command) <= 4 * KIB)


def each_job(db: Connection, ids: Sequence[int]) -> Iterator[Job]:
    """Yield the jobs in the order of `ids`, a few megabytes at a time, so the caller can stop."""
    for batch in batches(ids):
        longest = db.scalar(_LONGEST_COMMAND, {"ids": batch}) or 1
        for some in batches(batch, max(MIB // longest, 1)):
            found = {job.id: job for job in _jobs_of(db, db.execute(_BY_IDS, {"ids": some}).all())}
            yield from (found[job_id] for job_id in some if job_id in found)


def _jobs_of(db: Connection, batch: Sequence[Sequence[Any]]) -> list[Job]:
    found: list[Any] = list(map(_PlainRow._make, batch))
    held: defaultdict[str, list[Row[Any]]] = defaultdict(list)
    if tokens := [row.attempt_token for row in found if row.attempt_token]:
        for grant in db.execute(_GRANTS, {"tokens": tokens}):
            held[grant.attempt_token].append(grant)
    shared, read = db.dialect.name != "sqlite", []
    for row in found:
        own = held.get(row.attempt_token, ())
        try:
            read.append(rows.job_from(row, own, shared=shared))
        except (ValueError, TypeError, RecursionError) as error:
            # One bad row must not stop a daemon, and others write to a lab's database.
            if salvaged := None if shared else rows.salvage(row, own, error):
                read.append(salvaged)
            else:
                log.warning("job %d in the database cannot be read, and is left out", row.id)
    return read


def batches(items: Sequence[T], size: int = BATCH) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
