"""On a real card. These use only cards that are free, and change none of their settings."""

import csv
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from gpud.model.quantities import MIB
from tests.harness.waiting import until

pytestmark = [
    pytest.mark.hardware,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA card"),
]

TRAINING = """
import os, time, torch
model = torch.nn.Linear(64, 1).cuda()
x = torch.randn(4096, 64, device="cuda")
y = x.sum(1, keepdim=True)
optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05), []
while len(losses) < 200 or not os.path.exists("go"):
    optimizer.zero_grad()
    (loss := torch.nn.functional.mse_loss(model(x), y)).backward()
    optimizer.step()
    losses.append(loss.item())
print(torch.cuda.device_count(), torch.cuda.get_device_properties(0).uuid, losses[0], losses[-1])
"""


@pytest.fixture
def real(box):
    box.cards = None
    return box.start()


def test_readings_agree_with_nvidia_smi(real):
    fields = "index,uuid,name,memory.total,memory.used,temperature.gpu,enforced.power.limit"
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    rows = list(
        csv.reader(subprocess.check_output(command, text=True).splitlines(), skipinitialspace=True)
    )
    cards = real.client.status()["cards"]
    assert [[str(c["index"]), c["uuid"], c["name"]] for c in cards] == [row[:3] for row in rows]
    for card, row in zip(cards, rows, strict=True):
        found = (
            card["memory_total"],
            card["memory_used"],
            card["temperature"],
            card["power_limit"],
        )
        for ours, theirs, unit, slack in zip(
            found, row[3:], (MIB, MIB, 1, 1), (1, 200, 5, 1), strict=True
        ):
            if theirs.startswith("["):
                assert ours is None
            else:
                assert ours / unit == pytest.approx(float(theirs), abs=slack)


@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
def test_pytorch_trains_on_the_card_that_it_was_given(real):
    index = max(card["index"] for card in real.client.status()["cards"] if card["state"] == "free")
    job = int(real.gpud("submit", "--card", str(index), sys.executable, "-c", TRAINING).stdout)
    until(lambda: real.card(index)["processes"] or real.show(job)["finished_at"], timeout=120)
    (real.work / "go").touch()
    count, uuid, first, last = real.output(job).splitlines()[-1].split()
    assert (count, f"GPU-{uuid}") == ("1", real.card(index)["uuid"])
    assert float(last) < float(first) / 100
