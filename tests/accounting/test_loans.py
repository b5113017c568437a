"""A paused job is neither charged nor measured, and its borrower is not charged for it."""

import pytest

from gpud.accounting.meter import Meter
from gpud.accounting.usage import Usage, interval_of
from gpud.model.cards.readings import Readings
from gpud.model.formats.quantities import GIB, HOUR
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Change
from gpud.model.jobs.loan import Loan, Method
from gpud.model.jobs.outcome import Outcome
from gpud.model.usage.span import Measurements
from tests.harness.build import card, job, running, share, snapshot

LENDER = lifecycle.set_rate(running(job(1, pausable=True), card(0)), 0.75, 0)
_LOAN = Loan(Method.FREEZE, 6 * GIB, since=35, until=100, borrower=2, borrower_user="b")
PAUSED = lifecycle.finish_pausing(lifecycle.lend(LENDER, _LOAN, 35), 35)
RESUMED = lifecycle.finish_resuming(PAUSED, 75)
BORROWER = running(share(2, 12, "b"), card(0), at=35)


def poll(meter, times, gib, *jobs):
    for now in times:
        on = card(0, readings=Readings(energy=100 * now, utilization=1, memory_used=gib * GIB))
        meter.note(snapshot([on], *jobs), now, longest_gap=30)


def commit(meter, before, after, now):
    meter.forget(stored := meter.closing([Change(before, after)], now))
    return stored


@pytest.mark.parametrize("restarts", [False, True])
def test_the_borrowers_time_energy_and_memory_are_its_own(restarts):
    poll(meter := Meter(), (0, 10, 20, 30), 6, LENDER)
    spans = commit(meter, LENDER, PAUSED, 35)
    poll(meter, (40, 50, 60, 70), 6 + 10, PAUSED, BORROWER)
    borrowed = commit(meter, BORROWER, lifecycle.finish(BORROWER, Outcome(75, exit_code=0)), 75)
    assert Measurements.of(borrowed) == Measurements(10 * GIB, 1, 4000, 0, 40)
    spans += commit(meter, PAUSED, RESUMED, 75)
    if restarts:
        meter = Meter(spans, meter.histories.unsaved)
    poll(meter, (80, 90, 100), 6, RESUMED)
    if not restarts:
        assert meter.reading().job_energy["token-1", "GPU-0"] == 6000
    spans += commit(meter, RESUMED, lifecycle.finish(RESUMED, Outcome(100, exit_code=0)), 100)
    assert [(span.start, span.end) for span in spans] == [(0, 35), (75, 100)]
    assert Measurements.of(spans).peak_memory == 6 * GIB
    assert meter.histories.unsaved[1].length == 60


def test_a_lender_that_ended_while_no_daemon_ran_holds_its_card_only_after_its_resume():
    ended_paused, ended_later = (
        lifecycle.finish(each, Outcome(100, exit_code=0)) for each in (PAUSED, RESUMED)
    )
    assert commit(Meter(), PAUSED, ended_paused, 500) == []
    assert [(s.start, s.end) for s in commit(Meter(), PAUSED, ended_later, 500)] == [(75, 100)]


def test_the_total_rises_by_the_discounted_rate_and_stands_still_in_a_pause():
    usage = Usage({})
    totals = [usage.totals([LENDER], 35)["a"]]
    usage.charge(interval_of(LENDER, 35), HOUR)
    totals += [usage.totals([each], now)["a"] for each, now in ((PAUSED, 75), (RESUMED, 100))]
    assert totals == [0.75 * 35, 0.75 * 35, 0.75 * 60]
