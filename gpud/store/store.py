"""This module is one box's own database, in SQLite."""

import itertools
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec
from sqlalchemy import Connection, bindparam, func, select
from sqlalchemy.exc import DBAPIError

from gpud.model.cards.card import CardRecord
from gpud.model.errors import StorageError
from gpud.model.jobs.job import Change, Job
from gpud.model.jobs.notice import Notice
from gpud.model.jobs.state import State
from gpud.model.sweep import Sweep
from gpud.model.usage.records import Repair, SavedState, WriteSet
from gpud.model.usage.usage import Account, Boot
from gpud.store import counting, rows
from gpud.store.archive import Archive
from gpud.store.database_file import DatabaseFile
from gpud.store.histories import delete_with_histories, read_histories, write_histories
from gpud.store.jobs import BATCH, batches, each_job, read_jobs, recently_finished
from gpud.store.migrate import open_database
from gpud.store.spans import read_spans, shift_spans, write_spans
from gpud.store.tables import accounts, attempts, cards, grants, hosts, jobs, notices, spans, usage

T = TypeVar("T")

_RECENT_JOBS = 200
# A paused job whose loan cannot be read was loaded as one that is not paused.
_AS_IT_WAS = (jobs.c.state == bindparam("was")) | (jobs.c.state == State.PAUSED)
# Every handover or submit runs these, and SQLAlchemy is slow to build a statement.
_UPDATE_JOB = jobs.update().where(jobs.c.id == bindparam("job"), _AS_IT_WAS)
_UPDATE_ACCOUNT = accounts.update().where(accounts.c.user_name == bindparam("user"))
_ADD_ATTEMPT, _ADD_GRANT, _ADD_USAGE = attempts.insert(), grants.insert(), usage.insert()
_ADD_JOB = jobs.insert()
_WITH_KEY = select(jobs.c.id).filter_by(
    user_name=bindparam("user"), submit_key=bindparam("key"), origin=bindparam("origin")
)


class Store:
    """A Store reads and writes a box's database.

    Every call blocks, and a write is on disk when it returns.
    """

    def __init__(self, path: Path, host: str, *, upgrade: bool = True) -> None:
        self._host = host
        with _as_storage_error():
            self._engine = open_database(path, upgrade=upgrade)
            self._file = DatabaseFile(path, self._engine.dispose)
        self.archive = Archive(self.transaction)
        self.install_id = ""
        self.revision = 0
        """The revision of the last write to the tables that a lab shares."""
        self.last_id = 0

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        self._file.check()
        with _as_storage_error(), self._engine.begin() as db:
            yield db

    def check_file(self) -> None:
        self._file.check()

    def load(self, boot: Boot) -> SavedState:
        """Return the saved state, with the last recorded boot. A new database records `boot`."""
        with self._write_transaction() as db:
            self._record_host(db, boot)
        saved = self.peek()
        assert saved is not None
        self.install_id = saved.install_id
        return saved

    def peek(self) -> SavedState | None:
        """Return the saved state without writing, or None if no daemon has loaded this database."""
        with self.transaction() as db:
            if (host := db.execute(hosts.select()).first()) is None:
                return None
            self.revision = counting.read(db, counting.REVISION)
            self.last_id = counting.read(db, counting.JOB_ID)
            totals = db.execute(accounts.select()).all()
            unread = db.execute(notices.select().order_by(notices.c.id)).all()
            live = read_jobs(db, jobs.c.finished_at.is_(None))
            fail_fast = {job.sweep for job in live if job.sweep and job.sweep.fail_fast}
            return SavedState(
                install_id=host.install_id,
                boot=Boot(host.boot_id, host.booted_at),
                accounts={a.user_name: Account(a.total, a.decayed, a.as_of) for a in totals},
                cards=msgspec.convert(db.scalars(select(cards.c.record)).all(), list[CardRecord]),
                live=live,
                spans=[
                    span
                    for job in live
                    if job.attempt
                    for span in read_spans(
                        db, spans.c.job_id == job.id, spans.c.holder == job.attempt.token
                    )
                ],
                histories=read_histories(db, jobs.c.finished_at.is_(None)),
                failures={sweep.first: count_failures(db, sweep) for sweep in fail_fast},
                recent=[job for a in totals for job in _recent(db, a.user_name)],
                notices=[Notice(n.user_name, n.at, n.job_id, n.text) for n in unread],
                last_id=self.last_id,
            )

    def add(self, count: int, make: Callable[[int], list[Job]]) -> list[Job]:
        """Take `count` consecutive ids, and store the jobs that `make` builds from the first."""
        with self._revising(count) as (db, stamp):
            made = make(counting.add(db, counting.JOB_ID, count) - count + 1)
            self._insert(db, stamp, made)
        self.last_id = made[-1].id
        return made

    def insert(self, numbered: Sequence[Job]) -> None:
        """Store jobs whose ids the lab gave out."""
        with self._revising(len(numbered)) as (db, stamp):
            self._insert(db, stamp, numbered)
            counting.raise_to(db, counting.JOB_ID, last := max(job.id for job in numbered))
        self.last_id = max(self.last_id, last)

    def skip_ids(self, through: int) -> None:
        with self._write_transaction() as db:
            counting.raise_to(db, counting.JOB_ID, through)
        self.last_id = max(self.last_id, through)

    def commit(self, writes: WriteSet) -> None:
        """Write the changes in one transaction: all of them, or none if this raises."""
        repair = writes.repair or Repair(0, 0, ())
        with self._revising(len(writes.changes) + len(repair.jobs), repair.revision) as (db, stamp):
            if writes.repair:
                self._repair(db, stamp, repair)
            for changes, revision in _in_batches(writes.changes, stamp):
                _write_changes(db, changes, revision)
            self._charge(db, stamp, writes)
            write_spans(db, stamp, writes.spans)
            write_histories(db, stamp["revision"], writes.histories)
            if writes.boot is not None:
                db.execute(hosts.update().values(boot_id=writes.boot.id, booted_at=writes.boot.at))
        self.last_id = max(self.last_id, repair.last_id)

    def save_cards(self, records: Iterable[CardRecord]) -> None:
        with self._write_transaction() as db:
            db.execute(cards.delete())
            for record in records:
                values = {"uuid": record.card.uuid, "record": msgspec.to_builtins(record)}
                db.execute(cards.insert(), values | {"host": self._host})

    def save_notices(self, user: str, unread: Iterable[Notice]) -> None:
        own = {"host": self._host, "user_name": user}
        with self._write_transaction() as db:
            db.execute(notices.delete().filter_by(**own))
            for notice in unread:
                values = {"at": notice.at, "job_id": notice.job_id, "text": notice.text}
                db.execute(notices.insert(), own | values)

    def prune(self, before: float, through: int | None = None) -> int:
        """Delete a batch of jobs that ended before a time, and return how many.

        With `through`, jobs that were written after that revision are kept.
        """
        old = select(jobs.c.id).where(jobs.c.finished_at < before).limit(BATCH)
        if through is not None:
            old = old.where(jobs.c.revision <= through)
        with self._write_transaction() as db:
            return delete_with_histories(db, db.scalars(old).all())

    def by_key(self, user: str, key: str) -> Job | None:
        """Return the job that an earlier submit with this key made, if there was one."""
        with self.transaction() as db:
            ids = db.scalars(_WITH_KEY, {"user": user, "key": key, "origin": self._host}).all()
            return next(each_job(db, sorted(ids)), None)

    @contextmanager
    def _write_transaction(self) -> Iterator[Connection]:
        with self._file.writing(), _as_storage_error(), self._engine.begin() as db:
            yield db

    @contextmanager
    def _revising(self, job_count: int, after: int = 0) -> Iterator[tuple[Connection, rows.Values]]:
        """Begin a write with a new revision, and yield the columns that every row must have."""
        steps = 1 + job_count // BATCH
        with self._write_transaction() as db:
            if after:
                counting.raise_to(db, counting.REVISION, after)
            revision = counting.add(db, counting.REVISION, steps)
            if revision - steps < self.revision:
                raise StorageError(
                    "gpud's database was restored while gpud was running: restart gpud"
                )
            yield db, {"host": self._host, "revision": revision}
        self.revision = revision

    def _insert(self, db: Connection, stamp: rows.Values, new: Sequence[Job]) -> None:
        for batch, revision in _in_batches(new, stamp):
            own = stamp | {"revision": revision}
            values = [
                rows.job_row(job) | own | {"origin": job.away.origin if job.away else self._host}
                for job in batch
            ]
            db.execute(_ADD_JOB, values)

    def _repair(self, db: Connection, stamp: rows.Values, repair: Repair) -> None:
        counting.raise_to(db, counting.JOB_ID, repair.last_id)
        for job in repair.jobs:
            # There may be a row for it that cannot be read.
            db.execute(jobs.delete().filter_by(id=job.id))
            waiting = replace(job, state=State.PENDING, attempt=None)
            self._insert(db, stamp, [waiting])
            _write_changes(db, [Change(waiting, job)], stamp["revision"])

    def _record_host(self, db: Connection, boot: Boot) -> None:
        """Record the box's name. A SQLite file belongs to one box, so a new name is a rename."""
        known = db.scalar(select(hosts.c.name))
        if known is None:
            values = {"install_id": secrets.token_hex(4), "boot_id": boot.id, "booted_at": boot.at}
            db.execute(hosts.insert(), values | {"name": self._host})
        elif known != self._host:
            db.execute(hosts.update().values(name=self._host))
            db.execute(jobs.update().filter_by(origin=known).values(origin=self._host))
            for table in (jobs, cards, usage, accounts, notices, spans):
                db.execute(table.update().values(host=self._host))

    def _charge(self, db: Connection, stamp: rows.Values, writes: WriteSet) -> None:
        for interval in writes.intervals:
            values = {
                "id": secrets.token_hex(8),
                "user_name": interval.user,
                "job_id": interval.job_id,
                "cards": interval.cards,
                "started_at": interval.start,
                "ended_at": interval.end,
            }
            db.execute(_ADD_USAGE, values | stamp)
        for user, account in writes.accounts.items():
            totals = msgspec.to_builtins(account) | stamp
            if not db.execute(_UPDATE_ACCOUNT, totals | {"user": user}).rowcount:
                whose = {"install_id": self.install_id, "user_name": user}
                db.execute(accounts.insert(), totals | whose)


@contextmanager
def _as_storage_error() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise StorageError(f"gpud's database failed: {error.orig}") from error


def _in_batches(items: Sequence[T], stamp: rows.Values) -> Iterator[tuple[Sequence[T], int]]:
    """Return batches with a revision each, so that a large write can reach the lab in portions."""
    return zip(batches(items), itertools.count(stamp["revision"] - len(items) // BATCH))


def _write_changes(db: Connection, changes: Sequence[Change], revision: int) -> None:
    updates = [
        rows.update_row(change.before, change.after)
        | {"job": change.after.id, "was": change.before.state, "revision": revision}
        for change in changes
    ]
    if db.execute(_UPDATE_JOB, updates).rowcount != len(updates):
        raise StorageError("gpud's database was changed by something else: restart gpud")
    for change in changes:
        before, after = change.before.attempt, change.after.attempt
        if before == after:
            continue
        if before is not None:
            own = attempts.c.token == before.token
            if change.after.restarts > change.before.restarts:
                end = change.after.queued_at
                ended = {"ended_at": end, "paused_for": change.before.paused_time(end)}
                db.execute(attempts.update().where(own).values(ended))
            else:
                db.execute(attempts.delete().where(own))
        same = before and after and before.token == after.token
        if before and after and same and (step := after.started_at - before.started_at):
            shift_spans(db, change.after.id, after.token, step, revision)
        if after is not None:
            db.execute(_ADD_ATTEMPT, rows.attempt_row(change.after, after))
            for grant in after.grants:
                db.execute(_ADD_GRANT, rows.grant_row(after, grant))


def count_failures(db: Connection, sweep: Sweep) -> int:
    failed = jobs.c.state.in_([state for state in State if state.failure])
    members = jobs.c.id.between(sweep.first, sweep.last)
    return db.execute(select(func.count()).where(members, failed)).scalar_one()


def _recent(db: Connection, user: str) -> list[Job]:
    ran = jobs.c.attempt_token.is_not(None)
    return recently_finished(db, _RECENT_JOBS, jobs.c.user_name == user, ran)
