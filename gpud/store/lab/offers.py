"""An offer is a job that waits in the lab's database until a box claims it."""

import contextlib
import json
import os
import secrets
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, replace

import msgspec
from sqlalchemy import Connection, bindparam, case, exists, func, select

from gpud.model.errors import Refused, StorageError
from gpud.model.formats.text import from_wire, to_text
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Job, JobEvent, RemoteLocation
from gpud.model.jobs.state import State
from gpud.model.planning.lab import Member
from gpud.model.submission import Context, check_stored
from gpud.store import counting, rows
from gpud.store.jobs import batches, read_jobs
from gpud.store.lab import revisions
from gpud.store.lab.identity import member_row_of
from gpud.store.tables import environments, jobs

Amendment = Callable[[Connection, Sequence[int]], None]

_AMEND = jobs.update().where(jobs.c.id == bindparam("job"))
_DROP_UNUSED = environments.delete().where(
    ~exists().where(jobs.c.environment == environments.c.name)
)


class ClaimLost(Exception):
    """Something has changed since the plan was made, so nothing was claimed."""

    def __init__(self, ids: Collection[int] = ()) -> None:
        self.ids = ids
        """The jobs that could not be claimed. It is empty if the whole plan is out of date."""


def take_ids(db: Connection, count: int) -> int:
    """Take `count` consecutive job ids, and return the first."""
    revisions.current(db)
    return counting.add(db, counting.JOB_ID, count) - count + 1


def by_key(db: Connection, me: Member, user: str, key: str) -> list[Job]:
    same = jobs.c.user_name == user, jobs.c.submit_key == key, jobs.c.origin == me.name
    return read_jobs(db, *same)


def offer(db: Connection, me: Member, numbered: Sequence[Job], context: Context) -> list[Job]:
    """Store jobs as offers and return them, or the first job of an earlier try of this submit."""
    # The rows go in before the lab's lock is taken, so that a large sweep keeps nobody waiting.
    db.execute(select(func.pg_advisory_xact_lock(func.hashtext(numbered[0].key))))
    stamp = {"revision": 0, "host": None, "origin": me.name}
    if earlier := by_key(db, me, numbered[0].user, numbered[0].key):
        return earlier
    name = None if numbered[0].state.final else secrets.token_hex(12)
    if name is not None:
        path = from_wire(context.env.get("PATH", os.defpath))
        values = {"name": name, "search_path": path, "context": json.dumps(asdict(context))}
        check_stored(_stored_by(db, numbered[0].user) + len(values["context"]))
        db.execute(environments.insert(), values)
    for batch in batches(numbered):
        db.execute(
            jobs.insert(), [rows.job_row(job) | stamp | {"environment": name} for job in batch]
        )
    new = jobs.update().where(jobs.c.id.between(numbered[0].id, numbered[-1].id))
    db.execute(new.values(revision=revisions.begin_writing(db)))
    away = RemoteLocation(None, me.name, name)
    return [replace(job, away=away) for job in numbered]


def search_paths(db: Connection, names: Sequence[str]) -> dict[str, str]:
    """Return the PATH of each of these stored environments."""
    paths = select(environments.c.name, environments.c.search_path)
    each = (db.execute(paths.where(environments.c.name.in_(batch))) for batch in batches(names))
    return {name: to_text(path) for found in each for name, path in found}


def amend(db: Connection, ids: Sequence[int], change: Callable[[Job], Job]) -> None:
    """Change those of the jobs that are still offers."""
    _amend(db, ids, change, revisions.begin_writing(db))


def replace_all(db: Connection, before: Mapping[int, Job], after: Sequence[Job]) -> None:
    """Replace offers, or refuse if any of them is no longer as it was `before`."""
    revision, new = revisions.begin_writing(db), {job.id: job for job in after}
    for batch in batches(list(new)):
        stored = {job.id: job for job in read_jobs(db, jobs.c.id.in_(batch))}
        for job_id in batch:
            if stored.get(job_id) != before[job_id]:
                raise Refused(f"nothing was changed, as job {job_id} has just changed: try again")
    _amend(db, list(new), lambda job: new[job.id], revision)


def cancel(db: Connection, ids: Sequence[int], event: JobEvent) -> None:
    """Cancel those of the jobs that are offers, and ask the boxes of the others to cancel them."""
    revision = revisions.begin_writing(db)
    _cancel_offers(db, ids, event, revision)
    for batch in batches(ids):
        rest = jobs.update().where(jobs.c.id.in_(batch), jobs.c.finished_at.is_(None))
        db.execute(rest.values(cancelled_by=event.by, cancel_note=event.detail, revision=revision))


def claim(
    db: Connection,
    me: Member,
    cards: Mapping[int, float],
    seen: int,
    rivals: Collection[str] | None,
) -> dict[str, Context]:
    """Take all of these jobs or none, and return the environments of the offers among them.

    The plan was made at the revision `seen`. It is void if one of the offers has changed since,
    or if any of `rivals` has got cards on another box. None means anyone.
    """
    if (revision := revisions.begin_writing(db)) <= seen:
        raise StorageError(revisions.RESTORED)
    started = exists().where(
        jobs.c.revision > seen,
        jobs.c.host != me.name,
        jobs.c.finished_at.is_(None),
        jobs.c.attempt_token.is_not(None) | jobs.c.claim.is_not(None),
        *(() if rivals is None else [jobs.c.user_name.in_(list(rivals))]),
    )
    if (rivals is None or rivals) and db.scalar(select(started)):
        raise ClaimLost
    on_offer = jobs.c.host.is_(None) & (jobs.c.revision <= seen) & (jobs.c.state == State.PENDING)
    won = db.execute(
        jobs.update()
        .where(jobs.c.id.in_(list(cards)), on_offer | (jobs.c.host == me.name))
        .where(exists().where(member_row_of(me)))
        .values(host=me.name, revision=revision, claim=case(dict(cards), value=jobs.c.id))
        .returning(jobs.c.id, jobs.c.environment)
    ).all()
    contexts = _contexts(db, {name for _, name in won} - {None})
    if lost := cards.keys() - {job_id for job_id, name in won if name is None or name in contexts}:
        raise ClaimLost(lost)
    return contexts


def release(db: Connection, me: Member, keep: Collection[int], revision: int) -> None:
    """Give up this box's claims, but for `keep`. A job that it never stored is offered again."""
    host = case((jobs.c.environment.is_(None), jobs.c.host))
    own = jobs.update().where(
        jobs.c.host == me.name, jobs.c.claim.is_not(None), jobs.c.id.not_in(list(keep))
    )
    freed = db.execute(
        own.values(claim=None, host=host, revision=revision).returning(
            jobs.c.id, jobs.c.host, jobs.c.cancelled_by, jobs.c.cancel_note
        )
    )
    for job_id, still_on, by, note in freed.all():
        if still_on is None and by is not None:
            _cancel_offers(db, [job_id], JobEvent("cancel", time.time(), by, note), revision)


def drop_unused_environments(db: Connection) -> None:
    db.execute(_DROP_UNUSED)


def _stored_by(db: Connection, user: str) -> int:
    own = select(jobs.c.environment).where(
        jobs.c.user_name == user, jobs.c.environment.is_not(None)
    )
    size = func.sum(func.octet_length(environments.c.context))
    return int(db.scalar(select(size).where(environments.c.name.in_(own))) or 0)


def _contexts(db: Connection, names: Collection[str]) -> dict[str, Context]:
    """Return the stored environments with these names. One that cannot be read is left out."""
    if not names:
        return {}
    found = {}
    for row in db.execute(environments.select().where(environments.c.name.in_(names))):
        with contextlib.suppress(ValueError, RecursionError):
            found[row.name] = msgspec.convert(json.loads(row.context), Context)
    return found


def _cancel_offers(db: Connection, ids: Sequence[int], event: JobEvent, revision: int) -> None:
    _amend(db, ids, lambda job: lifecycle.cancel(job, event, event.at), revision)


def _amend(db: Connection, ids: Sequence[int], change: Callable[[Job], Job], revision: int) -> None:
    for batch in batches(ids):
        before = read_jobs(db, jobs.c.id.in_(batch), jobs.c.host.is_(None))
        updates = [
            rows.update_row(job, after)
            | {"job": job.id, "revision": revision}
            | {"environment": job.away.environment if job.away and not after.state.final else None}
            for job in before
            if (after := change(job)) != job
        ]
        if updates:
            db.execute(_AMEND, updates)
    drop_unused_environments(db)
