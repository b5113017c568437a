import pytest

from gpud.model.quantities import DAY, HOUR, MINUTE
from gpud.model.reason import Reason
from tests.harness.build import card, cards, job, past, running, spare
from tests.harness.planning import starts, why

BOX = cards(2)
HEAVY = {"a": 9 * HOUR, "c": 9 * HOUR}
WIDE = job(2, "b", gpus=2)


def first(**fields):
    return running(job(1, "c", **fields), BOX[0])


@pytest.mark.parametrize(
    ("others", "fits"),
    [
        ([job(3, time_limit=10 * MINUTE)], True),
        ([job(3, time_limit=HOUR)], False),
        ([job(3), past(10 * MINUTE)], True),
        ([job(3), past(HOUR)], False),
        ([job(3, time_limit=HOUR), past(MINUTE)], False),
        ([job(3)], False),
        ([spare(3)], True),
    ],
)
def test_only_a_job_that_should_end_in_time_uses_the_gap(others, fits):
    found = starts(BOX, first(time_limit=30 * MINUTE), WIDE, *others, usage=HEAVY)
    assert found == ([(3, [1])] if fits else [])


def test_a_short_job_passes_its_owners_long_ones_into_the_gap():
    long = [job(i, time_limit=DAY) for i in (3, 4)] + [job(i) for i in range(5, 50)]
    jobs = (first(time_limit=HOUR), WIDE, *long, job(50, time_limit=MINUTE))
    assert starts(BOX, *jobs, usage=HEAVY) == [(50, [1])]


def test_no_card_stands_empty_for_long_merely_for_a_turn():
    assert starts(BOX, first(time_limit=DAY), WIDE, job(3), usage=HEAVY) == [(3, [1])]


@pytest.mark.parametrize(
    ("waited", "small", "fits"),
    [
        (5 * HOUR, [job(3), past(30 * DAY)], True),
        (7 * HOUR, [job(3), past(30 * DAY)], False),
        (7 * HOUR, [job(3), past(HOUR)], True),
        (3 * DAY, [job(3), past(MINUTE)], False),
        (3 * DAY, [job(3, time_limit=HOUR)], True),
        (3 * DAY, [job(3, time_limit=2 * HOUR)], False),
    ],
)
def test_a_long_wait_keeps_cards_even_from_lighter_users(waited, small, fits):
    found = starts(BOX, first(time_limit=9 * DAY), WIDE, *small, usage={"b": DAY}, now=waited)
    assert found == ([(3, [1])] if fits else [])


def test_those_kept_out_are_told_for_whom():
    assert why(job(3), BOX, first(), WIDE, now=4 * DAY) == Reason(
        "behind", "free cards are kept for job 2, which has waited 4d"
    )


def test_cards_of_another_model_are_not_kept():
    box = [*BOX, card(2, "NVIDIA A100", 40960)]
    assert starts(box, first(), WIDE, job(3), now=4 * DAY) == [(3, [2])]


def test_a_sweep_of_wide_jobs_does_not_own_the_box_by_growing_old():
    box, now = cards(4), 5 * DAY
    earlier = running(job(1, gpus=2), *box[:2], at=now - HOUR)
    sweep = [job(i, gpus=2) for i in range(2, 50)]
    newcomer = job(50, "b", at=now)
    assert starts(box, earlier, *sweep, newcomer, usage=HEAVY, now=now) == [(50, [2])]


@pytest.mark.parametrize(("waited", "winner"), [(HOUR, 2), (2 * DAY, 50)])
def test_an_overdue_job_takes_an_empty_box_unless_a_lighter_user_has_waited_long(waited, winner):
    now = 5 * DAY
    served = running(job(1, gpus=2), at=now - HOUR)
    jobs = (served, job(2, gpus=2, time_limit=DAY), job(50, "b", at=now - waited))
    assert starts(BOX, *jobs, usage=HEAVY, now=now)[0][0] == winner


def test_cpus_are_kept_for_a_protected_job_too():
    jobs = (
        running(job(1, "c", gpus=0, cpus=8)),
        job(2, "b", gpus=2, cpus=16),
        job(3, gpus=0, cpus=8),
    )
    assert starts(BOX, *jobs) == [(3, [])]
    assert starts(BOX, *jobs, now=3 * DAY) == []
