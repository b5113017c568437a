from dataclasses import replace

import pytest

from gpud.config.fit import memory_misfits
from gpud.config.sections import Config, Limits
from gpud.model.edits import Edit
from gpud.model.formats.quantities import GIB
from gpud.model.request import Request
from gpud.scheduling import admission, edits
from tests.harness.build import cards, job, reservation, running, sliced, snapshot


def box_with(gib, box_cards, *jobs):
    """The box has 64G."""
    return snapshot(box_cards, *jobs, config=Config(limits=Limits(default_mem=gib * GIB)))


def admit(box, draft, parent=None):
    return admission.admit(box, [draft], {parent.id: parent} if parent else {}, 0)[0]


@pytest.mark.parametrize(
    ("asked", "gib"),
    [
        ({}, 14),
        ({"gpus": 3}, 42),
        ({"gpus": 0}, 0),
        ({"mem": 50 * GIB}, 50),
        ({"mig": "3g.20gb"}, 6),
        ({"mig": "1g.5gb"}, 4),
        ({"shared": True, "gpu_mem": 12 * GIB, "model": "3090"}, 7),
        ({"gpu_mem": 12 * GIB}, 14),
    ],
)
def test_a_job_gets_the_default_for_each_card_or_part_of_one(asked, gib):
    box = box_with(14, [*cards(3), sliced(3, "3g.20gb", "1g.5gb")])
    mem = admit(box, replace(job(1), request=Request(**asked))).request.mem
    assert (mem or 0) / GIB == pytest.approx(gib, abs=0.01)


def test_a_default_that_is_too_large_still_lets_every_card_be_used():
    box = box_with(500, cards(4))
    assert admit(box, job(1, gpus=4)).request.mem == 64 * GIB
    [misfit] = memory_misfits(box.cards, box.policy, box.box.memory)
    assert "gets 16G for each card" in misfit.detail
    assert not list(memory_misfits(box.cards, box_with(16, cards(4)).policy, box.box.memory))


@pytest.mark.parametrize(("reserved", "gib"), [(None, 16), (10 * GIB, 5)])
def test_a_reservation_gets_none_and_its_jobs_fit_in_it_together(reserved, gib):
    both = cards(2)
    parent = admit(box_with(16, both), reservation(1, gpus=2, mem=reserved))
    assert parent.request.mem == reserved
    parent = running(parent, *both)
    assert admit(box_with(16, both, parent), job(2, parent=1), parent).request.mem == gib * GIB


@pytest.mark.parametrize(
    ("changes", "mem"),
    [
        ([{"gpus": 2}], 20 * GIB),
        ([{"gpus": 0}], None),
        ([{"mem": 10 * GIB}, {"gpus": 2}], 10 * GIB),
        ([{"mem": GIB}, {"mem": None}], 10 * GIB),
    ],
)
def test_an_edit_changes_a_default_but_not_what_the_owner_chose(changes, mem):
    waiting = admit(box_with(10, cards(2)), job(1))
    for change in changes:
        [waiting] = edits.apply(
            box_with(10, cards(2), waiting), Edit((1,), change), {1: waiting}, 5
        )
    assert waiting.request.mem == mem


def test_a_job_keeps_its_wait_if_an_edit_only_brings_a_new_default():
    waiting = admit(box_with(10, cards(2)), job(1))
    edit = Edit((1,), {"time_limit": 60})
    [edited] = edits.apply(box_with(12, cards(2), waiting), edit, {1: waiting}, 5)
    assert (edited.request.mem, edited.queued_at) == (12 * GIB, waiting.queued_at)
