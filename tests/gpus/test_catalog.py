import pytest

from gpud.gpus.backend import CutFailed
from gpud.gpus.simulated import catalog
from gpud.gpus.simulated.backend import SimulatedBackend
from gpud.model.cards.mig import Place
from gpud.model.errors import BadInput
from gpud.model.jobs.grant import Grant
from gpud.model.planning.action import Cut


def test_a_spec_gives_cards_in_order():
    cards = catalog.parse("2xrtx3090, A100:1g.5gb+3g.20gb+2g.10gb+1g.5gb")
    assert [(card.memory >> 20, len(card.slices)) for card in cards] == [
        (24576, 0),
        (24576, 0),
        (40960, 4),
    ]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("4xRTX9999", "The models are"),
        ("", "cannot simulate"),
        ("99999xA100", "at most 64"),
        ("RTX3090:1g.5gb", "no MIG"),
        ("A100:4g.20gb+4g.20gb", "do not fit"),
        ("A100:3g.20gb+3g.20gb+1g.5gb", "do not fit"),
    ],
)
def test_a_bad_spec_names_the_cause(spec, cause):
    with pytest.raises(BadInput, match=cause):
        catalog.parse(spec)


@pytest.mark.parametrize(
    "place",
    [Place(1, 2, "2g.10gb"), Place(4, 4, "4g.20gb"), Place(0, 1, "1g.5gb"), Place(4, 2, "9g")],
)
async def test_the_simulator_refuses_a_place_that_is_taken_or_not_in_the_table(place):
    backend = SimulatedBackend("A100:4g.20gb", list)
    with pytest.raises(CutFailed, match="does not fit"):
        await backend.cut(Cut("GPU-simulated-0", (place,)))


async def test_a_frozen_job_keeps_its_memory_on_a_simulated_card_and_does_no_work():
    grants = [Grant(card.devices[0], card.memory, 1) for card in catalog.parse("2xRTX3090")]
    backend = SimulatedBackend("2xRTX3090", lambda: grants[:1], frozen_grants=lambda: grants[1:])
    busy, frozen = (card.readings for card in (await backend.read()).cards)
    assert frozen.memory_used == busy.memory_used > 0
    assert frozen.utilization == 0 < busy.utilization
