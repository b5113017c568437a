"""A card is ready for a borrower only if a reading shows that the last job's memory has left it."""

import pytest

from gpud.daemon.actors.loans import has_left
from gpud.model.cards.readings import Readings
from gpud.model.formats.quantities import GIB
from tests.harness.build import card, job, occupied


def using(gib, **fields):
    return card(0, readings=Readings(memory_used=int(gib * GIB)), **fields)


@pytest.mark.parametrize(
    ("reading", "is_ready"),
    [
        (using(0.3), True),
        (occupied(using(2.3), mib=2048), True),
        (using(2.3, accepted_memory=2 * GIB), True),
        (using(6), False),
        (occupied(using(0.3), mib=200, job_id=1), False),
        (occupied(using(0.3), mib=None, job_id=1), False),
        (occupied(using(6), mib=6000, identity=None), False),
    ],
    ids=["empty", "another's", "accepted", "unlisted", "own", "own unknown", "dead process"],
)
def test_only_the_memory_of_live_processes_of_others_may_remain(reading, is_ready):
    assert has_left(job(1), reading) is is_ready
