from dataclasses import replace

import pytest

from gpud.model.formats.quantities import DAY, HOUR
from gpud.model.jobs.state import State
from gpud.model.planning.estimates import Estimate
from gpud.model.sweep import Sweep
from gpud.scheduling.resources.run_times import RunTimes
from tests.harness.build import card, job, past, running, snapshot
from tests.harness.planning import stops

HISTORY = (
    past(10, name="train.py", command=("train.py", "--quick")),
    *[past(200, name="train.py", command=("train.py", str(n))) for n in range(2)],
    *[past(3000, name="other.py")] * 4,
    past(40_000, gpus=2),
    past(7, "b"),
)


def guesses(*jobs, now=0):
    return RunTimes(snapshot([card(0)], *jobs), now)


@pytest.mark.parametrize(
    ("fields", "length"),
    [
        ({"name": "train.py", "command": ("train.py", "--quick")}, 10),
        ({"name": "train.py"}, 200),
        ({"name": "new.py"}, 3000),
        ({"name": "train.py", "gpus": 2}, 40_000),
        ({"gpus": 4}, 3000),
        ({"user": "c"}, HOUR),
        ({"name": "train.py", "time_limit": 9}, 9),
    ],
)
def test_a_length_comes_from_the_limit_or_the_closest_of_its_owners_jobs(fields, length):
    assert guesses(*HISTORY).length(job(1, **fields)) == length


@pytest.mark.parametrize(("age", "end"), [(0, 550), (500, 1000), (1500, 3000), (DAY, 2 * DAY)])
def test_a_guess_is_revised_as_the_job_outlives_it(age, end):
    started = running(job(1), card(0))
    assert guesses(past(100), past(1000), started, now=age).end(started) == Estimate(end, True)


def test_a_brief_job_says_nothing_about_jobs_with_another_name():
    brief = [past(0.2, name="true")] * 9
    started = running(job(1, name="sleep"), card(0))
    assert guesses(*brief, started, now=1).end(started) == Estimate(HOUR, uncertain=True)
    assert guesses(past(DAY), *brief).length(job(2, name="new.py")) == DAY
    for same in ({"name": "true", "gpus": 2}, {"name": "check", "command": ("true",)}):
        assert guesses(past(DAY), *brief).length(job(2, **same)) == 0.2


def test_a_brief_job_counts_for_the_rest_of_its_sweep():
    sweep = Sweep(1, 2)
    assert (
        guesses(past(5, name="run-1", sweep=sweep)).length(job(2, name="run-2", sweep=sweep)) == 5
    )


def test_an_early_cancel_teaches_nothing():
    cancelled = [replace(past(length), state=State.CANCELLED) for length in (3, 3, DAY)]
    assert guesses(*cancelled).length(job(1)) == DAY


def test_a_limit_is_no_guess():
    started = running(job(1, time_limit=HOUR), card(0))
    assert guesses(past(5), started).end(started) == Estimate(HOUR, uncertain=False)


def test_a_sweep_of_which_none_has_ended_is_judged_by_those_that_run():
    assert guesses(running(job(1), card(0)), now=5 * HOUR).length(job(2)) == 10 * HOUR


def test_a_guess_stops_no_job():
    assert stops([card(0)], past(1), running(job(1), card(0)), job(2, "b"), now=99 * DAY) == []
