"""These settle on a real card what NVIDIA's documents leave open about pausing. Use an empty box.

None kills a restored job or a caller, which can hang the host. `-s` shows what was measured.

With GPUD_REHEARSE set to a Python that has PyTorch, they run on the stub driver and the CPU
instead. That checks only the tests themselves.
"""

import os
import shutil
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from gpud.config import Config
from gpud.model.formats.quantities import GIB, MIB
from gpud.model.jobs.loan import MARGIN
from gpud.model.options import Options
from gpud.model.request import Request
from gpud.selftest import probe
from tests.harness.driver import geforce
from tests.harness.waiting import until

REHEARSAL = os.environ.get("GPUD_REHEARSE")
PYTHON = REHEARSAL or sys.executable
CAN_RUN = REHEARSAL or (shutil.which("nvidia-smi") and find_spec("torch"))
pytestmark = [
    pytest.mark.hardware,
    pytest.mark.skipif(not CAN_RUN, reason="needs an NVIDIA card and PyTorch"),
]

# It trains until the file `go` exists, or for STEPS, and then prints a digest of all its losses.
TRAINING = """
import hashlib, itertools, os, runpy, sys, torch
device = "cuda"
if "NVML_STUB" in os.environ:
    device, stub = "cpu", runpy.run_path({probe!r})["Cuda"]()
    stub.allocate(2**30)
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
data = torch.randn(256, 64)
ballast = torch.full((2**30 if device == "cuda" else 1,), 7, dtype=torch.uint8, device=device)
model = torch.nn.Linear(64, 64).to(device)
loader = data.split(32)
{setup}
optimizer, digest = torch.optim.SGD(model.parameters(), lr=0.01), hashlib.sha256()
for step, batch in enumerate(batch for _ in itertools.count() for batch in loader):
    batch = batch.to(device, non_blocking=True)
    optimizer.zero_grad()
    (loss := torch.nn.functional.mse_loss(model(batch), batch.flip(1))).backward()
    optimizer.step()
    digest.update(loss.item().hex().encode())
    print(".", end="", file=open("steps", "a"))
    if str(step) == os.environ["STEPS"] or (not os.environ["STEPS"] and os.path.exists("go")):
        break
assert ballast.eq(7).all()
print("result", step, digest.hexdigest())
"""
# It waits for the file `leave`, with a share of the card or with nine tenths of it.
BORROWER = f"""
import os, runpy, sys, time
cuda = runpy.run_path({probe.__file__!r})["Cuda"]()
cuda.allocate(2**28 if "GPUD_GPU_MEM" in os.environ else cuda.free_memory() * 9 // 10)
assert cuda.wrong_cells() == 0
open("borrowing", "w")
while not os.path.exists("leave"):
    time.sleep(0.1)
"""
LOADER = "loader = torch.utils.data.DataLoader(data, 32, num_workers=2, {})"
MOVED = {
    "plain": "",
    "expandable_segments": "",
    "lasting_workers": LOADER.format("persistent_workers=True"),
    # Each epoch is eight steps, so it forks new workers all the time, also during the calls.
    "forking_workers": LOADER.format(""),
    "pin_memory": LOADER.format("pin_memory=True"),
    "host_register": """
data = torch.randn(2**20, 64)
if device == "cuda":
    torch.cuda.check_error(torch.cuda.cudart().cudaHostRegister(data.data_ptr(), data.nbytes, 0))
loader = data[-256:].split(32)
""",
}
# Each of these could end the job when its clock jumps, so they are frozen and never restored.
FROZEN = {
    "plain": "",
    "loader_timeout": LOADER.format("timeout=10, persistent_workers=True"),
    "torchrun": """
import datetime
backend, timeout = "nccl" if device == "cuda" else "gloo", datetime.timedelta(seconds=10)
torch.distributed.init_process_group(backend, timeout=timeout)
model = torch.nn.parallel.DistributedDataParallel(model)
""",
    "socket": """
import socket
server = socket.create_server(("127.0.0.1", 0))
near, far = socket.create_connection(server.getsockname(), timeout=10), server.accept()[0]
model.register_forward_pre_hook(lambda *_: (far.sendall(b"x"), near.recv(1)) and None)
""",
}
LONG_PAUSE = 30


class Loan:
    """A training lends its card to a quick job. The test decides when each of them ends."""

    def __init__(self, box):
        self.box = box
        cards = box.client.status()["cards"]
        # With several cards, the last one shows whether the calls cope with those that are hidden.
        self.index = max(card["index"] for card in cards if card["state"] == "free")
        self.oldest_reading = 0

    def start(self, name, setup, **request):
        (self.box.work / "train.py").write_text(TRAINING.format(setup=setup, probe=probe.__file__))
        launcher = ["-m", "torch.distributed.run", "--standalone"] if name == "torchrun" else []
        self.command = [PYTHON, *launcher, "train.py"]
        self.env = {
            "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
            "TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC": "10",
            "PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{name == 'expandable_segments'}",
        }
        self.lender = self._submit(self.command, request, Options(pausable=True), STEPS="")
        self._until(lambda: self.steps() > 20 and self.card()["processes"])
        self._until(lambda: self.box.show(self.lender)["lending"]["why_not"] is None)
        (self.pid,) = (it["pid"] for it in self.card()["processes"] if it["job"] == self.lender)

    def lend(self, method):
        share = {"shared": True, "gpu_mem": "2G"} if method == "freeze" else {}
        self.borrower = self._submit([sys.executable, "-c", BORROWER], share | {"time_limit": 600})
        self._until((self.box.work / "borrowing").exists)
        assert self.box.show(self.lender)["loan"]["method"] == method

    def take_back(self):
        before = self.steps()
        (self.box.work / "leave").touch()
        assert self.box.finished(self.borrower)["state"] == "succeeded"
        self._until(lambda: self.steps() > before + 20)

    def check_result(self):
        (self.box.work / "go").touch()
        steps, digest = self._result(self.lender)
        assert self._result(self._submit(self.command, {}, STEPS=steps)) == [steps, digest]
        assert self.box.client.status()["moving"]["failure"] is None

    def steps(self):
        path = self.box.work / "steps"
        return path.stat().st_size if path.exists() else 0

    def card(self):
        return self.box.card(self.index)

    def _until(self, condition):
        def is_reached():
            assert not self.box.show(self.lender)["finished_at"], self.box.output(self.lender)
            age = self.box.metric("gpud_sample_age_seconds")
            self.oldest_reading = max(self.oldest_reading, age)
            return condition()

        until(is_reached, timeout=300)

    def _submit(self, command, request, options=None, **env):
        request, env = Request(cards=(self.index,), **request), self.box.env | self.env | env
        job = self.box.client.submit(command, request, options=options, cwd=self.box.work, env=env)
        return job["id"]

    def _result(self, job_id):
        until(lambda: self.box.show(job_id)["finished_at"], timeout=300)
        assert self.box.state_of(job_id) == "succeeded", self.box.output(job_id)
        return self.box.output(job_id).rpartition("result ")[2].split()[:2]


@pytest.fixture
def loan(box, request):
    """A loan on a box that fences its jobs if it can, as it does for root under systemd."""
    box.cards = None
    if REHEARSAL:
        request.getfixturevalue("plug_in_cuda")(geforce(), geforce())
    else:
        box.configure(jobs={"launcher": '"auto"'})
    yield Loan(box.start())
    # Closing the box kills whatever is left, so every job must first have ended by itself.
    close, box.close = box.close, lambda: pytest.exit("a job has not ended, and was left alone")
    for name in ("leave", "go"):
        (box.work / name).touch()
    until(lambda: not box.client.queue(), timeout=300)
    box.close = close


@pytest.fixture
def movable(loan):
    """The same, once `gpud selftest --pause` has turned moving on."""
    print(loan.box.gpud("selftest", "--pause", timeout=600).stdout)
    return loan


@pytest.mark.parametrize("name", MOVED)
def test_a_training_that_is_moved_out_frees_its_card_and_gives_the_same_losses(movable, name):
    loan = movable
    loan.start(name, MOVED[name])
    process, used = psutil.Process(loan.pid), loan.card()["memory_used"]
    host_before = process.memory_info().rss
    loan.lend("move")
    added, steps = process.memory_info().rss - host_before, loan.steps()
    until(lambda: [it["job"] for it in loan.card()["processes"] if it["job"]] == [loan.borrower])
    assert loan.steps() == steps
    loan.take_back()
    after = loan.card()["memory_used"]
    print(f"MiB on the card: {used // MIB}, then {after // MIB}. MiB of image: {added // MIB}")
    assert max(added, after) <= used + MARGIN
    print(f"The readings were at most {loan.oldest_reading:.1f} s old.")
    assert loan.oldest_reading < Config().gpus.timeout
    loan.check_result()


def test_behind_the_fence_the_image_counts_to_the_job_and_fits_its_raised_limit(movable):
    loan = movable
    if not loan.box.client.status()["fenced"]:
        pytest.skip("needs root and systemd")
    loan.start("plain", "", mem=8 * GIB)
    name = Path(f"/proc/{loan.pid}/cgroup").read_text().split("::/")[1].strip()

    def read(file):
        text = Path("/sys/fs/cgroup", name, file).read_text()
        print(file, text.split())
        return text

    before, used = int(read("memory.current")), loan.card()["memory_used"]
    loan.lend("move")
    assert "frozen 1" in read("cgroup.events")
    assert before + used // 2 < int(read("memory.current")) < int(read("memory.max")) > 8 * GIB
    loan.take_back()
    until(lambda: int(read("memory.max")) == 8 * GIB)
    assert int(read("memory.current")) < before + used // 2
    loan.check_result()


@pytest.mark.parametrize("name", FROZEN)
def test_a_training_that_is_frozen_for_longer_than_its_timeouts_gives_the_same_losses(loan, name):
    loan.start(name, FROZEN[name])
    loan.lend("freeze")
    steps = loan.steps()
    time.sleep(LONG_PAUSE if FROZEN[name] else 1)
    assert loan.pid in (process["pid"] for process in loan.card()["processes"])
    assert loan.steps() == steps
    loan.take_back()
    loan.check_result()
