import pytest

from gpud.model.cards.card import Card
from gpud.model.cards.pausing import why_unmovable, why_unpausable
from gpud.model.cards.process import Process


def card(**changes):
    return Card("GPU-0", 0, "NVIDIA H100", **changes)


@pytest.mark.parametrize(
    ("process", "why"),
    [
        ({"job_id": 1}, None),
        ({"graphics": True, "compute": False}, None),
        ({"job_id": 1, "graphics": True}, "graphics"),
        ({"job_id": 1, "mps": True}, "MPS"),
        ({"mps": True}, "MPS"),
    ],
)
def test_mps_and_a_jobs_own_graphics_rule_out_a_pause(process, why):
    found = why_unpausable(card(processes=(Process(7, "GPU-0", **process),)), job_id=1)
    assert why in found if why else found is None


@pytest.mark.parametrize(
    ("changes", "driver", "machine", "why"),
    [
        ({}, "580.65.06", "x86_64", None),
        ({}, "1000.1", "x86_64", None),
        ({}, "595.45", "aarch64", None),
        ({}, "575.64", "x86_64", "needs driver 580 or newer, and this is 575.64"),
        ({}, "590.44", "aarch64", "needs driver 595 or newer on ARM"),
        ({}, None, "x86_64", "needs driver 580"),
        ({"uses_host_memory": True}, "595.45", "aarch64", "the host's memory"),
        ({"mig_mode": True}, "595.45", "x86_64", "MIG"),
        ({"simulated": True}, "simulated", "x86_64", "simulated"),
    ],
)
def test_moving_needs_a_recent_driver_and_a_whole_card_with_memory(changes, driver, machine, why):
    found = why_unmovable(card(**changes), driver, machine)
    assert why in found if why else found is None
