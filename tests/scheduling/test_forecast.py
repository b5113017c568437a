import gc
import random
import weakref

import pytest

from gpud.model.cards.card import Drain
from gpud.model.formats.quantities import DAY, HOUR
from gpud.model.jobs import lifecycle
from gpud.model.planning.estimates import Estimate
from gpud.model.sweep import Sweep
from gpud.scheduling import planner
from gpud.scheduling.forecast.explanation import explain
from gpud.scheduling.forecast.forecast import Forecast
from gpud.scheduling.forecast.simulation import Simulation
from tests.harness import build
from tests.harness.build import card, cards, job, occupied, past, running, snapshot

BOX = cards(2)


def start_of(waiting, box, *others, now=0, **fields):
    return Forecast(snapshot(box, waiting, *others, **fields), now).start_of(waiting)


def explained(waiting, box, *others, **fields):
    steps = explain(snapshot(box, waiting, *others, **fields), waiting, 0)
    while True:
        try:
            next(steps)
        except StopIteration as done:
            return done.value


@pytest.mark.parametrize(
    ("others", "now", "estimate"),
    [
        ([running(job(1, time_limit=500), card(0))], 0, Estimate(500, uncertain=False)),
        ([running(build.reservation(1), card(0))], 0, Estimate(HOUR, uncertain=False)),
        ([running(job(1), card(0)), past(700)], 0, Estimate(700, uncertain=True)),
        ([running(job(1), card(0))], 0, Estimate(HOUR, uncertain=True)),
        ([running(job(1), card(0))], DAY, Estimate(2 * DAY, uncertain=True)),
        ([running(build.spare(1), card(0))], 0, Estimate(30, uncertain=False)),
        ([build.booking(1, DAY, [card(0)])], 0, Estimate(DAY + HOUR, uncertain=False)),
    ],
)
def test_an_estimate_is_marked_when_it_rests_on_a_guess(others, now, estimate):
    assert start_of(job(9, "b"), [card(0)], *others, now=now) == estimate


def test_a_forecast_and_its_copy_of_the_backlog_are_freed_without_the_collector():
    waiting = [job(number) for number in range(1, 300)]
    gc.disable()
    try:
        forecast = Forecast(snapshot([card(0)], *waiting), 0)
        assert forecast.start_of(waiting[-1]).uncertain
        alive = weakref.ref(forecast)
        del forecast
        assert alive() is None
    finally:
        gc.enable()


def test_a_displacement_takes_its_grace_period_however_short_the_job_seems():
    lent = running(build.spare(1, grace=240), card(0))
    assert start_of(job(9), [card(0)], lent, past(5, "c")) == Estimate(240, uncertain=False)


@pytest.mark.parametrize(("warned", "left"), [({}, 900), ({1: 2 * HOUR - 800}, 100)])
def test_the_end_of_an_idle_reservation_is_foreseen(warned, left):
    held = running(build.reservation(1, time_limit=DAY), card(0))
    found = start_of(job(9), [card(0)], held, now=2 * HOUR, idle={"GPU-0": HOUR}, warned=warned)
    assert found == Estimate(2 * HOUR + left, uncertain=True)


def test_a_job_in_a_booking_starts_when_that_does():
    booked = build.booking(1, DAY, BOX, "a")
    assert start_of(job(2, parent=1), BOX, booked) == Estimate(DAY, uncertain=False)


def test_outside_use_is_guessed_at_but_what_waits_for_a_person_is_not():
    assert start_of(job(1), [occupied(card(0))]) == Estimate(HOUR, uncertain=True)
    assert start_of(job(1), [card(0, drain=Drain("root"))]) is None
    assert start_of(lifecycle.hold(job(1), "a"), BOX) is None


@pytest.mark.parametrize("length", [3, 1500])
def test_a_chain_is_followed_to_its_end(length):
    links = [
        job(i, after=((i - 1, i - 1),), blocked=True, time_limit=10) for i in range(2, length + 1)
    ]
    assert start_of(links[-1], BOX, job(1, time_limit=10), *links[:-1]).at == 10 * (length - 1)


def random_queue(seed, size):
    chance = random.Random(seed)
    shapes = {user: (chance.choice([1, 1, 2, 4]), chance.randint(1, 9) * 600) for user in "abc"}
    users = (chance.choice("abc") for _ in range(size))
    jobs = [job(i, u, gpus=shapes[u][0], time_limit=shapes[u][1]) for i, u in enumerate(users, 1)]
    return snapshot(cards(4), *jobs, usage={"a": 5 * HOUR}), jobs


def true_starts(box):
    world, found = Simulation(box, 0, lambda it: it.deadline), {}
    while world.snapshot.backlog.jobs:
        found |= {it.id: world.now for it, _ in world.plan()}
        world.advance(world.next_event)
    return found


@pytest.mark.parametrize("seed", range(3))
def test_estimates_are_exact_near_the_front_and_close_far_behind(seed):
    box, jobs = random_queue(seed, 600)
    forecast, truth = Forecast(box, 0), true_starts(box)
    estimates = {it.id: forecast.start_of(it) for it in jobs}
    assert {it.uncertain for it in estimates.values()} == {True, False}
    for job_id, (at, uncertain) in ((i, (it.at, it.uncertain)) for i, it in estimates.items()):
        assert at == (pytest.approx(truth[job_id], rel=0.35) if uncertain else truth[job_id])


def test_the_work_of_a_forecast_does_not_grow_with_the_queue(monkeypatch):
    passes = []
    monkeypatch.setattr(
        planner, "plan", lambda *it, plan=planner.plan: passes.append(1) or plan(*it)
    )
    jobs = [job(i, sweep=Sweep(0, 9999, at_once=1), time_limit=60) for i in range(10_000)]
    assert start_of(jobs[-1], BOX, *jobs[:-1]).at == pytest.approx(600_000, rel=0.01)
    assert len(passes) < 200


def test_an_explanation_names_those_ahead_and_the_rule_that_puts_them_there():
    jobs = (running(job(1, "c", time_limit=60), card(0)), job(2), job(4, "b"), job(5, "c"))
    found = explained(job(3), [card(0)], *jobs, usage={"a": DAY, "c": 9 * DAY})
    assert [(it.standing.user, it.basis, it.job_ids) for it in found.rivals] == [
        ("b", "turn", [4]),
        ("a", "turn", [2]),
    ]
    assert [(it.job.id, it.end.at) for it in found.holders] == [(1, 60)]
    assert [(it.change, it.start.at) for it in found.alternatives] == [
        ("with --priority 1", 60 + HOUR)
    ]


@pytest.mark.parametrize(
    ("waiting", "others", "at_once"),
    [
        (job(9, gpus=4), [running(job(1, "b"), *cards(2))], ["with --gpus 2"]),
        (job(9, cards=(0,)), [running(job(1, "b"), card(0))], ["without --card"]),
        (job(9, cpus=9), [running(job(1, "b", gpus=0, cpus=9))], ["without --cpus"]),
        (
            job(9),
            [build.booking(1, 4 * HOUR, cards(4), gpus=4)],
            ["with --time 3h", "with --preemptible"],
        ),
    ],
)
def test_it_gives_the_least_change_that_would_start_the_job_now(waiting, others, at_once):
    found = explained(waiting, cards(4), *others).alternatives
    assert [it.change for it in found if it.start is None] == at_once


def test_jobs_that_are_unblocked_within_the_forecast_all_have_an_estimate():
    blocked = [job(i, after=((1, 1),), blocked=True) for i in range(2, 1000)]
    forecast = Forecast(snapshot(BOX, running(job(1), BOX[0]), *blocked), 0)
    assert all(map(forecast.start_of, blocked))


def test_no_one_step_of_a_forecast_unblocks_a_whole_sweep(monkeypatch):
    unblocked, unblock = [], lifecycle.unblock
    monkeypatch.setattr(lifecycle, "unblock", lambda *it: unblocked.append(1) or unblock(*it))
    blocked = [job(i, after=((1, 1),), blocked=True) for i in range(2, 1002)]
    forecast = Forecast(snapshot(BOX, running(job(1), BOX[0]), *blocked), 0)
    assert {len(unblocked) for _ in forecast.work(blocked[-1])} == set(range(0, 1001, 100))


def test_a_start_that_no_calendar_could_show_is_no_estimate():
    jobs = [job(i, time_limit=3650 * DAY) for i in range(1000)]
    assert start_of(jobs[-1], [card(0)], *jobs[:-1]) is None


def test_a_job_that_waits_for_a_whole_card_is_told_of_a_free_full_size_slice():
    box = [card(0), build.sliced(1, "7g.40gb")]
    found = explained(job(2), box, running(job(1), box[0])).alternatives
    assert [it.change for it in found if it.start is None] == ["with --mig 7g.40gb"]
