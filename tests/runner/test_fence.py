from dataclasses import replace

import pytest

from gpud.runner.fence import allowed_devices, card_nodes
from gpud.runner.launcher import LaunchError
from tests.harness.build import card, sliced

DEVICES = "Character devices:\n  1 mem\n195 nvidia\n237 nvidia-caps\n\nBlock devices:\n8 sd\n"
CARDS = [replace(card(0), minor=3), replace(sliced(1, "3g.20gb", "1g.5gb"), minor=2)]


@pytest.fixture
def proc(tmp_path):
    (tmp_path / "devices").write_text(DEVICES)
    (tmp_path / "driver/nvidia-caps").mkdir(parents=True)
    (tmp_path / "driver/nvidia-caps/mig-minors").write_text(
        "config 1\ngpu1/gi1/access 147\ngpu2/gi0/access 273\ngpu2/gi1/access 282\n"
        "gpu2/gi1/ci0/access 283\n"
    )
    return tmp_path


@pytest.mark.parametrize(
    ("devices", "nodes"),
    [
        ((), set()),
        (CARDS[0].devices, {"195:3"}),
        (CARDS[1].devices[1:], {"195:2", "237:282", "237:283"}),
    ],
)
def test_a_job_gets_its_own_nodes_by_minor_and_every_other_kind_of_device(proc, devices, nodes):
    allowed = allowed_devices(devices, CARDS, proc)
    single = {rule.removeprefix("/dev/char/") for rule in allowed if rule.startswith("/")}
    assert single == nodes | {"195:254", "195:255"}
    assert {"char-1", "char-10", "char-231", "char-511", "block-*"} <= set(allowed)
    assert not {"char-195", "char-237"} & set(allowed)


def test_a_slice_whose_nodes_are_unknown_is_not_started_unfenced(proc):
    with pytest.raises(LaunchError, match="gpu2/gi0/ci0/access"):
        allowed_devices(CARDS[1].devices[:1], CARDS, proc)


def test_logins_are_fenced_from_every_card_and_slice_but_not_from_the_shared_nodes(proc):
    assert card_nodes(proc) == [((195, 0), (195, 253)), ((237, 0), (237, 2**20 - 1))]
