"""These test the bar of `max_gpus = 0`, deleted accounts, and the cap on preemptible jobs."""

from dataclasses import replace

import pytest

from gpud.config.sections import Config, Limits, UserSettings
from gpud.model.errors import Forbidden, Refused
from gpud.model.jobs.job import Kind
from gpud.scheduling import extension
from gpud.scheduling.admission import admit
from gpud.scheduling.planner import plan
from gpud.scheduling.resources import lab
from tests.harness.build import booking, cards, job, reservation, running, share, snapshot, spare
from tests.harness.planning import starts, stops, why
from tests.scheduling.quick_boxes import decisions, lender, quick

BARRED = Config(users={"a": UserSettings(max_gpus=0)})
GUEST = Config(users={"a": UserSettings(max_gpus=1, max_preemptible_gpus=1)})
BOX = cards(4)
HELD = running(reservation(9, "a"), BOX[3])
WAYS_IN = {
    "job": job(1),
    "run": job(1, kind=Kind.RUN),
    "no card": job(1, gpus=0),
    "share": share(1, 2),
    "quick": job(1, time_limit=60),
    "service": job(1, service=True),
    "preemptible": spare(1, "a"),
    "reservation": reservation(1),
    "inside a reservation": job(1, parent=HELD.id),
    "booking": booking(1, 1, BOX, "a"),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_barred_user_submits_nothing_and_what_waits_does_not_start(way):
    waiting = WAYS_IN[way]
    with pytest.raises(Forbidden, match="barred a with max_gpus = 0"):
        admit(snapshot(BOX, HELD, config=BARRED), [waiting], {HELD.id: HELD}, 0)
    assert starts(BOX, HELD, waiting)
    assert not starts(BOX, HELD, waiting, config=BARRED)
    assert why(waiting, BOX, HELD, config=BARRED).code == "barred"


@pytest.mark.parametrize("lenders_owner", "ac")
def test_a_barred_user_borrows_no_card_not_even_their_own(lenders_owner):
    jobs, usage = (lender(1, BOX[0], lenders_owner), quick(2, "a")), {"a": 0, "c": 1e6}
    assert decisions(BOX[:1], *jobs, usage=usage, now=3600) == [("move", 1)]
    assert decisions(BOX[:1], *jobs, usage=usage, now=3600, config=BARRED) == []


@pytest.mark.parametrize("holder", [job(1, time_limit=60), spare(1, "a", time_limit=60), HELD])
def test_what_a_barred_user_holds_goes_on_but_gets_no_more_time(holder):
    holder = holder if holder.attempt else running(holder, BOX[0])
    assert not stops(BOX, holder, config=BARRED)
    extension.check(snapshot(BOX, holder, config=BARRED), holder, 30, 1)
    with pytest.raises(Forbidden, match="barred"):
        extension.check(snapshot(BOX, holder, config=BARRED), holder, 7200, 1)


def test_the_booking_of_a_barred_or_deleted_user_blocks_no_card():
    booked, other = booking(1, 3e9, BOX[:1], "a"), job(2, "b")
    assert not starts(BOX[:1], booked, other)
    assert starts(BOX[:1], booked, other, config=BARRED) == [(2, [0])]
    ends_first = Config(users={"a": UserSettings(max_gpus=0, until=2.9e9)})
    assert not starts(BOX[:1], booked, other, config=ends_first)

    before = snapshot(BOX[:1], booked, other)
    after = plan(replace(before, policy=replace(before.policy, deleted_users={"a"})), 1)
    assert (after.starting, after.reason(booked).code) == ({2}, "no_account")


def test_preemptible_cards_have_a_cap_of_their_own():
    jobs = job(1), job(2), spare(3, "a"), spare(4, "a"), spare(5, "b")
    assert sorted(job_id for job_id, _ in starts(BOX, *jobs, config=GUEST)) == [1, 3, 5]
    reason = why(jobs[3], BOX, jobs[2], config=GUEST)
    assert (reason.code, reason.text) == ("user_cap", "a may hold only 1 card with --preemptible")
    with pytest.raises(Refused, match="raise max_preemptible_gpus"):
        admit(snapshot(BOX, config=GUEST), [spare(1, "a", gpus=2)], {}, 0)


def test_preemptible_shares_and_groups_count_for_the_cap():
    halves = [spare(n, "a", shared=True, gpu_mem=11 << 30) for n in (1, 2, 3)]
    assert len(starts(BOX, *halves, config=GUEST)) == 2
    config = Config(groups={"guests": UserSettings(max_preemptible_gpus=1)})
    groups = {"a": ["guests"], "b": ["guests"]}
    assert len(starts(BOX, spare(1, "a"), spare(2, "b"), config=config, groups=groups)) == 1


def test_a_cap_of_0_turns_preemptible_cards_off_and_nothing_else():
    config = Config(limits=Limits(max_preemptible_gpus=0))
    assert starts(BOX, spare(1, "a"), job(2), config=config) == [(2, [0])]
    with pytest.raises(Refused, match="no card with --preemptible"):
        admit(snapshot(BOX, config=config), [spare(1, "a")], {}, 0)


def test_the_preemptible_cap_holds_across_a_lab():
    elsewhere = lab.elsewhere([running(spare(1, "a"), BOX[0])], known=True)
    assert starts(BOX, spare(2, "a"), job(3), config=GUEST, elsewhere=elsewhere) == [(3, [0])]
    idle_lab = lab.elsewhere([], known=True)
    assert plan(snapshot(BOX, spare(2, "a"), config=GUEST, elsewhere=idle_lab), 1).claims == {2: 1}
