from dataclasses import replace

import pytest

from gpud.model.cards.card import Drain
from gpud.model.errors import Refused
from gpud.model.formats.quantities import DAY, HOUR
from gpud.model.jobs.job import Booking, Kind
from gpud.scheduling import admission, extension
from gpud.scheduling.quick.kept import kept_cards
from tests.harness.build import card, cards, job, occupied, reservation, running, snapshot, spare
from tests.harness.planning import starts, stops, why
from tests.scheduling.quick_boxes import quick, terms

BOX = cards(3)
KEEP = terms(cards=1)
FULL = [running(job(1), BOX[0]), running(job(2), BOX[1])]


@pytest.mark.parametrize(
    "waiting",
    [
        job(3),
        job(3, time_limit=HOUR + 1),
        quick(3, requeue=True, requeues=1),
        reservation(3, time_limit=60),
    ],
    ids=["no limit", "too long", "requeued", "reservation"],
)
def test_only_a_quick_job_gets_the_kept_card(waiting):
    assert starts(BOX, *FULL, waiting, config=KEEP) == []
    assert why(waiting, BOX, *FULL, config=KEEP).code == "kept_for_quick"
    later = quick(4, waiting.user, time_limit=HOUR, kind=Kind.RUN)
    assert starts(BOX, *FULL, waiting, later, config=KEEP) == [(4, [2])]


def test_a_quick_job_takes_a_free_card_first_and_can_add_the_kept_one():
    assert starts(BOX, FULL[0], quick(3), config=KEEP) == [(3, [1])]
    assert starts(BOX, FULL[0], quick(3, gpus=2), config=KEEP) == [(3, [1, 2])]


def test_quick_jobs_get_the_kept_card_by_fair_share():
    waiting = quick(3, "a"), quick(4, "b")
    assert starts(BOX, *FULL, *waiting, config=KEEP, usage={"b": DAY * 9}) == [(3, [2])]
    assert starts(BOX, *FULL, *waiting, config=KEEP, usage={"b": 1}) == [(4, [2])]


def test_a_preemptible_job_uses_the_kept_card_and_leaves_only_for_a_quick_job():
    assert starts(BOX, *FULL, spare(3), config=KEEP) == [(3, [2])]
    filler = running(spare(3), BOX[2])
    assert stops(BOX, *FULL, filler, job(4), config=KEEP) == []
    assert stops(BOX, *FULL, filler, quick(4), config=KEEP) == [(3, "displaced")]


def test_a_job_that_needs_more_than_the_rest_of_the_box_may_have_the_kept_card():
    assert starts(BOX, job(1, gpus=3), config=KEEP) == [(1, [0, 1, 2])]
    assert starts(cards(1), job(1), config=KEEP) == [(1, [0])]
    assert starts(BOX, FULL[0], job(3, gpus=2), config=KEEP) == []
    used_by_hand = [occupied(BOX[0]), *BOX[1:]]
    assert starts(used_by_hand, job(3, gpus=2), config=KEEP) == []


def test_the_kept_cards_are_in_service_and_of_the_most_common_model():
    mixed = [*cards(2), replace(card(2), drain=Drain("root")), card(3, "NVIDIA A100", 40960)]
    assert kept_cards(snapshot(mixed, config=KEEP)) == ["GPU-1"]
    assert kept_cards(snapshot(mixed)) == []


def test_a_long_job_cannot_get_the_kept_card_by_naming_or_booking_it():
    box = snapshot(BOX, config=KEEP)
    with pytest.raises(Refused, match="card 2 is kept for jobs with --time 1h or less"):
        admission.admit(box, [job(1, cards=(2,))], {}, 0)
    for allowed in (quick(1, cards=(2,)), job(1, cards=(1, 2)), spare(1, cards=(2,))):
        assert admission.admit(box, [allowed], {}, 0)
    (booked,) = admission.admit(box, [reservation(1, booking=Booking(DAY))], {}, 0)
    assert booked.booking.pool == ("GPU-0", "GPU-1")


def test_a_job_on_the_kept_card_cannot_extend_beyond_the_quick_limit():
    on_kept, on_other = running(quick(3), BOX[2]), running(quick(4), BOX[1])
    box = snapshot(BOX, on_kept, on_other, config=KEEP)
    extension.check(box, on_kept, HOUR, 1)
    extension.check(box, on_other, DAY, 1)
    for limit in (HOUR + 1, None):
        with pytest.raises(Refused, match=r"(?s)kept for quick jobs.*gpud extend 3 50m$"):
            extension.check(box, on_kept, limit, 1)
