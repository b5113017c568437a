import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from gpud.model.errors import StorageError
from gpud.store import migrate, tables
from gpud.store.lab import revisions
from gpud.store.lab.link import Link
from gpud.store.store import Store
from tests.store.test_store import BOOT, run_to_end

LATER = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "9000", "{head}"
def upgrade():
    with op.batch_alter_table("jobs", recreate="always") as jobs:
        jobs.add_column(sa.Column("later", sa.Text))
    {then}
"""


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


@pytest.fixture
def database(tmp_path):
    with closing(Store(tmp_path / "gpud.db", "box")) as store:
        store.load(BOOT)
        run_to_end(store, at=7.0)
    return tmp_path / "gpud.db"


def upgrade_as_a_later_gpud(database, then="pass"):
    ((head,),) = query(database, "SELECT * FROM alembic_version")
    later = shutil.copytree(migrate.MIGRATIONS, database.parent / "later")
    (later / "versions/v9000_later.py").write_text(LATER.format(head=head, then=then))
    migrate.open_database(database, later).dispose()


def test_the_migrations_build_just_the_tables_in_the_code_with_durable_commits(database):
    engine = migrate.open_database(database)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        pragmas = ("journal_mode", "synchronous", "foreign_keys")
        assert [connection.exec_driver_sql(f"PRAGMA {p}").scalar() for p in pragmas] == [
            "wal",
            2,
            1,
        ]
    engine.dispose()
    assert database.stat().st_mode & 0o777 == 0o600


async def test_they_build_the_same_on_postgresql_though_several_boxes_start_at_once(postgres):
    url = postgres.start().url(postgres.new_database())
    first, second = Link(url, timeout=60), Link(url, timeout=60)
    with closing(first), closing(second):
        await asyncio.gather(first.call(revisions.prepare), second.call(revisions.prepare))
        context = MigrationContext.configure
        assert await first.call(lambda db: compare_metadata(context(db), tables.metadata)) == []


def test_a_migration_backs_up_first_and_loses_no_row(database):
    before = dump(database)
    upgrade_as_a_later_gpud(database)
    (backup,) = database.parent.glob("*.bak")
    assert dump(backup) == before
    assert backup.stat().st_mode & 0o777 == 0o600
    assert query(database, "SELECT later, card_index FROM jobs, grants") == [(None, 0)]


def test_a_migration_that_fails_changes_nothing(database):
    before = dump(database)
    with pytest.raises(ZeroDivisionError):
        upgrade_as_a_later_gpud(database, then="1 / 0")
    assert dump(database) == before


def test_a_backup_that_fills_the_disk_is_removed_so_that_the_older_gpud_has_room(
    database, monkeypatch
):
    def connect_with_little_room(path):
        connection = connect(path)
        if path != database:
            connection.execute("PRAGMA max_page_count = 5")
        return connection

    before, connect = dump(database), sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", connect_with_little_room)
    with pytest.raises(StorageError, match="disk is full"):
        upgrade_as_a_later_gpud(database)
    assert list(database.parent.glob("gpud.db.*")) == []
    assert dump(database) == before


def test_a_database_from_a_newer_gpud_is_refused_untouched(database):
    upgrade_as_a_later_gpud(database)
    before = database.read_bytes()
    with pytest.raises(StorageError, match=r"newer gpud \(schema 9000"):
        Store(database, "box")
    assert database.read_bytes() == before


def test_a_file_that_is_no_database_is_refused_untouched(tmp_path):
    (path := tmp_path / "gpud.db").write_text("notes" * 100)
    with pytest.raises(StorageError, match="not a database"):
        Store(path, "box")
    assert path.read_text() == "notes" * 100


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())
