"""This module opens the database. It upgrades an older one, and leaves a newer one untouched."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError

from gpud.model.errors import StorageError
from gpud.system.children import try_in_fork

if TYPE_CHECKING:
    from alembic.config import Config

MIGRATIONS = Path(__file__).with_name("migrations")


@cache
def schemas(migrations: Path = MIGRATIONS) -> list[str]:
    """Return the known schema versions, oldest first.

    They come from the file names, so that the usual start need not import Alembic.
    """
    return sorted(file.name[1:5] for file in migrations.glob("versions/v[0-9]*.py"))


def bring_up_to_date(connection: Connection, migrations: Path = MIGRATIONS) -> None:
    """Run the migrations, inside the caller's transaction."""
    from alembic import command

    command.upgrade(_config(connection, migrations), "head")


def take_back(connection: Connection, schema: str) -> None:
    """Undo the migrations after `schema`, inside the caller's transaction."""
    from alembic import command

    command.downgrade(_config(connection, MIGRATIONS), schema)


def schema_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return str(connection.scalar(text("SELECT version_num FROM alembic_version")))


def open_database(path: Path, migrations: Path = MIGRATIONS, *, upgrade: bool = True) -> Engine:
    known = schemas(migrations)
    try:
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        found = _schema_of(path)
        if found is not None and found not in known:
            raise StorageError(
                f"{path} was written by a newer gpud (schema {found}; this one knows {known[-1]})"
                " and was left untouched: install the newer gpud again"
            )
        if found not in (None, known[-1]):
            if not upgrade:
                raise StorageError(f"{path} was written by an older gpud: run `gpud install` first")
            _back_up(path, path.with_name(f"{path.name}.schema-{found}.bak"))
        if found != known[-1]:
            # Alembic would take 9 MiB for as long as the daemon runs.
            try_in_fork(lambda: _upgrade(path, migrations))
            found = _schema_of(path)
    except (OSError, sqlite3.Error) as error:
        raise StorageError(f"cannot open the database {path}: {error}") from None
    if found != known[-1]:
        # A migration that fails changes nothing, so it can be run again here to get its error.
        _upgrade(path, migrations)
    return _engine(path)


def downgrade_file(path: Path, schema: str) -> None:
    """Take a database back to `schema` with all its records, if this gpud has taken it further."""
    try:
        if path.exists() and _schema_of(path) in [later for later in schemas() if later > schema]:
            with _migrating(path) as connection:
                take_back(connection, schema)
    except (sqlite3.Error, DBAPIError) as error:
        cause = getattr(error, "orig", error)
        raise StorageError(f"cannot take {path} back to schema {schema}: {cause}") from None


def install_id_of(path: Path) -> str | None:
    """Return the id by which a lab knows the database, which may have any schema."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as database:
            found: str | None = database.execute("SELECT max(install_id) FROM hosts").fetchone()[0]
    except sqlite3.Error:
        return None
    return found


def _upgrade(path: Path, migrations: Path) -> None:
    with _migrating(path) as connection:
        bring_up_to_date(connection, migrations)


def _config(connection: Connection, migrations: Path) -> "Config":
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(migrations).replace("%", "%%"))
    config.attributes["connection"] = connection
    return config


def _schema_of(path: Path) -> str | None:
    with closing(sqlite3.connect(path)) as database:
        if not database.execute(
            "SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'"
        ).fetchone():
            return None
        return str(database.execute("SELECT version_num FROM alembic_version").fetchone()[0])


def _back_up(path: Path, backup: Path) -> None:
    partial = backup.with_suffix(".partial")
    os.close(os.open(partial, os.O_CREAT | os.O_TRUNC | os.O_RDWR, 0o600))
    try:
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(partial)) as target:
            source.backup(target)
        partial.replace(backup)
    finally:
        partial.unlink(missing_ok=True)


def _engine(path: Path) -> Engine:
    engine = create_engine(URL.create("sqlite", database=str(path)), hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # The driver's own BEGIN leaves out DDL and reads; `begin` below covers everything.
        connection.isolation_level = None
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine


@contextmanager
def _migrating(path: Path) -> Iterator[Connection]:
    engine = _engine(path)
    try:
        with engine.connect() as connection:
            # SQLite alters a table by copying and dropping it, and the drop must not cascade.
            connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
            with connection.begin():
                yield connection
    finally:
        engine.dispose()
