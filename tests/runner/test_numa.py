import pytest

from gpud.runner.numa import near_cpus
from tests.harness.build import card, job, running

BOX = [card(index, cpus=tuple(range(8 * (index // 2), 8 * (index // 2) + 8))) for index in range(4)]


@pytest.mark.parametrize(
    ("indices", "cpus", "expected"),
    [
        ([2], None, range(8, 16)),
        ([1, 2], None, range(16)),
        ([0], 4, range(8)),
        ([0], 5, []),
        ([0, 1], 8, range(8)),
        ([], None, []),
    ],
)
def test_a_job_gets_its_cards_nodes_unless_it_asks_for_more_than_its_part(indices, cpus, expected):
    held = running(job(1, gpus=len(indices), cpus=cpus), *(BOX[index] for index in indices))
    assert near_cpus(held, BOX) == list(expected)


def test_a_card_whose_node_is_not_known_restricts_nothing():
    assert near_cpus(running(job(1, gpus=2), BOX[0], card(9)), [*BOX, card(9)]) == []
