from dataclasses import replace

import pytest

from gpud.model.cards.card import Drain
from gpud.model.errors import Refused
from gpud.model.formats.quantities import DAY, GIB, HOUR, MINUTE
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Booking
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.state import State
from gpud.model.options import SlurmTerms
from gpud.model.planning.action import Stop
from gpud.model.planning.estimates import Estimate
from gpud.model.planning.window import Window
from gpud.scheduling import extension
from gpud.scheduling.admission import admit
from gpud.scheduling.forecast.explanation import explain
from gpud.scheduling.forecast.forecast import Forecast
from gpud.scheduling.planner import plan, why_not_lending
from gpud.scheduling.resources.maintenance import overrunning
from tests.harness.build import (
    booking,
    cards,
    job,
    past,
    reservation,
    running,
    share,
    snapshot,
    spare,
)
from tests.harness.planning import starts, stops, why
from tests.scheduling.quick_boxes import box, decisions, lender, lent, quick

BOX, NINE = cards(2), 9 * HOUR
REBOOT = Window("root", NINE, "new driver", until_reboot=True)
CARD_0 = replace(REBOOT, cards=(BOX[0].uuid,))
SURVIVORS = [
    spare(1, "a"),
    job(1, retries=1),
    job(1, requeue=True, time_limit=DAY),
    job(1, service=True),
    job(1, slurm=SlurmTerms(requeue=True)),
]


def changes(state, waiting):
    steps = explain(state, waiting, 1)
    while True:
        try:
            next(steps)
        except StopIteration as done:
            return [each.change for each in done.value.alternatives if each.start is None]


@pytest.mark.parametrize(
    ("waiting", "earlier", "may_start"),
    [
        (job(1, time_limit=NINE - 32), [], True),
        (job(1, time_limit=NINE - 29), [], False),
        (job(1), [], False),
        (job(1, gpus=0), [], False),
        (job(1), [past(4 * HOUR)], True),
        (job(1), [past(1, name="nvidia-smi")], False),
        (job(1), [past(HOUR), past(HOUR), past(5 * HOUR)], False),
        (job(1, time_limit=DAY), [past(HOUR)], True),
        (reservation(1, time_limit=NINE - 1), [], True),
        (reservation(1, time_limit=DAY), [past(MINUTE)], False),
        *((survivor, [], True) for survivor in SURVIVORS),
    ],
)
def test_which_jobs_start_before_a_window(waiting, earlier, may_start):
    assert bool(starts(BOX, waiting, *earlier, window=REBOOT)) == may_start
    assert starts(BOX, waiting, *earlier)


def test_a_job_that_is_kept_out_is_told_why_and_holds_up_no_other():
    assert why(job(1), BOX, window=REBOOT, now=HOUR).text == (
        "it has no time limit (--time), and might not end before the maintenance in 8h (new driver)"
    )
    long, short = job(1, time_limit=DAY), job(2, time_limit=HOUR)
    assert starts(BOX, long, short, job(3), job(4, retries=1), window=REBOOT) == [
        (2, [0]),
        (4, [1]),
    ]


@pytest.mark.parametrize("waiting", [job(1, time_limit=1), job(1, gpus=0), *SURVIVORS])
def test_nothing_starts_during_a_window_and_all_goes_on_at_its_end(waiting):
    window = replace(REBOOT, end=10 * HOUR)
    assert why(waiting, BOX, window=window, now=NINE).code == "maintenance"
    assert starts(BOX, waiting, window=window, now=10 * HOUR)
    times = [plan(snapshot(BOX, window=window), now).next_deadline for now in (1, NINE, DAY)]
    assert times == [NINE, 10 * HOUR, None]


def test_a_window_for_one_card_leaves_the_rest_of_the_box_alone():
    jobs = job(1), job(2), job(3, gpus=0), job(4, time_limit=HOUR)
    assert sorted(starts(BOX, *jobs, window=CARD_0)) == [(1, [1]), (3, []), (4, [0])]
    assert sorted(starts(BOX, *jobs, window=CARD_0, now=NINE)) == [(1, [1]), (3, [])]
    assert why(job(2), BOX, running(job(1), BOX[1]), window=CARD_0).code == "maintenance"
    assert why(job(2, gpus=2), BOX, window=CARD_0).code == "maintenance"


def test_only_a_drain_of_the_whole_box_holds_jobs_with_no_card():
    named = [replace(card, drain=Drain("root")) for card in BOX]
    whole = [replace(card, drain=Drain("root", "dust", whole_box=True)) for card in BOX]
    assert why(job(1, gpus=0), whole).text == "the box is drained by root (dust)"
    assert starts(named, job(1, gpus=0)) == starts([whole[0], BOX[1]], job(1, gpus=0)) == [(1, [])]


def test_a_job_in_a_reservation_that_ends_in_time_needs_no_limit_of_its_own():
    for length, started in ((HOUR, [(2, [0])]), (DAY, [])):
        held = running(reservation(1, time_limit=length), BOX[0])
        assert starts(BOX, held, job(2, parent=1), window=REBOOT) == started


def test_what_may_overrun_includes_cardless_jobs_and_bookings():
    jobs = (
        running(job(1, time_limit=HOUR), BOX[0]),
        running(job(2), BOX[1]),
        running(job(3, gpus=0)),
        booking(4, NINE - MINUTE, BOX),
        booking(5, DAY, BOX),
    )
    assert overrunning(snapshot(BOX, *jobs, window=REBOOT), 1) == [2, 3, 4]
    assert overrunning(snapshot(BOX, *jobs, window=CARD_0), 1) == [4]


def test_a_booking_in_the_window_is_tentative_and_a_new_one_is_refused():
    across = booking(1, NINE - MINUTE, BOX)
    assert why(across, BOX, window=REBOOT).code == "booking_tentative"
    assert why(booking(1, DAY, BOX), BOX, window=REBOOT).code == "booking_firm"
    assert starts(BOX, across, window=REBOOT, now=NINE - MINUTE) == [(1, [0])]
    draft = reservation(0, booking=Booking(NINE))
    with pytest.raises(Refused, match=r"overlap the maintenance .*\(new driver\)"):
        admit(snapshot(BOX, window=REBOOT), [draft], {}, 1)
    assert admit(snapshot(BOX, window=CARD_0), [draft], {}, 1)


def test_a_booking_after_the_window_stays_firm_during_it():
    later = booking(1, DAY, BOX, gpus=2)
    for window in (REBOOT, CARD_0):
        assert why(later, BOX, window=window, now=NINE).code == "booking_firm"
    assert why(job(2), BOX, later, window=CARD_0, now=NINE).code == "booked"


def test_the_cards_that_another_box_shows_as_drained_come_back_in_its_forecast():
    window = Window("root", 0, end=NINE)
    other = snapshot(window.drained(BOX, 1), job(1), window=window)
    assert Forecast(other, 1).start_of(job(1)).at == NINE


def test_a_job_cannot_be_extended_into_the_window():
    short = running(job(1, time_limit=HOUR), BOX[0])
    with pytest.raises(Refused, match=r"(?s)overlap the maintenance.*It can have 7h ?59m more"):
        extension.check(snapshot(BOX, short, window=REBOOT), short, DAY, 1)
    late = running(job(1, time_limit=DAY), BOX[0])
    extension.check(snapshot(BOX, late, window=REBOOT), late, 2 * DAY, 1)


def test_no_loan_makes_its_lender_overrun():
    one = cards(1)
    for limit, lends in ((NINE - 5 * MINUTE, False), (HOUR, True), (None, True)):
        found = decisions(one, lender(1, one[0], time_limit=limit), quick(2), window=REBOOT)
        assert found == [("move", 1)] * lends
    retried = quick(2, retries=1)
    assert decisions(one, lender(1, one[0]), retried, window=REBOOT, now=NINE - MINUTE) == []


@pytest.mark.parametrize(
    ("lenders_limit", "borrower", "now", "more"),
    [
        (NINE - 31 * MINUTE, quick(2), 1, "19m"),
        (None, quick(2, retries=1), NINE - 30 * MINUTE, "19m"),
    ],
)
def test_no_longer_loan_makes_its_lender_overrun(lenders_limit, borrower, now, more):
    one = cards(1)
    paused = lent(lender(1, one[0], time_limit=lenders_limit), at=now, until=now + 630)
    borrower = running(borrower, one[0], at=now)
    with pytest.raises(Refused, match=rf"(?s)pause of job 1 would overlap.*have {more} more"):
        extension.check(box(one, paused, borrower, window=REBOOT), borrower, HOUR, now)


def test_a_job_is_not_said_to_lend_once_its_window_has_begun():
    running_on = lender(1, BOX[0])
    before, during = (
        why_not_lending(box(BOX, running_on, window=CARD_0), running_on, now) for now in (1, NINE)
    )
    assert (before, during) == (None, "its card is out of service")


@pytest.mark.parametrize("survivor", SURVIVORS)
def test_nothing_is_stopped_unless_the_admin_says_so(survivor):
    jobs = running(survivor, BOX[0]), running(job(2), BOX[1])
    stopping = replace(REBOOT, stop=True)
    assert stops(BOX, *jobs, window=REBOOT, now=NINE) == stops(BOX, *jobs, window=stopping) == []
    assert len(stops(BOX, *jobs, window=replace(CARD_0, stop=True), now=NINE)) == 1
    actions = plan(snapshot(BOX, *jobs, window=stopping), NINE).actions
    endings = [action.ending for action in actions if isinstance(action, Stop)]
    stopped = [lifecycle.stop(*pair, NINE) for pair in zip(jobs, endings, strict=True)]
    states = [lifecycle.finish(each, Outcome(NINE, cause="stop")).state for each in stopped]
    assert states == [State.PENDING, State.CANCELLED]


@pytest.mark.parametrize("survivor", SURVIVORS)
def test_the_reboot_of_a_window_queues_a_job_again_and_uses_up_nothing(survivor):
    reboot = Outcome(NINE, cause="reboot")
    after = lifecycle.finish(running(survivor, BOX[0]), reboot, in_window=True)
    assert (after.state, after.retries_used > 0) == (State.PENDING, survivor.options.service)
    assert lifecycle.finish(running(job(2), BOX[0]), reboot, in_window=True).state is State.LOST


@pytest.mark.parametrize(
    ("window", "now", "expected"),
    [
        (REBOOT, 1, Estimate(10 * HOUR, uncertain=True)),
        (Window("root", NINE, end=12 * HOUR), 1, Estimate(12 * HOUR, uncertain=False)),
        (Window("root", NINE), 1, None),
        (REBOOT, NINE, None),
    ],
)
def test_a_forecast_includes_the_window(window, now, expected):
    assert Forecast(snapshot(BOX, job(1), window=window), now).start_of(job(1)) == expected


def test_a_rough_estimate_does_not_fall_in_the_window():
    jobs = [job(n, time_limit=2 * MINUTE) for n in range(1, 601)]
    forecast = Forecast(snapshot(BOX, *jobs, window=Window("root", NINE, end=DAY)), 1)
    assert forecast.start_of(jobs[-1]) == Estimate(DAY, uncertain=True)
    assert not forecast.reached(jobs[-1])


def test_why_offers_the_time_limit_that_ends_before_a_window_or_a_far_booking():
    assert "with --time 6h" in changes(snapshot(BOX, job(1), window=REBOOT), job(1))
    booked = snapshot(BOX, job(1), booking(2, 30 * DAY, BOX, gpus=2))
    assert "with --time 29d" in changes(booked, job(1))


def test_why_offers_no_change_that_would_be_refused():
    warned = job(1, time_limit=DAY, warn=7 * HOUR)
    assert changes(snapshot(BOX, warned, window=REBOOT), warned) == ["with --preemptible"]
    full = [running(share(n, 4), BOX[n]) for n in (0, 1)]
    pausable = job(2, gpu_mem=4 * GIB, pausable=True)
    assert changes(snapshot(BOX, *full, pausable), pausable) == []
    far = snapshot(BOX, *full, job(2), window=Window("root", 20 * 365 * DAY))
    assert changes(far, job(2)) == []
