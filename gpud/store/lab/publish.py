"""This module copies what is new in a box's database to the lab's. Doing it twice is harmless."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, bindparam, or_, select
from sqlalchemy.dialects.postgresql import insert

from gpud.model.errors import StorageError
from gpud.model.jobs.state import State
from gpud.model.planning.lab import Member
from gpud.model.reason import Reason
from gpud.model.sweep import FAIL_FAST, Sweep
from gpud.store import counting
from gpud.store.histories import delete_with_histories
from gpud.store.jobs import BATCH, batches
from gpud.store.lab import offers, revisions
from gpud.store.lab.identity import BOX_FORGOTTEN, member_row_of
from gpud.store.migrate import schemas
from gpud.store.rows import Values, lost_row
from gpud.store.store import Store, count_failures
from gpud.store.tables import accounts, attempts, grants, histories, jobs, members, spans, usage

_LEFT_TO_THE_LAB = ("claim", "cancelled_by", "cancel_note")


def _is_new(table: Table) -> ColumnElement[bool]:
    return (table.c.revision > bindparam("since")) & (table.c.revision <= bindparam("through"))


_NEW_JOB_IDS = select(jobs.c.id).where(_is_new(jobs)).correlate(None)
_NEW = {table: table.select().where(_is_new(table)) for table in (jobs, usage, accounts, spans)} | {
    attempts: attempts.select().select_from(attempts.join(jobs)).where(_is_new(jobs)),
    grants: grants.select().select_from(grants.join(attempts).join(jobs)).where(_is_new(jobs)),
    # A history goes with its job too, as the job may be in a later portion than the history.
    histories: select(histories, jobs.c.submit_key, _is_new(histories).label("is_new"))
    .join_from(histories, jobs, jobs.c.id == histories.c.job_id)
    .where(_is_new(histories) | histories.c.job_id.in_(_NEW_JOB_IDS)),
}


class _Portion(NamedTuple):
    """A _Portion is the rows that one transaction publishes, up to the revision `through`."""

    through: int
    last: bool
    rows: dict[Table, list[Values]]


def publish(db: Connection, me: Member, store: Store, claiming: Collection[int]) -> int:
    """Copy one portion of the new rows, and return the revision of `store` that it reaches.

    Once all is copied, this box's claims have been met or never will be, so they are given up:
    all but those of the jobs that it is `claiming` at this moment.
    """
    revision = revisions.begin_writing(db)
    own = member_row_of(me)
    if (published := db.scalar(select(members.c.published).where(own))) is None:
        raise StorageError(BOX_FORGOTTEN)
    with store.transaction() as local:
        through, last, rows = _read(local, published)
    arrived = _copy_jobs(db, me, rows, revision)
    lacking = [row for row in rows[histories] if row["is_new"] or row["job_id"] in arrived]
    _copy_histories(db, me, lacking, revision)
    for table in (usage, accounts, spans):
        upsert(db, table, rows[table], revision)
    db.execute(members.update().where(own).values(published=through, known_schema=schemas()[-1]))
    if last:
        offers.release(db, me, claiming, revision)
    offers.drop_unused_environments(db)
    return through


def mark_unknown_jobs_lost(db: Connection, me: Member, store: Store, now: float) -> None:
    """Mark this box's unfinished jobs as lost if its own, restored database lacks them."""
    own = jobs.c.host == me.name, jobs.c.finished_at.is_(None), jobs.c.environment.is_(None)
    unknown = set(db.scalars(select(jobs.c.id).where(*own)))
    with store.transaction() as local:
        for ids in batches(list(unknown)):
            unknown.difference_update(local.scalars(select(jobs.c.id).where(jobs.c.id.in_(ids))))
    text = "its box's database was restored from a backup made before the job was submitted"
    lost = lost_row(Reason("records_restored", text), now)
    for ids in batches(list(unknown)):
        ended = jobs.update().where(jobs.c.id.in_(ids), *own)
        db.execute(ended.values(lost | {"revision": revisions.begin_writing(db)}))


def prune(db: Connection, me: Member, before: float) -> int:
    """Delete one batch of this box's jobs that ended before a time, and return how many."""
    own = or_(jobs.c.host == me.name, jobs.c.host.is_(None) & (jobs.c.origin == me.name))
    old = select(jobs.c.id).where(own, jobs.c.finished_at < before).limit(BATCH)
    revisions.current(db)
    return delete_with_histories(db, db.scalars(old).all())


def upsert(db: Connection, table: Table, rows: Sequence[Values], revision: int) -> None:
    for batch in batches(rows):
        new = insert(table)
        changes = {name: new.excluded[name] for name in (*batch[0], "revision")}
        statement = new.on_conflict_do_update(index_elements=table.primary_key, set_=changes)
        db.execute(statement, [row | {"revision": revision} for row in batch])


def _read(local: Connection, published: int) -> _Portion:
    newest = through = counting.read(local, counting.REVISION)
    # A database that is behind its own published copy was restored from a backup.
    since = published if published <= newest else 0
    for column in (jobs.c.revision, spans.c.revision, usage.c.revision):
        beyond = (
            select(column).where(column > since).order_by(column).offset(revisions.PORTION).limit(1)
        )
        through = min(through, local.scalar(beyond) or newest)

    bounds = {"since": since, "through": through}
    rows = {
        table: [row._asdict() for row in local.execute(new, bounds)] for table, new in _NEW.items()
    }
    return _Portion(through, through == newest, rows)


def _copy_jobs(
    db: Connection, me: Member, rows: dict[Table, list[Values]], revision: int
) -> set[int]:
    """Copy the jobs, and return the ids of those that the lab did not have as this box's before."""
    new = {row["id"]: row for row in rows[jobs]}
    arrived = set(new)
    failures: Counter[Sweep] = Counter()
    # A row under a name that is no member's is this box's own, from before it was forgotten.
    another_has_it = jobs.c.host.in_(select(members.c.name).where(members.c.name != me.name))
    for ids in batches(list(new)):
        there = select(jobs.c.id, another_has_it, jobs.c.submit_key, jobs.c.state, jobs.c.host)
        for job_id, taken, key, state, host in db.execute(there.where(jobs.c.id.in_(ids))).all():
            row = new[job_id]
            if host == me.name:
                arrived.remove(job_id)
            if taken or key != row["submit_key"]:
                # A database that was restored has given this id out again.
                del new[job_id]
            elif row["sent"] and row["sweep"]:
                newly_failed = State(row["state"]).failure and state != row["state"]
                if newly_failed:
                    failures[msgspec.convert(row["sweep"], Sweep)] += 1
    kept = [{k: v for k, v in row.items() if k not in _LEFT_TO_THE_LAB} for row in new.values()]
    upsert(db, jobs, kept, revision)
    for ids in batches(list(new)):
        db.execute(attempts.delete().where(attempts.c.job_id.in_(ids)))
    new_attempts = {row["token"]: row for row in rows[attempts] if row["job_id"] in new}
    held = [row for row in rows[grants] if row["attempt_token"] in new_attempts]
    for table, values in ((attempts, list(new_attempts.values())), (grants, held)):
        for batch in batches(values):
            db.execute(table.insert(), list(batch))
    for sweep, count in failures.items():
        _fail_fast(db, sweep, count, revision)
    return arrived


def _copy_histories(db: Connection, me: Member, rows: Sequence[Values], revision: int) -> None:
    """Copy the histories of those jobs that the lab has as this box's own."""
    for batch in batches(rows):
        own = jobs.c.id.in_([row["job_id"] for row in batch]), jobs.c.host == me.name
        there = set(map(tuple, db.execute(select(jobs.c.id, jobs.c.submit_key).where(*own))))
        kept = [
            {"job_id": row["job_id"], "record": row["record"]}
            for row in batch
            if (row["job_id"], row["submit_key"]) in there
        ]
        upsert(db, histories, kept, revision)


def _fail_fast(db: Connection, sweep: Sweep, new_failures: int, revision: int) -> None:
    """Hold a sweep's remaining offers each time that `fail_fast` more of its jobs have failed."""
    if sweep.fail_fast is not None and count_failures(db, sweep) % sweep.fail_fast < new_failures:
        rest = jobs.update().filter_by(host=None, state=State.PENDING)
        held = {"state": State.HELD, "held_by": FAIL_FAST, "revision": revision}
        db.execute(rest.where(jobs.c.id.between(sweep.first, sweep.last)).values(held))
