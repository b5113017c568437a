"""A lender is frozen while quick jobs have a share of its card, whatever happens meanwhile."""

import json
import os
import signal
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from gpud.model.errors import Refused
from tests.daemon.test_recovery import cut_the_power, step_clock, with_steppable_clock
from tests.daemon.test_restores import back_up, delete_database, restore_database
from tests.harness.box import GPUD
from tests.harness.loans import SHARE, borrow, is_frozen, log_lines, one_card, start_lender
from tests.harness.mounts import with_own_mounts
from tests.harness.waiting import TIMEOUT, until


@pytest.fixture
def lending(box):
    return one_card(box).start()


def stored(box, statement):
    with closing(sqlite3.connect(box.state / "gpud.db")) as database:
        return database.execute(statement).fetchall()


def lending_of(box, job):
    return json.loads(stored(box, f"SELECT lending FROM attempts WHERE job_id = {job}")[0][0])


def runs_again(box, lender):
    until(lambda: box.state_of(lender) == "running")
    assert not is_frozen(box)
    box.let_go("lender")
    return box.finished(lender)["state"] == "succeeded"


def test_two_quick_jobs_cost_one_pause_which_is_neither_charged_nor_measured(lending):
    box, lender = lending, start_lender(lending, time_limit=7200)
    first, second = borrow(box), box.hold("next", **SHARE)
    assert (box.state_of(lender), box.state_of(second)) == ("paused", "pending")
    assert is_frozen(box)
    with pytest.raises(Refused, match="is paused"):
        box.client.signal([lender], "TERM")
    assert box.client.edit([lender], time_limit=9000)[0]["request"]["time_limit"] == 9000
    assert box.client.hold([lender])[0]["state"] == "paused"
    box.client.drain()
    box.client.undrain()

    box.let_go("quick")
    box.pid_of("next")
    assert is_frozen(box)
    box.let_go("next")
    one, two, back = log_lines(box, lender, 3)
    assert f"job {lender} is paused. Job {first} of " in one
    assert f"Job {second} of " in two
    assert f"job {lender} continues, after a pause of" in back
    assert runs_again(box, lender)

    lent = lending_of(box, lender)
    assert lent["pauses"] == 1
    rows = f"SELECT started_at, ended_at FROM {{}} WHERE job_id = {lender} ORDER BY 1, 2"
    for table in ("usage", "spans"):
        times = stored(box, rows.format(table))
        gaps = times[-1][1] - times[0][0] - sum(end - start for start, end in times)
        assert gaps == pytest.approx(lent["paused_for"], abs=1e-3)
    assert (0.75,) in stored(box, f"SELECT cards FROM usage WHERE job_id = {lender}")
    assert [row["pausable"] for row in box.client.trace()] == [1, 0, 0]


def test_a_cancel_waits_for_the_borrower_through_a_crash_and_the_lender_saves(lending):
    box, saves = lending, "trap 'echo saved; exit 1' TERM"
    lender = start_lender(box, first=saves)
    quick, later = borrow(box), box.hold("later", **SHARE)
    assert box.client.cancel([lender])[0]["state"] == "paused"
    box.kill()
    box.start()
    assert (box.state_of(lender), box.state_of(quick), is_frozen(box)) == (
        "paused",
        "running",
        True,
    )
    box.let_go("quick")
    assert box.finished(lender)["state"] == "cancelled"
    assert "saved" in box.output(lender)
    assert box.started(later)["started_at"] >= box.show(lender)["finished_at"]


def test_a_lender_that_is_killed_in_its_pause_leaves_the_card_to_its_borrower(lending):
    box, lender = lending, start_lender(lending)
    quick, whole = borrow(box), box.submit()
    os.killpg(box.pid_of("lender"), signal.SIGKILL)
    assert box.finished(lender)["signal"] == signal.SIGKILL
    assert (box.state_of(quick), box.state_of(whole)) == ("running", "pending")
    with pytest.raises(Refused, match="its card is borrowed"):
        box.client.edit([quick], time_limit=86400)
    box.let_go("quick")
    assert box.finished(whole)["state"] == "succeeded"


def test_a_borrower_that_is_queued_again_is_not_taken_for_one_that_could_not_start(lending):
    box, lender = lending, start_lender(lending)
    quick = borrow(box)
    box.client.requeue(quick)
    until(lambda: (box.state_of(lender), box.state_of(quick)) == ("running", "pending"))
    assert "does not lend" not in box.logged()


def lose_the_loan(box, backup):
    with closing(sqlite3.connect(box.state / "gpud.db")) as database, database:
        database.execute("UPDATE attempts SET lending = '{' WHERE lending IS NOT NULL")


@pytest.mark.parametrize(
    "damage", [restore_database, lambda box, backup: delete_database(box), lose_the_loan]
)
def test_a_pause_that_the_database_has_lost_is_found_and_ended(lending, damage):
    box, lender = lending, start_lender(lending)
    backup = back_up(box)
    quick = borrow(box)
    box.kill()
    damage(box, backup)
    box.start()
    assert (box.state_of(lender), box.state_of(quick), is_frozen(box)) == (
        "paused",
        "running",
        True,
    )
    box.let_go("quick")
    assert runs_again(box, lender)


def test_a_pause_that_is_over_is_not_lent_again_from_a_restored_database(lending):
    box, lender = lending, start_lender(lending)
    quick = borrow(box)
    backup = back_up(box)
    box.let_go("quick")
    box.finished(box.submit(**SHARE))
    until(lambda: box.state_of(lender) == "running")
    box.kill()
    restore_database(box, backup)
    box.start()
    until(lambda: (box.state_of(lender), box.state_of(quick)) == ("running", "lost"))
    borrow(box, "again")
    assert is_frozen(box)


def test_after_a_power_cut_both_jobs_are_lost_and_the_card_is_free(lending):
    box, lender = lending, start_lender(lending)
    quick = borrow(box)
    cut_the_power(box, "lender", claim=None)
    assert box.start().finished(box.submit())["state"] == "succeeded"
    assert [box.show(job)["reason_code"] for job in (lender, quick)] == ["reboot", "reboot"]


def test_a_step_of_the_clock_adds_nothing_to_a_pause(box):
    lender = start_lender(with_steppable_clock(one_card(box)), time_limit=7200)
    borrow(box)
    step_clock(box, 86400)
    until(lambda: "clock was stepped" in box.logged())
    assert (box.state_of(lender), is_frozen(box)) == ("paused", True)
    box.let_go("quick")
    assert runs_again(box, lender)
    assert 0 < lending_of(box, lender)["paused_for"] < 600


def test_on_a_full_disk_the_lender_still_gets_its_card_back(box):
    one_card(box).state.mkdir()
    with_own_mounts(box, f"mount -t tmpfs -o size=32m,mode=700 small {box.state}")
    lender = start_lender(box)
    borrow(box)
    later = box.hold("later", **SHARE)
    filler = Path(f"/proc/{box.process.pid}/root{box.state}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(2**25))
    box.let_go("quick")
    until(lambda: not is_frozen(box))
    assert (box.state_of(lender), box.state_of(later)) == ("paused", "pending")
    filler.unlink()
    box.pid_of("later")
    assert is_frozen(box)


# This daemon dies between a commit and the work that follows it.
DIES_AT = """
import os, sys
from gpud.cli.main import main
from gpud.runner.pausing import Pauser

async def die(pauser, *_):
    await pauser.resume()  # Its supervisor would do this by itself, only much later.
    os._exit(1)

setattr(Pauser, sys.argv.pop(1), die)
main()
"""


@pytest.mark.parametrize("step", ["pause", "lend"])
def test_a_lender_that_runs_when_the_daemon_is_back_gets_no_borrower_and_is_charged(box, step):
    box.cards, box.command = "1xRTX3090", (sys.executable, "-c", DIES_AT, step)
    lender = start_lender(box.start())
    box.client.drain()
    quick = box.hold("quick", **SHARE)
    box.spawn(*GPUD, "undrain")
    assert box.process.wait(TIMEOUT) == 1
    died_at, box.command = time.time(), GPUD
    assert stored(box, f"SELECT state FROM jobs WHERE id = {lender}") == [("paused",)]
    box.start()
    until(lambda: (box.state_of(lender), box.state_of(quick)) == ("running", "pending"))
    assert not is_frozen(box)
    assert not (box.work / "quick.pid").exists()
    assert lending_of(box, lender)["charged_until"] < died_at
