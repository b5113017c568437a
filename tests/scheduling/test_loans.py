from dataclasses import replace

import pytest

from gpud.config.sections import Config, Limits
from gpud.model.cards.card import Drain
from gpud.model.edits import Edit
from gpud.model.errors import BadInput, Refused
from gpud.model.formats.quantities import DAY, GIB, HOUR, MINUTE
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Kind
from gpud.model.jobs.loan import Method
from gpud.model.planning.action import Lend, SetRate, Stop, Warn, WarnOfMemory
from gpud.model.planning.backlog import Backlog
from gpud.scheduling import edits, extension
from gpud.scheduling.forecast.forecast import Forecast
from gpud.scheduling.planner import plan, why_not_lending
from gpud.scheduling.quick_hint import Hint, quick_hint
from gpud.scheduling.resources.outside_use import outside_cards
from tests.harness.build import booking, cards, job, occupied, reservation, running, spare
from tests.scheduling.quick_boxes import box, decisions, lender, lent, quick, terms

ONE, TWO, THREE = cards(1), cards(2), cards(3)
LENDER = lender(1, ONE[0])


def test_a_share_that_fits_with_a_margin_freezes_the_lender_and_all_else_moves_it():
    assert decisions(ONE, LENDER, quick(2, gib=17)) == [("freeze", 1)]
    assert decisions(ONE, LENDER, quick(2, gib=17.1)) == [("move", 1)]
    assert decisions(ONE, LENDER, quick(2)) == [("move", 1)]
    assert decisions(ONE, LENDER, quick(2, gib=17), movable=False) == [("freeze", 1)]
    assert decisions(ONE, LENDER, quick(2, gib=17.1), movable=False) == []
    assert decisions([replace(ONE[0], exclusive=True)], LENDER, quick(2, gib=4)) == [("move", 1)]


def test_the_borrower_starts_only_once_the_lender_has_paused():
    first = plan(box(ONE, LENDER, quick(2)), 1)
    assert first.reason(quick(2)).code == "pausing"
    (loan,) = (action.loan for action in first.actions if isinstance(action, Lend))
    assert (loan.borrower, loan.borrower_user, loan.memory) == (2, "b", 6 * GIB)
    pausing = lifecycle.lend(LENDER, loan, 1)
    assert decisions(ONE, pausing, quick(2), now=5) == []
    paused = lifecycle.finish_pausing(pausing, 9)
    assert decisions(ONE, paused, quick(2), now=9) == [("start", 2, 0)]


@pytest.mark.parametrize(
    "doubt",
    [
        {"config": terms(lend=False)},
        {"pausing": {"unpausable": {1: "it is a container"}}},
        {"pausing": {"memory_used": {}, "unmovable": {1: "it has two processes"}}},
        {"unconfirmed": ["GPU-0"]},
        {"shutting_down": True},
        {"stalled": {2: "its launch failed"}},
        {"usage": {"a": 100, "b": 101}},
        {"cards": [replace(ONE[0], drain=Drain("root"))]},
        {"cards": [occupied(ONE[0], "a")]},
        {"cards": [occupied(ONE[0], "c")]},
    ],
)
def test_when_in_doubt_no_job_is_paused(doubt):
    fields = {name: value for name, value in doubt.items() if name != "cards"}
    assert decisions(doubt.get("cards", ONE), LENDER, quick(2, gib=4), **fields) == []


@pytest.mark.parametrize(
    "waiting",
    [
        job(2, "b"),
        quick(2, time_limit=HOUR + 1),
        quick(2, requeue=True, requeues=1),
        reservation(2, "b", time_limit=60),
        spare(2, "b", time_limit=60),
    ],
    ids=["no limit", "too long", "requeued", "reservation", "preemptible"],
)
def test_only_a_quick_job_borrows(waiting):
    assert decisions(ONE, LENDER, waiting) == []
    assert decisions(ONE, lent(LENDER), waiting) == [("resume", 1)]


def test_only_a_pausable_job_lends_and_a_free_or_preemptible_card_comes_first():
    assert decisions(ONE, running(job(1), ONE[0]), quick(2)) == []
    assert decisions(TWO, LENDER, quick(2)) == [("start", 2, 1)]
    assert decisions(TWO, LENDER, running(spare(3), TWO[1]), quick(2)) == []


def test_a_job_lends_to_its_owner_or_to_a_user_who_has_used_no_more():
    assert decisions(ONE, LENDER, quick(2, "a")) == [("move", 1)]
    assert decisions(ONE, LENDER, quick(2, "b"), usage={"a": 5, "b": 5}) == [("move", 1)]
    assert decisions(ONE, LENDER, quick(2, "c")) == []


def test_the_heaviest_user_lends_first_to_the_lightest_unless_a_job_is_paused_already():
    lenders = LENDER, lender(2, THREE[1], "c"), lender(3, THREE[2], "b")
    assert decisions(THREE, *lenders, quick(4)) == [("move", 2)]
    assert decisions(THREE, lent(LENDER), *lenders[1:], quick(4)) == [("start", 4, 0)]
    assert decisions(ONE, lent(LENDER), quick(4, "a"), quick(5, "b")) == [("start", 5, 0)]


def test_a_quick_job_is_found_behind_long_jobs_in_its_queue():
    ahead = [quick(n, time_limit=DAY) for n in range(2, 40)]
    assert decisions(ONE, lent(LENDER), *ahead, quick(40)) == [("start", 40, 0)]


def test_a_pass_is_given_only_the_short_jobs_of_a_queue_however_that_changes():
    def short(backlog, most=HOUR):
        return [list(jobs) for jobs in backlog.queues_with_limit(most).values()]

    backlog = Backlog([quick(2, time_limit=DAY), quick(3), job(4, "b")])
    assert short(backlog) == [[3]]
    backlog.add(quick(5))
    backlog.add(quick(6, time_limit=DAY))
    copy = backlog.copy()
    backlog.remove(3)
    assert (short(backlog), short(copy)) == ([[5]], [[3, 5]])
    backlog.add(quick(1))
    assert (short(backlog), short(backlog, DAY)) == ([[1, 5]], [[1, 2, 5, 6]])
    for job_id in (1, 5):
        backlog.remove(job_id)
    assert (short(backlog, DAY), short(backlog)) == ([[2, 6]], [])


def test_a_multi_card_job_combines_free_cards_with_several_lenders_or_pauses_none():
    other, wide = lender(2, THREE[1]), quick(3, gpus=3)
    assert sorted(decisions(THREE, LENDER, other, wide)) == [("move", 1), ("move", 2)]
    assert decisions(THREE, lent(LENDER), lent(other), wide) == [("start", 3, 0, 1, 2)]
    assert decisions(THREE, LENDER, running(job(2), THREE[1]), wide) == []


def test_a_lent_card_has_one_borrower_and_then_goes_back_before_any_long_job():
    borrower = running(quick(2, gib=4), ONE[0])
    paused = lent(LENDER, Method.FREEZE)
    assert decisions(ONE, paused, borrower, quick(3, gib=4)) == []
    assert decisions(ONE, paused, job(3, "b"), quick(4)) == [("resume", 1)]
    assert decisions(ONE, paused, job(3, "b"), quick(4, gib=4)) == [("start", 4, 0)]


def test_a_card_with_memory_left_behind_gets_no_further_borrower():
    left = {"memory_used": {"GPU-0": 21 * GIB}}
    for method in Method:
        assert decisions(ONE, lent(LENDER, method), quick(2, gib=4), pausing=left) == [
            ("resume", 1)
        ]


def test_a_loan_starts_only_if_the_borrowers_time_and_grace_fit_in_the_pause():
    last_moment = 2 * HOUR - 10 * MINUTE - 30
    assert decisions(ONE, lent(LENDER), quick(2), now=last_moment) == [("start", 2, 0)]
    assert decisions(ONE, lent(LENDER), quick(2), now=last_moment + 1) == [("resume", 1)]
    assert decisions(ONE, lent(LENDER), quick(2, grace=31), now=last_moment) == [("resume", 1)]
    shorter = quick(3, time_limit=MINUTE)
    assert decisions(ONE, lent(LENDER), quick(2), shorter, now=last_moment + 1) == [("start", 3, 0)]
    assert decisions(ONE, LENDER, quick(2), config=terms(max_pause=10 * MINUTE)) == []


def test_a_lender_rests_after_each_pause():
    resumed = lifecycle.finish_resuming(lent(LENDER), 100)
    assert decisions(ONE, resumed, quick(2), now=699) == []
    assert plan(box(ONE, resumed, quick(2)), 699).next_deadline == 700
    assert decisions(ONE, resumed, quick(2), now=700) == [("move", 1)]


def test_a_cancelled_lender_waits_for_its_borrower_and_gets_no_other():
    cancelled = lifecycle.stop(lent(LENDER), lifecycle.cancelled_by("a"), 1)
    assert decisions(ONE, cancelled, running(quick(2), ONE[0]), quick(3)) == []
    assert decisions(ONE, cancelled, quick(3)) == [("resume", 1)]
    assert lifecycle.finish_resuming(cancelled, 2).state == "stopping"


def test_host_memory_is_booked_for_each_job_that_is_moved_out():
    both = LENDER, lender(2, TWO[1]), quick(3), quick(4)
    assert decisions(TWO, *both, used=20) == [("move", 2), ("move", 1)]
    assert decisions(TWO, *both, used=20, pausing={"available_memory": 40 * GIB}) == [("move", 2)]
    assert decisions(TWO, *both, used=20, pausing={"available_memory": 21 * GIB}) == []
    declared = running(job(5, gpus=0, mem=50 * GIB))
    assert decisions(TWO, *both, declared, used=20) == []
    paused, borrower = lent(LENDER, gib=20), running(quick(2), ONE[0])
    assert decisions(ONE, paused, borrower, job(5, gpus=0, mem=50 * GIB)) == []


def test_an_owner_at_their_cap_can_borrow_only_their_own_card():
    capped = Config(limits=Limits(max_gpus=1))
    heavier = lender(2, TWO[1], "c")
    assert decisions(TWO, LENDER, heavier, quick(3, "a"), config=capped) == [("move", 1)]
    assert decisions(TWO, running(job(1), TWO[0]), heavier, quick(3, "a"), config=capped) == []


def test_a_loan_never_makes_a_lender_end_after_a_booking_begins():
    limited = lender(1, ONE[0], time_limit=HOUR)
    for start, expected in ((HOUR + 11 * MINUTE, []), (HOUR + 12 * MINUTE, [("move", 1)])):
        assert decisions(ONE, limited, booking(3, start, ONE), quick(2)) == expected
    assert decisions(TWO, limited, booking(3, HOUR + 60, TWO), quick(2, cards=(0,))) == [
        ("move", 1)
    ]


def test_there_is_no_loan_on_the_cards_of_a_protected_job():
    jobs = LENDER, lender(2, TWO[1]), job(3, "c", gpus=2), quick(4)
    assert decisions(TWO, *jobs, now=3 * DAY - 1) == [("move", 2)]
    assert decisions(TWO, *jobs, now=3 * DAY) == []


def rates(*arguments, now=1, **fields):
    actions = plan(box(*arguments, **fields), now).actions
    return [action.rate for action in actions if isinstance(action, SetRate)]


def test_a_job_has_the_discount_exactly_while_it_could_lend():
    assert rates(ONE, LENDER) == rates(ONE, LENDER, movable=False, used=21) == [0.75]
    assert rates(ONE, LENDER, config=terms(charge=0.5)) == [0.5]
    assert rates(ONE, LENDER, movable=False, used=22) == []
    discounted = lifecycle.set_rate(LENDER, 0.75, 500)
    assert (discounted.charge, lent(discounted).charge) == (0.75, 0)
    assert rates(ONE, discounted, now=501) == []
    assert rates(ONE, discounted, now=501, movable=False, used=22) == [1]
    assert rates(ONE, discounted, now=501, config=terms(lend=False)) == [1]
    (changed,) = edits.apply(box(ONE, discounted), Edit((1,), pausable=False), {1: discounted}, 501)
    assert rates(ONE, changed, now=501) == [1]


def test_a_job_has_no_discount_while_a_promise_rules_out_a_loan_of_its_card():
    limited = lender(1, ONE[0], time_limit=DAY)
    assert rates(ONE, limited, booking(3, DAY + HOUR, ONE)) == [0.75]
    assert rates(ONE, limited, booking(3, DAY + 60, ONE)) == []
    assert "booking" in why_not_lending(box(ONE, limited, booking(3, DAY + 60, ONE)), limited, 1)
    jobs = LENDER, running(job(2), TWO[1]), job(3, "c", gpus=2)
    assert rates(TWO, *jobs, now=3 * DAY - 1) == [0.75]
    assert rates(TWO, *jobs, now=3 * DAY) == []
    assert "promised to job 3" in why_not_lending(box(TWO, *jobs), LENDER, 3 * DAY)
    assert rates(ONE, LENDER, config=terms(max_pause=31)) == [0.75]
    assert rates(ONE, LENDER, config=terms(max_pause=30)) == []


def test_what_an_owner_starts_by_hand_on_a_lent_card_is_charged_as_use_outside_the_queue():
    by_hand = [occupied(ONE[0], "a")]
    assert outside_cards(box(by_hand, LENDER)) == {}
    assert outside_cards(box(by_hand, lent(LENDER), running(quick(2), ONE[0]))) == {"a": 1}


def test_a_job_whose_memory_keeps_changing_gets_the_discount_back_after_a_minute():
    full_rate = lifecycle.set_rate(LENDER, 1, 500)
    assert (rates(ONE, full_rate, now=559), rates(ONE, full_rate, now=560)) == ([], [0.75])


def test_the_time_limit_and_the_idle_clock_stop_during_a_pause():
    paused = lent(lender(1, ONE[0], time_limit=3 * HOUR), at=2 * HOUR)
    assert paused.running_time(4 * HOUR) == 2 * HOUR
    resumed = lifecycle.finish_resuming(paused, 4 * HOUR)
    assert resumed.deadline == 5 * HOUR

    def is_warned(each, minutes, idle):
        snapshot = box(ONE, each, job(2, "b"), idle={"GPU-0": idle * MINUTE})
        return any(isinstance(a, Warn) for a in plan(snapshot, 4 * HOUR + minutes * MINUTE).actions)

    assert not is_warned(paused, 0, idle=999)
    assert (is_warned(resumed, 59, idle=999), is_warned(resumed, 60, idle=999)) == (False, True)
    (lend,) = plan(box(ONE, LENDER, quick(2), idle={"GPU-0": 40 * MINUTE}), HOUR).actions[1:]
    resumed = lifecycle.finish_resuming(lifecycle.lend(LENDER, lend.loan, HOUR), 4 * HOUR)
    assert (is_warned(resumed, 19, idle=19), is_warned(resumed, 20, idle=20)) == (False, True)
    assert not is_warned(resumed, 30, idle=25)


def test_a_pause_does_not_bring_a_second_warning_about_the_same_idle_time():
    assert plan(box(ONE, lent(LENDER), warned={1: 0}), 1).idlers == {1}


def test_the_limit_of_a_paused_job_is_compared_with_the_time_that_it_has_run():
    paused = lent(lender(1, ONE[0], time_limit=3 * HOUR), at=2 * HOUR, until=3 * HOUR)

    def edit(limit, now):
        return edits.apply(box(ONE, paused), Edit((1,), {"time_limit": limit}), {1: paused}, now)

    with pytest.raises(Refused, match="would stop it at once"):
        edit(2 * HOUR - 1, now=2 * HOUR + 60)
    # A job that waits for room on its card stays paused long after its borrower has gone.
    assert edit(4 * HOUR, now=DAY)[0].request.time_limit == 4 * HOUR


@pytest.mark.parametrize(
    ("gib", "expected"), [(4, []), (9, [WarnOfMemory]), (18, [WarnOfMemory, Stop])]
)
def test_a_borrower_is_held_to_its_share_and_its_frozen_lender_is_never_stopped(gib, expected):
    card = occupied(occupied(ONE[0], "a", 6144, job_id=1), "b", gib * 1024, pid=7, job_id=2)
    jobs = lent(LENDER, Method.FREEZE, until=630), running(quick(2, gib=4), ONE[0])
    actions = plan(box([card], *jobs), 1).actions
    assert [(type(action), action.job_id) for action in actions] == [(k, 2) for k in expected]


def test_a_borrower_extends_only_within_the_quick_limit_the_pause_and_the_bookings():
    def refusal(limit, *others, at=0, lender_limit=None):
        borrower = running(quick(2), ONE[0], at=at)
        paused = lent(lender(1, ONE[0], time_limit=lender_limit), until=at + 630)
        with pytest.raises(Refused) as error:
            extension.check(box(ONE, paused, borrower, *others), borrower, limit, at + 1)
        return str(error.value)

    assert "borrowed, so it may run for 1h at most\nIt can have 50m more" in refusal(2 * HOUR)
    assert "paused for 2h at most\nIt can have 19m more" in refusal(HOUR, at=90 * MINUTE)
    assert "booking 3" in refusal(HOUR, booking(3, 90 * MINUTE, ONE), lender_limit=HOUR)


def test_a_lender_shows_the_new_end_of_a_borrower_that_was_extended():
    jobs = lent(LENDER, until=630), running(quick(2, time_limit=HOUR), ONE[0])
    (action,) = plan(box(ONE, *jobs), 1).actions
    assert action.loan.until == HOUR + 30


def test_only_a_batch_job_with_one_whole_card_can_be_made_pausable():
    def edit(target):
        return edits.apply(box(TWO, target), Edit((1,), pausable=True), {1: target}, 1)

    for target in (job(1), running(job(1), TWO[0])):
        assert edit(target)[0].options.pausable
    for target in (running(job(1, gpus=2), *TWO), quick(1, gib=4), spare(1), job(1, gpus=0)):
        with pytest.raises(BadInput, match="--pausable"):
            edit(target)
    for target in (job(1, kind=Kind.RUN), reservation(1)):
        with pytest.raises(Refused):
            edit(target)


def test_a_forecast_includes_loans_and_the_time_that_they_add_to_the_lender():
    limited = lender(1, ONE[0], time_limit=DAY)
    waiting = quick(2), quick(3), job(4, "b")
    forecast = Forecast(box(ONE, limited, *waiting), 100)
    assert [forecast.start_of(each).at for each in waiting] == [130, 730, DAY + 1245]
    during = box(
        ONE, lent(limited, at=130, until=760), running(quick(2), ONE[0], at=130), *waiting[1:]
    )
    assert [Forecast(during, 200).start_of(each).at for each in waiting[1:]] == [730, DAY + 1215]


@pytest.mark.parametrize(
    ("waiting", "fields", "hint"),
    [
        (job(2, "b"), {}, Hint(HOUR, None)),
        (job(2, "b"), {"movable": False}, Hint(HOUR, 17 * GIB)),
        (job(2, "b", gpu_mem=8 * GIB), {"movable": False}, Hint(HOUR, 8 * GIB)),
        (quick(2), {"movable": False}, Hint(None, 17 * GIB)),
        (quick(2, gib=20), {"movable": False}, Hint(None, 17 * GIB)),
        (job(2, "b"), {"config": terms(max_pause=HOUR)}, Hint(30 * MINUTE, None)),
        (quick(2), {}, None),
        (job(2, "c"), {}, None),
        (job(2, "b", pausable=True), {"movable": False}, None),
        (job(2, "b", time_limit=DAY, warn=2 * HOUR), {}, None),
        (reservation(2, "b", time_limit=DAY), {}, None),
    ],
)
def test_a_hint_gives_the_least_change_that_starts_a_job_now(waiting, fields, hint):
    assert quick_hint(box(ONE, LENDER, waiting, **fields), waiting, 1) == hint


def test_no_job_is_paused_while_the_borrower_still_waits_for_a_preempted_job():
    jobs = LENDER, running(spare(2), TWO[1]), quick(3, gpus=2)
    assert decisions(TWO, *jobs) == []
    assert plan(box(TWO, *jobs), 1).reason(jobs[2]).code == "displacing"


def test_a_booking_that_is_due_stops_loans_and_a_one_card_job_that_waits_long_does_not():
    assert decisions(ONE, LENDER, booking(3, 1, ONE), quick(2, gib=4), now=2) == []
    assert decisions(ONE, LENDER, job(3, "c"), quick(2, gib=4), now=4 * DAY) == [("freeze", 1)]


def test_a_job_with_no_card_gets_no_hint_beside_a_lender():
    waiting = job(2, "b", gpus=0, start=HOUR)
    assert quick_hint(box(ONE, LENDER, waiting), waiting, 1) is None
