from dataclasses import replace

import pytest

from gpud.config.sections import Config, Limits
from gpud.model.errors import Forbidden, OverLimit, Refused
from gpud.model.formats.quantities import GIB, MIB
from gpud.model.options import Preemption
from gpud.model.reason import Reason
from gpud.model.request import Request
from gpud.scheduling import admission
from gpud.scheduling.admission import MAX_QUEUES
from tests.harness.build import card, cards, job, reservation, running, sliced, snapshot

BOX = [*cards(2), card(2, "NVIDIA RTX A6000", 49140), sliced(3, "1g.5gb")]
A, B = "ab"


def admit(box, user, request, parent, **fields):
    draft = replace(job(0, user, parent=parent and parent.id, **fields), request=request)
    return admission.admit(box, [draft], {parent.id: parent} if parent else {}, 0)[0]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"gpus": 5}, r"5 cards can never be granted\nThe box has 2 x .*3090 \(24G\), 1 x"),
        ({"gpus": 3}, "of one model"),
        ({"mig": "2g.10gb"}, r"2g.10gb slice can never.*\n.*1 x --mig 1g.5gb"),
        ({"gpu_mem": 49 * GIB}, "with 49G can never"),
        ({"model": "H100"}, "of model H100 can never"),
        ({"cards": (7,)}, "no card 7: the box has 0, 1, 2, 3"),
        ({"cards": (3,)}, r"1 card \(--card 3\) cannot be granted while card 3 is in MIG mode"),
        ({"cpus": 17}, "the box has 16"),
        ({"mem": 65 * GIB}, "the box has 64G"),
    ],
)
def test_what_could_never_start_is_refused_with_what_the_box_has(request_, message):
    with pytest.raises(Refused, match=message):
        admit(snapshot(BOX), A, Request(**request_), None)


def test_more_cards_than_ones_cap_are_refused():
    with pytest.raises(Refused, match="you may hold only 1 card at a time"):
        admit(snapshot(BOX, config=Config(limits=Limits(max_gpus=1))), A, Request(gpus=2), None)


def test_a_card_that_is_only_down_for_now_can_be_queued_for():
    assert admit(snapshot([card(0, fault=Reason("hung", ""))]), A, Request(), None).user == A


@pytest.mark.parametrize(
    ("parent", "user", "request_", "error", "message"),
    [
        (reservation(1), B, {}, Forbidden, "belongs to a"),
        (job(1), A, {}, Refused, "1 is not one"),
        (reservation(1), A, {"gpus": 2}, Refused, "cannot fit in reservation 1: it has 1 card"),
        (running(reservation(1), BOX[0]), A, {"model": "A6000"}, Refused, "cannot fit.*3090"),
        (reservation(1, cpus=2), A, {"cpus": 3}, Refused, "--cpus asks for more"),
    ],
)
def test_a_job_must_fit_a_reservation_of_its_owner(parent, user, request_, error, message):
    with pytest.raises(error, match=message):
        admit(snapshot(BOX, parent), user, Request(**request_), parent)


@pytest.mark.parametrize(
    ("backlog", "limit"),
    [
        ([job(1), job(2)], 2),
        ([job(i, gpu_mem=(i + 1) * MIB) for i in range(MAX_QUEUES)], 20_000),
    ],
)
def test_a_full_backlog_stops_only_its_own_user(backlog, limit):
    full = snapshot(BOX, *backlog, config=Config(limits=Limits(waiting_jobs=limit)))
    with pytest.raises(OverLimit, match="the limit"):
        admit(full, A, Request(), None)
    assert admit(full, B, Request(), None).user == B


TIMED = Config(limits=Limits(default_time=60, max_time=600))


def test_the_default_time_is_filled_in_except_where_nobody_is_held_up():
    box, parent = snapshot(BOX, config=TIMED), running(reservation(1), BOX[0])
    assert admit(box, A, Request(), None).request.time_limit == 60
    assert admit(box, A, Request(time_limit=600), None).request.time_limit == 600
    assert admit(box, A, Request(), parent).request.time_limit is None
    assert admit(box, A, Request(), None, preemption=Preemption()).request.time_limit is None
    with pytest.raises(OverLimit, match="at most 10m at a time"):
        admit(box, A, Request(time_limit=601), None)


def test_a_grace_period_has_a_default_and_a_limit():
    def grace(asked):
        admitted = admit(snapshot(BOX), A, Request(), None, preemption=Preemption(grace=asked))
        return admitted.options.preemption.grace

    assert (grace(None), grace(0), grace(300)) == (30, 0, 300)
    with pytest.raises(OverLimit, match="5m at most"):
        grace(301)
