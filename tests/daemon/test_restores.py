"""Records that are missing, damaged or older than the box. What is running is evidence too."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import psutil
import pytest

from gpud.model.errors import StorageError
from gpud.model.formats.quantities import GIB
from gpud.model.options import Options
from gpud.store.store import Store
from tests.harness.box import gated
from tests.harness.waiting import is_alive, until


def counted(box, name, then="exit 0", **request):
    """Queue a job that notes each of its starts, and runs until it is let go."""
    return box.submit(f"echo {name} >> starts; {gated(name, then)}", **request)


def starts(box):
    return sorted((box.work / "starts").read_text().split())


def back_up(box):
    """Copy the whole state folder, with a consistent database in it, and return the copy."""
    shutil.copytree(box.state, backup := box.folder / "backup", symlinks=True)
    for path in backup.glob("gpud.db*"):
        path.unlink()
    live, copy = (closing(sqlite3.connect(folder / "gpud.db")) for folder in (box.state, backup))
    with live as source, copy as target:
        source.backup(target)
    return backup


def delete_database(box):
    for path in box.state.glob("gpud.db*"):
        path.unlink()


def restore_database(box, backup):
    delete_database(box)
    shutil.copy(backup / "gpud.db", box.state)


def restore_folder(box, backup):
    shutil.rmtree(box.state)
    shutil.copytree(backup, box.state, symlinks=True)


def warning(box):
    return box.client.status()["records_warning"]


@pytest.mark.parametrize("restore", [restore_database, restore_folder])
def test_after_a_restore_nothing_runs_twice_and_no_id_or_card_is_given_again(daemon, restore):
    ended = counted(daemon, "ended", gpus=2, options=Options(retries=3))
    started, cancelled = counted(daemon, "started", "exit 4"), counted(daemon, "cancelled")
    daemon.pid_of("ended")
    backup = back_up(daemon)
    daemon.client.cancel([cancelled])
    daemon.let_go("ended")
    unknown = counted(daemon, "unknown", "exit 5", shared=True, gpu_mem=20 * GIB)
    forgotten = daemon.finished(daemon.submit(gpus=0))["id"]
    daemon.pid_of("started"), daemon.pid_of("unknown")
    # For a moment after a job's end its folder is still there, and would give its true outcome.
    until(lambda: not any(daemon.state.glob(f"attempts/{ended}-*")))
    daemon.stop()

    restore(daemon, backup)
    daemon.start()
    states = [daemon.state_of(job) for job in (ended, started, cancelled, unknown)]
    assert states == ["lost", "running", "held", "running"]
    assert daemon.show(ended)["reason_code"] == "records_restored"
    assert daemon.show(unknown)["share"]["memory"] == 20 * GIB
    assert all(words in warning(daemon) for words in ("older", f"job {cancelled}.", "gpud unhold"))
    assert "WARNING: gpud's database is older" in daemon.gpud("status").stdout
    assert "database is older" in daemon.gpud("doctor", status=None).stdout
    new = daemon.submit()
    assert (new, daemon.show(new)["reason_code"]) == (forgotten + 1, "cards_busy")

    daemon.kill()
    assert (daemon.start().state_of(new), bool(warning(daemon))) == ("pending", True)
    daemon.let_go("started"), daemon.let_go("unknown")
    assert [daemon.finished(job)["exit_code"] for job in (started, unknown, new)] == [4, 5, 0]
    assert starts(daemon) == ["ended", "started", "unknown"]
    (daemon.state / "WARNING").unlink()
    assert warning(daemon) is None


def test_a_backup_that_was_taken_while_gpud_was_stopped_has_an_exit_that_is_yet_to_be_read(daemon):
    first = daemon.hold("first", "exit 1", gpus=2, options=Options(retries=1, priority=-1))
    second = counted(daemon, "second", gpus=2)
    supervisor = psutil.Process(daemon.pid_of("first")).parent()
    daemon.stop()
    daemon.let_go("first")
    until(lambda: not is_alive(supervisor.pid))
    backup = back_up(daemon)
    daemon.start().pid_of("second")
    daemon.stop()
    restore_folder(daemon, backup)
    assert [daemon.start().state_of(first), daemon.state_of(second)] == ["held", "running"]


def test_a_job_in_a_reservation_that_the_backup_lacks_keeps_its_card(daemon):
    backup = back_up(daemon)
    job = daemon.hold("a", gpus=2, reservation=daemon.reserve(gpus=2))
    daemon.pid_of("a")
    daemon.stop()
    restore_database(daemon, backup)
    daemon.start().stop()
    assert (daemon.start().state_of(job), daemon.state_of(daemon.submit())) == (
        "running",
        "pending",
    )


@pytest.mark.parametrize("damage", ["its row", "its order"])
def test_a_running_job_keeps_its_cards_when_one_of_its_records_is_unreadable(daemon, damage):
    backup = back_up(daemon)
    job = daemon.hold("a", "exit 3", gpus=2)
    daemon.pid_of("a")
    daemon.stop()
    if damage == "its row":
        with closing(sqlite3.connect(daemon.state / "gpud.db")) as database, database:
            database.execute("UPDATE jobs SET kind = 'x'")
    else:
        restore_database(daemon, backup)
        next(daemon.state.glob("attempts/*/order.json")).write_text("")
    assert daemon.start().state_of(daemon.submit()) == "pending"
    daemon.let_go("a")
    assert daemon.finished(job)["exit_code"] == 3


def test_a_restore_is_known_by_the_running_jobs_alone_even_while_a_warning_stands(daemon):
    (daemon.state / "WARNING").write_text("an earlier one")
    daemon.hold("first", gpus=2)
    started, waiting = counted(daemon, "started", gpus=2), counted(daemon, "waiting")
    backup = back_up(daemon)
    daemon.let_go("first")
    daemon.pid_of("started")
    daemon.stop()
    restore_folder(daemon, backup)
    (daemon.folder / "state.gpud.last-write").unlink()
    assert [daemon.start().state_of(started), daemon.state_of(waiting)] == ["running", "held"]


def test_the_owner_of_a_job_that_a_restore_held_is_told_and_decides(box, people):
    box.start().client.drain()
    job = int(box.gpud("submit", "true", user=people.a).stdout)
    backup = back_up(box)
    box.submit()
    box.stop()
    restore_database(box, backup)
    box.start().client.undrain()
    assert "records were out of date" in box.gpud("unhold", str(job), user=people.a).stderr
    assert box.finished(job)["state"] == "succeeded"


def test_a_reservation_in_a_backup_does_not_get_a_card_that_a_job_has_since(daemon):
    reservation = daemon.reserve(gpus=2)
    backup = back_up(daemon)
    daemon.client.release(reservation)
    job = daemon.hold("a")
    daemon.pid_of("a")
    daemon.stop()
    restore_database(daemon, backup)
    assert (daemon.start().state_of(reservation), daemon.state_of(job)) == ("lost", "running")


def test_a_job_that_ends_before_the_restored_daemon_starts_keeps_its_exit(daemon):
    backup = back_up(daemon)
    job = daemon.hold("a", "exit 6")
    pid = daemon.pid_of("a")
    daemon.stop()
    restore_folder(daemon, backup)
    daemon.let_go("a")
    until(lambda: not is_alive(pid))
    assert daemon.start().finished(job)["exit_code"] == 6


@pytest.mark.parametrize("loss", ["deleted", "zero-length", "folder deleted"])
def test_a_lost_database_is_reported_and_its_running_jobs_are_taken_up(daemon, loss):
    job, last = daemon.hold("a", "exit 3", gpus=2), daemon.submit()
    daemon.pid_of("a")
    daemon.kill()
    delete_database(daemon)
    if loss == "zero-length":
        (daemon.state / "gpud.db").touch()
    elif loss == "folder deleted":
        shutil.rmtree(daemon.state)
    assert "missing or empty" in warning(daemon.start())
    assert (new := daemon.submit(), daemon.state_of(new)) == (last + 1, "pending")
    daemon.let_go("a")
    assert daemon.finished(job)["exit_code"] == 3


def test_the_right_database_can_be_put_back_after_a_start_without_it(daemon):
    daemon.client.drain()
    job = daemon.submit("echo ran")
    daemon.stop()
    (daemon.state / "gpud.db").rename(daemon.folder / "aside")
    daemon.start().stop()
    daemon.start().stop()
    (daemon.folder / "aside").replace(daemon.state / "gpud.db")
    daemon.start().client.unhold([job])
    daemon.client.undrain()
    assert daemon.output(job) == "ran\n"


def test_a_compacted_copy_over_the_live_database_is_noticed_before_any_checkpoint(daemon):
    # The job must not start, since a copy in the midst of a write looks like that write's work.
    daemon.client.drain()
    daemon.submit()
    with closing(sqlite3.connect(daemon.state / "gpud.db")) as database:
        database.execute("VACUUM INTO ?", [str(daemon.folder / "copy")])
    shutil.copyfile(daemon.folder / "copy", daemon.state / "gpud.db")
    with pytest.raises(StorageError, match="was replaced"):
        daemon.submit()


def test_a_passing_read_error_is_not_taken_for_a_replacement(tmp_path, monkeypatch):
    def fail(*arguments, **options):
        return connect(tmp_path / "no/such/folder")

    connect = sqlite3.connect
    with closing(Store(tmp_path / "gpud.db", "box")) as store:
        os.utime(tmp_path / "gpud.db", (1, 1))
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", fail)
            with pytest.raises(StorageError, match="cannot be read"):
                store.check_file()
        store.skip_ids(7)


@pytest.mark.parametrize("names", ["gpud.db", "gpud.db*", "gpud.db-*"])
def test_a_database_that_is_deleted_under_the_daemon_is_written_again(daemon, names):
    daemon.client.drain()
    before = daemon.submit()
    for path in daemon.state.glob(names):
        path.unlink()
    after = daemon.submit()
    daemon.kill()
    assert "was deleted" in daemon.logged()
    assert [(job["id"], job["state"]) for job in daemon.start().client.queue()] == [
        (before, "pending"),
        (after, "pending"),
    ]


@pytest.mark.parametrize("how", ["renamed over", "copied over", "restored by sqlite3"])
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_database_that_is_replaced_under_the_daemon_takes_no_more_writes(daemon, how, end):
    daemon.client.drain()
    old = daemon.submit()
    backup = back_up(daemon) / "gpud.db"
    later = daemon.submit()
    with closing(sqlite3.connect(daemon.state / "gpud.db")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert daemon.submit() == later + 1, "a checkpoint is no replacement"
        if how == "restored by sqlite3":
            with closing(sqlite3.connect(backup)) as source:
                source.backup(database)
    if how != "restored by sqlite3":
        (shutil.move if how == "renamed over" else shutil.copyfile)(
            backup, daemon.state / "gpud.db"
        )
    with pytest.raises(StorageError, match="while gpud was running: restart"):
        daemon.submit()
    getattr(daemon, end)()
    assert [(job["id"], job["state"]) for job in daemon.start().client.queue()] == [(old, "held")]
    assert daemon.submit() == later + 2


@pytest.mark.parametrize("how", ["renamed", "to another disk"])
@pytest.mark.parametrize("ends", ["while gpud is down", "afterwards"])
def test_a_job_keeps_its_exit_when_the_state_folder_is_moved(daemon, how, ends):
    job = daemon.hold("a", "exit 7")
    pid = daemon.pid_of("a")
    daemon.stop()
    old, daemon.state = daemon.state, daemon.folder / "moved"
    if how == "renamed":
        old.rename(daemon.state)
    else:
        shutil.copytree(old, daemon.state, symlinks=True)
        shutil.rmtree(old)
    if ends == "afterwards":
        daemon.start()
    daemon.let_go("a")
    until(lambda: not is_alive(pid))
    if ends != "afterwards":
        daemon.start()
    assert (daemon.finished(job)["exit_code"], warning(daemon)) == (7, None)


def test_while_the_state_folder_is_away_from_a_live_daemon_nothing_is_written_or_lost(daemon):
    job = daemon.hold("a", "exit 7")
    supervisor = psutil.Process(daemon.pid_of("a")).parent()
    os.rename(daemon.state, daemon.folder / "moved")
    with pytest.raises(StorageError, match="moved or deleted"):
        daemon.submit()
    daemon.let_go("a")
    until(lambda: not is_alive(supervisor.pid))
    os.rename(daemon.folder / "moved", daemon.state)
    assert daemon.finished(job)["exit_code"] == 7


@pytest.mark.parametrize("damage", ["request = '{'", "options = '[]'", "sweep = '0'"])
def test_a_damaged_row_fails_a_waiting_job_and_spares_a_running_one(daemon, damage):
    running, waiting, intact = daemon.hold("a", "exit 2", gpus=2), daemon.submit(), daemon.submit()
    daemon.pid_of("a")
    daemon.stop()
    with closing(sqlite3.connect(daemon.state / "gpud.db")) as database, database:
        database.execute(f"UPDATE jobs SET {damage} WHERE id < ?", [intact])
    assert "its record in the database is damaged" in daemon.start().finished(waiting)["reason"]
    assert (daemon.state_of(waiting), daemon.state_of(intact)) == ("failed", "pending")
    daemon.let_go("a")
    assert [daemon.finished(job)["exit_code"] for job in (running, intact)] == [2, 0]
    assert len(json.loads(daemon.gpud("queue", "--all", "--json").stdout)) == 3
    daemon.gpud("report")
