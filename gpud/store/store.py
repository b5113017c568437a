"""One host's view of the database. Every call blocks, and a write is on disk when it returns."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select
from sqlalchemy.exc import DBAPIError

from gpud.model.books import Entry, Saved
from gpud.model.card import CardRecord
from gpud.model.errors import StorageError
from gpud.model.job import Change, Job
from gpud.model.notice import Notice
from gpud.model.state import State
from gpud.model.sweep import Sweep
from gpud.model.usage import Account, Boot
from gpud.store import rows
from gpud.store.archive import Archive, read_spans, shift_spans, write_spans
from gpud.store.migrate import open_database
from gpud.store.tables import (
    accounts,
    attempts,
    cards,
    counters,
    grants,
    hosts,
    jobs,
    notices,
    spans,
    usage,
)

_BATCH = 500
_RECENT_JOBS = 200

_TAKE_IDS = (
    counters.update()
    .where(counters.c.name == "job_id")
    .values(value=counters.c.value + bindparam("count"))
    .returning(counters.c.value)
)
_ADVANCE = jobs.update().where(jobs.c.id == bindparam("job"), jobs.c.state == bindparam("was"))
_WITH_ATTEMPT = select(jobs, attempts.c.boot_id, attempts.c.started_at, attempts.c.port).outerjoin(
    attempts, attempts.c.token == jobs.c.attempt_token
)


class Store:
    def __init__(self, path: Path, host: str) -> None:
        self._host = host
        with _explained():
            self._engine = open_database(path)
        self.archive = Archive(self._transaction)

    def close(self) -> None:
        self._engine.dispose()

    def load(self, boot: Boot) -> Saved:
        """`boot` is recorded for a new database; otherwise the last one recorded is returned."""
        with self._transaction() as db:
            host = self._adopt_host(db, boot)
            own_accounts = db.execute(accounts.select().where(accounts.c.host == self._host)).all()
            unread = notices.select().where(notices.c.host == self._host).order_by(notices.c.id)
            own_cards = db.scalars(select(cards.c.record).where(cards.c.host == self._host))
            live = _jobs(db, jobs.c.finished_at.is_(None), jobs.c.host == self._host)
            wary = {job.sweep for job in live if job.sweep and job.sweep.fail_fast}
            return Saved(
                install_id=host.install_id,
                boot=Boot(host.boot_id, host.booted_at),
                accounts={a.user_name: Account(a.total, a.decayed, a.as_of) for a in own_accounts},
                cards=[msgspec.convert(record, CardRecord) for record in own_cards],
                live=live,
                spans=[
                    span
                    for job in live
                    if job.attempt
                    for span in read_spans(
                        db, spans.c.job_id == job.id, spans.c.holder == job.attempt.token
                    )
                ],
                failures={sweep.first: _failures(db, sweep) for sweep in wary},
                recent=[job for a in own_accounts for job in _recent(db, a.user_name)],
                notices=[Notice(n.user_name, n.at, n.job_id, n.text) for n in db.execute(unread)],
            )

    def add(self, count: int, make: Callable[[int], list[Job]]) -> list[Job]:
        """Take `count` consecutive ids, and store the jobs that `make` builds from the first."""
        with self._transaction() as db:
            made = make(db.execute(_TAKE_IDS, {"count": count}).scalar_one() - count + 1)
            for batch in _batches(made):
                db.execute(
                    jobs.insert(), [rows.job_row(job) | {"host": self._host} for job in batch]
                )
        return made

    def commit(self, entry: Entry) -> None:
        with self._transaction() as db:
            if entry.changes:
                _advance(db, entry.changes)
            self._charge(db, entry)
            write_spans(db, self._host, entry.spans)
            if entry.boot is not None:
                own = hosts.update().where(hosts.c.name == self._host)
                db.execute(own.values(boot_id=entry.boot.id, booted_at=entry.boot.at))

    def save_cards(self, records: Iterable[CardRecord]) -> None:
        with self._transaction() as db:
            db.execute(cards.delete().where(cards.c.host == self._host))
            for record in records:
                values = {"uuid": record.card.uuid, "record": msgspec.to_builtins(record)}
                db.execute(cards.insert(), values | {"host": self._host})

    def save_notices(self, user: str, unread: Iterable[Notice]) -> None:
        own = {"host": self._host, "user_name": user}
        with self._transaction() as db:
            db.execute(notices.delete().filter_by(**own))
            for it in unread:
                db.execute(
                    notices.insert(), own | {"at": it.at, "job_id": it.job_id, "text": it.text}
                )

    def prune(self, before: float) -> int:
        """Delete one batch of the jobs that ended before then. Returns how many."""
        old = select(jobs.c.id).where(jobs.c.finished_at < before).limit(_BATCH)
        with self._transaction() as db:
            return db.execute(jobs.delete().where(jobs.c.id.in_(old))).rowcount

    def get(self, ids: Sequence[int]) -> list[Job]:
        with self._transaction() as db:
            return [job for batch in _batches(ids) for job in _jobs(db, jobs.c.id.in_(batch))]

    def by_key(self, user: str, key: str) -> Job | None:
        with self._transaction() as db:
            return next(iter(_jobs(db, jobs.c.user_name == user, jobs.c.submit_key == key)), None)

    def finished(self, user: str | None, states: Collection[State], limit: int) -> list[Job]:
        """The newest `limit` of them."""
        newest = select(jobs.c.id).where(jobs.c.state.in_(states))
        if user is not None:
            newest = newest.where(jobs.c.user_name == user)
        with self._transaction() as db:
            return _jobs(db, jobs.c.id.in_(newest.order_by(jobs.c.id.desc()).limit(limit)))

    def _adopt_host(self, db: Connection, boot: Boot) -> Row[Any]:
        """A SQLite file belongs to one box, so a different name means that the box was renamed."""
        known = db.execute(hosts.select()).first()
        if known is None:
            values = {"install_id": secrets.token_hex(4), "boot_id": boot.id, "booted_at": boot.at}
            db.execute(hosts.insert(), values | {"name": self._host})
        elif known.name != self._host:
            db.execute(hosts.update().values(name=self._host))
            for table in (jobs, cards, usage, accounts, notices, spans):
                db.execute(table.update().values(host=self._host))
        return db.execute(hosts.select()).one()

    def _charge(self, db: Connection, entry: Entry) -> None:
        for interval in entry.intervals:
            values = {
                "host": self._host,
                "user_name": interval.user,
                "job_id": interval.job_id,
                "cards": interval.cards,
                "started_at": interval.start,
                "ended_at": interval.end,
            }
            db.execute(usage.insert(), values)
        for user, account in entry.accounts.items():
            totals = msgspec.to_builtins(account)
            own = accounts.update().where(
                accounts.c.host == self._host, accounts.c.user_name == user
            )
            if not db.execute(own, totals).rowcount:
                db.execute(accounts.insert(), totals | {"host": self._host, "user_name": user})

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with _explained(), self._engine.begin() as db:
            yield db


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise StorageError(f"gpud's database failed: {error.orig}") from error


def _advance(db: Connection, changes: Sequence[Change]) -> None:
    updates = [
        rows.progress_row(change.after) | {"job": change.after.id, "was": change.before.state}
        for change in changes
    ]
    if db.execute(_ADVANCE, updates).rowcount != len(updates):
        raise StorageError("gpud's database was changed by something else: restart gpud")
    for change in changes:
        before, after = change.before.attempt, change.after.attempt
        if before == after:
            continue
        if before is not None:
            own = attempts.c.token == before.token
            if change.after.restarts > change.before.restarts:
                db.execute(attempts.update().where(own).values(ended_at=change.after.queued_at))
            else:
                db.execute(attempts.delete().where(own))
        if before and after and before.token == after.token:
            shift_spans(db, change.after.id, after.token, after.started_at - before.started_at)
        if after is not None:
            db.execute(attempts.insert(), rows.attempt_row(change.after, after))
            for grant in after.grants:
                db.execute(grants.insert(), rows.grant_row(after, grant))


def _failures(db: Connection, sweep: Sweep) -> int:
    failed = jobs.c.state.in_([state for state in State if state.failure])
    members = jobs.c.id.between(sweep.first, sweep.last)
    return db.execute(select(func.count()).where(members, failed)).scalar_one()


def _recent(db: Connection, user: str) -> list[Job]:
    ran = select(jobs.c.id).where(
        jobs.c.user_name == user, jobs.c.finished_at.is_not(None), jobs.c.attempt_token.is_not(None)
    )
    return _jobs(db, jobs.c.id.in_(ran.order_by(jobs.c.finished_at.desc()).limit(_RECENT_JOBS)))


def _jobs(db: Connection, *conditions: ColumnElement[bool]) -> list[Job]:
    found = db.execute(_WITH_ATTEMPT.where(*conditions).order_by(jobs.c.id)).all()
    held: defaultdict[str, list[Row[Any]]] = defaultdict(list)
    for tokens in _batches([row.attempt_token for row in found if row.attempt_token]):
        wanted = grants.select().where(grants.c.attempt_token.in_(tokens))
        for grant in db.execute(wanted.order_by(grants.c.card_index)):
            held[grant.attempt_token].append(grant)
    return [rows.job_from(row, held.get(row.attempt_token, ())) for row in found]


def _batches(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))
