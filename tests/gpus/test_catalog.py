import pytest

from gpud.gpus import catalog
from gpud.model.errors import BadInput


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
