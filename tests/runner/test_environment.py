from dataclasses import replace

import pytest

from gpud.runner.environment import card_variables, job_variables
from tests.harness.build import card, cards, job, running, sliced

WHOLE = running(job(1, gpus=2), card(1), card(3))
SLICED = sliced(4, "1g.5gb")


@pytest.mark.parametrize(
    ("holder", "box", "fenced", "visible"),
    [
        (WHOLE, cards(4), False, "1,3"),
        (WHOLE, cards(4), True, "0,1"),
        (WHOLE, [*cards(4), SLICED], True, "0,1"),
        (WHOLE, [*cards(4), SLICED], False, "GPU-1,GPU-3"),
        (WHOLE, [card(0, readings=None), *cards(4)[1:]], False, "GPU-1,GPU-3"),
        (running(job(1), SLICED), [SLICED], True, "MIG-4-0"),
        (running(job(1, gpus=0)), cards(1), False, ""),
    ],
)
def test_cards_are_named_as_cuda_will_number_them(holder, box, fenced, visible):
    assert card_variables(holder, box, fenced=fenced)["CUDA_VISIBLE_DEVICES"] == visible


@pytest.mark.parametrize(
    ("submitted", "port"),
    [
        ({}, "20001"),
        ({"MASTER_PORT": "1234"}, "1234"),
        ({"GPUD_PORT": "22222", "MASTER_PORT": "22223"}, "20001"),
        ({"GPUD_PORT": "22222", "MASTER_PORT": "1234"}, "1234"),
    ],
)
def test_a_port_is_kept_only_if_the_user_chose_it(submitted, port):
    holder = replace(WHOLE, attempt=replace(WHOLE.attempt, port=20000))
    submitted = submitted | {"PYTHONUNBUFFERED": ""}
    env = submitted | job_variables(holder, submitted, cards(4), fenced=False)
    assert (env["MASTER_PORT"], env["PET_MASTER_PORT"], env["PYTHONUNBUFFERED"]) == (port, port, "")
