"""This module copies a database that may be in use, and prepares such a copy for a restore."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from gpud.model.errors import StorageError
from gpud.model.jobs.job import Job
from gpud.store import counting
from gpud.store.migrate import schemas
from gpud.store.store import Store


def copy(source: Path, target: Path) -> set[str]:
    """Copy the database as it is at one moment, and return its unfinished jobs' spool files."""
    target.unlink(missing_ok=True)
    with _reading(source) as live, closing(sqlite3.connect(target)) as made:
        live.backup(made)
        made.execute("PRAGMA journal_mode = DELETE").fetchall()
        _require_sound(made)
        unfinished = "SELECT spool FROM jobs WHERE finished_at IS NULL AND spool IS NOT NULL"
        return {name for (name,) in made.execute(unfinished)}


def count_jobs(path: Path) -> int:
    with _reading(path) as database:
        return int(database.execute("SELECT count(*) FROM jobs").fetchone()[0])


def last_id(path: Path) -> int:
    """Return the highest id that a database has given out, or 0 if it cannot be read."""
    with suppress(StorageError, TypeError, ValueError), _reading(path) as database:
        found = database.execute("SELECT value FROM counters WHERE name = ?", [counting.JOB_ID])
        return int(found.fetchone()[0])
    return 0


def is_newer(path: Path) -> bool:
    """Return whether a later gpud wrote the database. Raises StorageError if it is damaged."""
    with _reading(path) as database:
        _require_sound(database)
        (schema,) = database.execute("SELECT max(version_num) FROM alembic_version").fetchone()
    return schema not in schemas()


def unfinished_jobs(path: Path) -> list[Job]:
    """Open a copy as a daemon would, which upgrades it, and return its unfinished jobs."""
    try:
        with closing(Store(path, host="")) as store:
            saved = store.peek()
    except (SQLAlchemyError, ValueError, TypeError) as error:
        raise StorageError(f"{path.name} cannot be read: {error}") from None
    return list(saved.live) if saved else []


def raise_counters(path: Path, job_id: int, revision: int) -> None:
    with closing(Store(path, host="")) as store, store.transaction() as db:
        counting.raise_to(db, counting.JOB_ID, job_id)
        counting.raise_to(db, counting.REVISION, revision)


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        raise StorageError(f"{path.name} cannot be used: {error}") from None


def _require_sound(database: sqlite3.Connection) -> None:
    if database.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
        raise sqlite3.DatabaseError("it fails SQLite's integrity check")
