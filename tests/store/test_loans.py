"""A paused job is stored whole, and an older gpud can take over its database."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from gpud.accounting.report import Window, trace
from gpud.model.formats.quantities import GIB
from gpud.model.jobs import lifecycle
from gpud.model.jobs.grant import overcommitted_devices
from gpud.model.jobs.job import Change
from gpud.model.jobs.loan import Loan, Method
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.state import State
from gpud.model.planning.lab import BoxStatus, Member
from gpud.model.planning.pausing import Pausing
from gpud.model.usage.records import WriteSet
from gpud.store import migrate
from gpud.store.lab import members
from gpud.store.lab.link import Link
from gpud.store.store import Store
from tests.harness import build
from tests.store.test_store import BOOT, add
from tests.store.test_store import ask as ask
from tests.store.test_store import store as store


def lent(job, at, method=Method.MOVE):
    loan = Loan(method, 6 * GIB, at, at + 600, borrower=2, borrower_user="b")
    return lifecycle.finish_pausing(lifecycle.lend(job, loan, at), at)


def commit(store, before, after):
    store.commit(WriteSet([Change(before, after)]))
    return after


def add_lender(store, **fields):
    waiting = add(store, lambda job_id: build.job(job_id, pausable=True, **fields))
    running = lifecycle.set_rate(build.running(waiting, build.card(0)), 0.75, 0)
    return commit(store, waiting, lent(running, 100))


def test_a_loan_comes_back_and_a_trace_leaves_out_every_pause(store, ask):
    paused = add_lender(store, retries=1)
    assert ask(lambda archive: archive.get([1])) == [paused]

    def traced(until):
        window = Window(0, until)
        (row,) = ask(lambda archive: trace(archive.running_between(*window), window))
        return row["duration_s"], row["pausable"]

    assert traced(130) == (100, 1)
    queued = commit(store, paused, lifecycle.finish(paused, Outcome(150, signal=9)))
    again = build.running(replace(queued, id=7), build.card(0), at=200)
    resumed = lifecycle.finish_resuming(lent(replace(again, id=1), 210), 300)
    commit(store, queued, resumed)
    assert traced(320) == (100 + 30, 1)
    commit(store, resumed, lifecycle.finish(resumed, Outcome(400, exit_code=0)))
    assert traced(1000) == (100 + 110, 1)


@pytest.mark.parametrize("damage", ["NULL", "'{'"])
def test_a_paused_job_whose_loan_is_damaged_keeps_its_card(store, tmp_path, damage):
    paused = add_lender(store)
    with closing(sqlite3.connect(tmp_path / "gpud.db")) as database, database:
        database.execute(f"UPDATE attempts SET lending = {damage}")
    (found,) = store.peek().live
    assert (found.state, found.grants, found.loan) == (State.RUNNING, paused.grants, None)
    commit(store, found, lifecycle.finish(found, Outcome(150, exit_code=0)))


def test_a_downgrade_leaves_only_states_and_grants_that_an_older_gpud_accepts(store, tmp_path):
    add_lender(store)
    waiting = add(store)
    borrower = commit(store, waiting, build.running(waiting, build.card(0), at=100))
    store.close()
    migrate.downgrade_file(path := tmp_path / "gpud.db", "0002")
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT state FROM jobs").fetchall() == [("running",)] * 2
        parents = database.execute("SELECT parent_id FROM grants ORDER BY attempt_token").fetchall()
    inside = replace(borrower.grants[0], parent=parents[1][0])
    assert not overcommitted_devices({1: borrower.grants, 2: [inside]})

    with closing(Store(path, "box")) as again:
        lender, found = again.load(BOOT).live
    assert (lender.lending.pauses, lender.loan, found) == (1, None, borrower)


async def test_another_box_reads_a_status_that_has_entries_by_job_id(postgres):
    snapshot, by_job = build.snapshot([]), {7: "a reason"}
    pausing = Pausing(frozenset({"GPU-0"}), {"GPU-0": GIB}, GIB, by_job, by_job)
    entries = {"warned": {7: 1.5}, "stalled": by_job, "no_room": by_job, "pausing": pausing}
    status = BoxStatus(snapshot.policy, snapshot.box, **entries)
    colo, office = (Member(name, name, 1, "seat") for name in ("colo", "office"))
    with closing(Link(postgres.start().url(postgres.new_database()), timeout=60)) as link:
        await link.call(members.join_lab, colo, 0)
        await link.call(members.send_heartbeat, colo, status)
        found = (await link.call(members.box_statuses, office))["colo"]
    assert {name: getattr(found, name) for name in entries} == entries
