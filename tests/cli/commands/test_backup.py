"""`gpud backup` and `gpud restore` on real daemons. No job runs twice, and no id is used again."""

import pytest

from gpud.model.options import Options
from gpud.store import copies
from tests.harness.box import Box, gated
from tests.harness.loans import borrow, one_card, start_lender
from tests.harness.waiting import TIMEOUT, until


def counted(box, name, then="exit 0", **request):
    """Queue a job that notes each of its starts, and runs until it is let go."""
    return box.submit(f"echo {name} $HOME >> starts; {gated(name, then)}", **request)


def starts(box):
    return sorted((box.work / "starts").read_text().split()[::2])


def restore(box, file, *flags, **options):
    return box.gpud("restore", file, "--state-dir", box.state, *flags, **options).stderr


@pytest.fixture
def new_box(box):
    (folder := box.folder / "new").mkdir()
    made = Box(folder)
    yield made
    made.close()


def test_a_new_box_gets_the_history_the_usage_and_the_queue(daemon, new_box):
    done = daemon.finished(daemon.submit("exit 3"))
    running = counted(daemon, "running", options=Options(retries=3))
    reservation, waiting = daemon.reserve(), counted(daemon, "waiting")
    daemon.pid_of("running"), daemon.started(reservation)
    used = daemon.client.fairshare()[0]["total_seconds"]
    assert "Saved 4 jobs" in daemon.gpud("backup", file := daemon.work / "b.tar.gz").stderr
    assert file.stat().st_mode & 0o777 == 0o600
    later = daemon.submit()
    assert daemon.state_of(running) == "running"

    assert "hold the 1 waiting job" in restore(new_box, file)
    assert not any(path.stat().st_mode & 0o077 for path in new_box.state.rglob("*"))
    assert (new_box.state / "config-in-backup.toml").read_text() == daemon.config.read_text()
    new_box.cards = "1xA100"
    new_box.configure(cluster={"host": '"new"'})
    new_box.start()
    assert new_box.show(done["id"])["exit_code"] == 3
    assert [new_box.state_of(job) for job in (running, waiting)] == ["lost", "held"]
    assert "restored from a backup of" in new_box.client.status()["records_warning"]
    new_box.client.cancel([reservation])
    assert new_box.finished(new_box.submit())["id"] > later + 100_000
    charged = new_box.client.fairshare()[0]["total_seconds"]
    assert charged >= used

    daemon.let_go("waiting")
    new_box.client.unhold([waiting])
    assert new_box.finished(waiting)["state"] == "succeeded"
    assert (daemon.work / "starts").read_text().endswith(f"waiting {daemon.work}\n")
    new_box.client.drain()
    queued = new_box.submit()
    new_box.stop()
    assert new_box.start().state_of(queued) == "pending", "only the first start holds jobs"


def test_a_restore_over_a_live_daemon_must_be_forced_spares_jobs_and_can_be_undone(daemon):
    ended = counted(daemon, "ended", gpus=2, options=Options(retries=3))
    started, cancelled = counted(daemon, "started", "exit 4"), counted(daemon, "cancelled")
    daemon.pid_of("ended")
    daemon.gpud("backup", "b")
    daemon.client.cancel([cancelled])
    daemon.let_go("ended")
    unknown, forgotten = counted(daemon, "unknown", "exit 5"), counted(daemon, "forgotten")
    daemon.pid_of("started"), daemon.pid_of("unknown")

    assert "gpud is running on" in restore(daemon, "b", status=1)
    assert "Stopping the daemon" in restore(daemon, "b", "--force")
    assert daemon.process.wait(TIMEOUT) == 0
    assert "already has records" in restore(daemon, "b", status=1)
    daemon.start()
    states = [daemon.state_of(job) for job in (ended, started, cancelled, unknown)]
    assert states == ["lost", "running", "held", "running"]
    assert (new := daemon.finished(daemon.submit(gpus=0))["id"]) > forgotten

    (aside,) = daemon.state.glob("before-restore-*")
    daemon.gpud("backup", "undo", "--state-dir", aside)
    restore(daemon, "undo", "--force")
    daemon.start()
    states = [daemon.state_of(job) for job in (ended, started, cancelled, forgotten)]
    assert states == ["succeeded", "running", "cancelled", "held"]
    assert daemon.submit() > new
    daemon.client.unhold([forgotten])
    for name in ("started", "unknown", "forgotten"):
        daemon.let_go(name)
    assert [daemon.finished(job)["exit_code"] for job in (started, unknown, forgotten)] == [4, 5, 0]
    assert starts(daemon) == ["ended", "forgotten", "started", "unknown"]


def test_a_loan_goes_on_through_a_restore_and_is_lost_on_a_new_box(box, new_box):
    lender = start_lender(one_card(box).start())
    borrower = borrow(box, "borrower")
    used = box.client.fairshare()[0]["total_seconds"]
    box.gpud("backup", file := box.work / "b")
    restore(new_box, file)
    assert [new_box.start().state_of(lender), new_box.state_of(borrower)] == ["lost", "lost"]
    assert new_box.client.fairshare()[0]["total_seconds"] >= used > 0
    restore(box, file, "--force")
    assert [box.start().state_of(lender), box.state_of(borrower)] == ["paused", "running"]
    box.let_go("borrower"), box.let_go("lender")
    assert [box.finished(job)["state"] for job in (borrower, lender)] == ["succeeded"] * 2


def test_a_user_can_neither_back_up_nor_restore_roots_daemon(people, daemon):
    for line in (("backup", "b"), ("restore", daemon.config, "--state-dir", daemon.state)):
        assert "with sudo" in daemon.gpud(*line, user=people.a, status=1).stderr


def test_a_box_of_a_lab_is_restored_to_an_empty_disk_and_the_lab_follows(lab):
    office, colo = lab.start("office", "colo")
    office.client.drain()
    kept = counted(office, "kept")
    assert "pg_dump" in office.gpud("backup", "b").stderr
    forgotten = [office.submit() for _ in range(5)]
    until(lambda: colo.state_of(forgotten[-1]))
    office.stop()
    office.state = office.folder / "new-disk"
    restore(office, "b")
    office.start()
    assert colo.finished(forgotten[0])["reason_code"] == "records_restored"
    until(lambda: colo.state_of(kept) == "held")
    assert colo.finished(colo.submit())["id"] > forgotten[-1]
    office.client.undrain(), office.client.unhold([kept]), office.let_go("kept")
    assert (colo.finished(kept)["state"], starts(office)) == ("succeeded", ["kept"])


def test_a_restore_to_a_new_folder_skips_the_ids_of_the_folder_in_the_config(daemon):
    daemon.gpud("backup", "b")
    daemon.stop()
    copies.raise_counters(daemon.state / "gpud.db", 900_000, revision=0)
    (config := daemon.work / "config").write_text(f'[server]\nstate_dir = "{daemon.state}"')
    said = daemon.gpud("restore", "b", "--config", config, "--state-dir", "new").stderr
    assert "900001" in said
