"""`with gpud.acquire(gpus=1):` holds cards for the Python process that calls it."""

import contextlib
import ctypes
import json
import os
import select
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from gpud.client import Client
from gpud.model.cards.shares import share_variables
from gpud.model.cards.visible_devices import visible_devices_from_json
from gpud.model.errors import Refused
from gpud.model.formats.documents import JobJson, StatusJson

_CUDA_SUCCESS = 0
_MIN_START_TIMEOUT = 2.0
_CLOSE_TIMEOUT = 2.0


@contextlib.contextmanager
def acquire(
    gpus: int = 1,
    *,
    mig: str | None = None,
    gpu_mem: str | None = None,
    shared: bool = False,
    model: str | None = None,
    time: str | None = None,
    name: str | None = None,
    timeout: float | None = None,
) -> Iterator[JobJson]:
    """Wait for cards, point CUDA at them, and yield the job's JSON.

    The amounts are written as on the command line, like `gpu_mem="24G"`. `timeout` is in seconds.
    """
    if _cuda_has_started():
        raise Refused(
            "CUDA has already started in this process, so its cards can no longer be chosen\n"
            "Call gpud.acquire() before anything uses CUDA. In a notebook, restart the kernel"
        )
    if outer := os.environ.get("GPUD_GPU_UUIDS") and os.environ.get("GPUD_JOB_ID"):
        raise Refused(f"this process already has the cards of job {outer}: use them instead")
    asked = {"gpus": gpus, "mig": mig, "gpu-mem": gpu_mem, "model": model, "time": time}
    asked["name"] = name or Path(sys.argv[0]).name or "python"
    flags = [f"--{flag}={value}" for flag, value in asked.items() if value is not None]
    with _hold_cards(flags + ["--shared"] * shared, timeout) as job_id:
        client = Client()
        job = client.show(job_id)
        visible = _visible_devices(job, client.status())
        added = {"CUDA_VISIBLE_DEVICES": visible, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        if share := job["share"]:
            added |= share_variables(share["memory"], share["memory_total"], os.environ)
        elif shared:
            added["GPUD_GPU_MEM"] = str(job["request"]["gpu_mem"])
        before = {variable: os.environ.get(variable) for variable in added}
        os.environ.update(added)
        try:
            yield job
        finally:
            for variable, value in before.items():
                os.environ.pop(variable, None)
                os.environ.update({} if value is None else {variable: value})


def _visible_devices(job: JobJson, box: StatusJson) -> str:
    logins = box.get("logins")
    if not logins:
        return visible_devices_from_json(job["gpus"], box["cards"])
    if logins["fenced"] and logins["error"]:
        raise Refused(f"the cards could not be opened to logins: {logins['error']}\nUse `gpud run`")
    # The numbers in a fenced login change whenever another process of the user's acquires a card.
    return ",".join((gpu["mig"] or gpu)["uuid"] for gpu in job["gpus"])


@contextlib.contextmanager
def _hold_cards(flags: list[str], timeout: float | None) -> Iterator[int]:
    """Start a child that holds the cards, and yield its job's id.

    The child ends when its input closes, which happens however this process ends.
    """
    command = [sys.executable, "-m", "gpud", "for-acquire", *flags]
    pipe = subprocess.PIPE
    # It gets its own session, so that a Ctrl-C meant for a cell or a loop does not free the cards.
    holder = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    try:
        yield _await_id(holder, timeout)
    finally:
        # Closing the pipe ends the holder, unless it still waits or a forked child has a copy.
        with contextlib.suppress(subprocess.TimeoutExpired):
            holder.communicate(timeout=_CLOSE_TIMEOUT)
        holder.terminate()
        holder.wait()


def _await_id(holder: "subprocess.Popen[bytes]", timeout: float | None) -> int:
    """Return the job's id from the holder's line of JSON, or raise the reason that it has none."""
    assert holder.stdout is not None
    assert holder.stderr is not None
    timeout = None if timeout is None else max(timeout, _MIN_START_TIMEOUT)
    in_time = select.select([holder.stdout], [], [], timeout)[0]
    answer = json.loads(holder.stdout.readline() or "{}") if in_time else {}
    if "id" in answer:
        return int(answer["id"])
    holder.terminate()
    problem = "could not get cards" if in_time else "got no cards in time, and left the queue"
    messages = holder.stderr.read().decode(errors="replace").strip()
    raise Refused(answer.get("error") or f"gpud.acquire() {problem}\n{messages}")


def _cuda_has_started() -> bool:
    """Return whether cuInit has read the variables. Importing torch only loads the library."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == _CUDA_SUCCESS)
