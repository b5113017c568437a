"""How long the driver takes to pause and resume a training, and whether the losses change.

    python benchmarks/pause.py [GIB...]

Needs a free card, driver 570 or newer, torch and cuda-bindings, and host RAM for the largest GIB.
A deterministic training runs once untouched, then once for each GIB with that much extra memory on
the card and a pause half-way. It makes the bare calls itself, without gpud.
"""

import os
import subprocess
import sys
import time

import pynvml
from cuda.bindings import driver

STEPS = 400
TRAINING = f"""
import sys, torch
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
ballast = torch.full((int(sys.argv[1]), 2**30), 7, dtype=torch.uint8, device="cuda")
for step in range({STEPS}):
    x = torch.randn(32, 128, 512, device="cuda")
    optimizer.zero_grad()
    (loss := torch.nn.functional.mse_loss(model(x), x.flip(2))).backward()
    optimizer.step()
    print(loss.item().hex(), flush=True)
assert all(row.eq(7).all() for row in ballast)
"""


def timed(call, *arguments) -> float:
    start = time.perf_counter()
    (status,) = call(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{call.__name__}: {status!r}")
    return time.perf_counter() - start


def used_gib() -> float:
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    return pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2).used / 2**30


def pause_and_resume(pid: int) -> None:
    before, lock = used_gib(), driver.CUcheckpointLockArgs()
    lock.timeoutMs = 10_000
    out = timed(driver.cuCheckpointProcessLock, pid, lock)
    out += timed(driver.cuCheckpointProcessCheckpoint, pid, None)
    paused = used_gib()
    guest = "import torch; torch.ones(int(torch.cuda.mem_get_info()[1] * 0.9) // 4, device='cuda')"
    subprocess.run([sys.executable, "-c", guest], check=True)
    back = timed(driver.cuCheckpointProcessRestore, pid, None)
    back += timed(driver.cuCheckpointProcessUnlock, pid, None)
    print(f"{before:.1f} GiB, {paused:.1f} when paused: pause {out:.2f} s, resume {back:.2f} s")


def train(gib: int, *, pause: bool) -> list[str]:
    command, losses = [sys.executable, "-c", TRAINING, str(gib)], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as training:
        try:
            for loss in training.stdout:
                losses.append(loss)
                if pause and len(losses) == STEPS // 2:
                    pause_and_resume(training.pid)
        except BaseException:
            training.kill()
            raise
    if training.returncode:
        sys.exit("the training failed")
    return losses


def main() -> None:
    os.environ |= {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    pynvml.nvmlInit()
    timed(driver.cuInit, 0)
    untouched = train(0, pause=False)
    for gib in map(int, sys.argv[1:] or ["0"]):
        same = sum(a == b for a, b in zip(train(gib, pause=True), untouched, strict=True))
        print(f"  {same} of {STEPS} losses are equal bit for bit", flush=True)


if __name__ == "__main__":
    main()
