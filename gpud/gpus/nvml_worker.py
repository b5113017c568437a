"""This child process holds NVML open, and exchanges lines of JSON with `nvidia/worker_process.py`.

Its first message is `driver` or `fault`. For each request it names every card (`reading`) before it
calls it, so that the parent knows which card caused a hang, and ends with `xids`. A request to
`cut` is answered with `card_fault` alone, which is null if the cut was made.
"""

import itertools
import json
import os
import signal
import sys
from typing import Any

import pynvml as nv

from gpud.gpus.nvidia import cutter
from gpud.gpus.nvidia.reader import DriverTooOld, Reader
from gpud.system.children import die_with_parent

_DRIVER_FAULTS = {
    nv.NVML_ERROR_LIBRARY_NOT_FOUND: ("no_driver", "no NVIDIA driver is installed"),
    nv.NVML_ERROR_DRIVER_NOT_LOADED: ("no_driver", "the NVIDIA driver is not loaded"),
    nv.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "driver_upgraded",
        "the NVIDIA driver was upgraded, and no new process can use a card until a reboot",
    ),
}
_TOO_OLD = "driver_too_old", "the NVIDIA driver, {}, is too old: gpud needs 510 or newer"


def _send(**message: Any) -> None:
    # A card goes out with the line after it, which halves how often the daemon is woken.
    print(json.dumps(message), flush="card" not in message)


def _fault(code: str, text: str) -> dict[str, str]:
    """Return the fields of a `Reason`."""
    return {"code": code, "text": text}


def _card_fault(error: Any) -> dict[str, str]:
    if error.value == nv.NVML_ERROR_GPU_IS_LOST:
        return _fault("lost", "it has fallen off the bus, so the driver cannot reach it")
    if error.value == nv.NVML_ERROR_FUNCTION_NOT_FOUND:
        return _fault("unreadable", "the driver is too old: gpud needs 510 or newer")
    return _fault("unreadable", f"the driver cannot read it: {error}")


def _library() -> str | None:
    """Return the path of the NVML library that this process has loaded."""
    with open("/proc/self/maps") as maps:
        return next(
            (line.split(None, 5)[5].strip() for line in maps if "libnvidia-ml" in line), None
        )


def _inode(path: str | None) -> int | None:
    return os.stat(path).st_ino if path and os.path.exists(path) else None


def _cut(order: dict[str, Any]) -> None:
    try:
        cutter.cut(**order)
    except cutter.CutRefused as refusal:
        _send(card_fault=refusal.reason)
    else:
        _send(card_fault=None)


def _serve(reader: Reader) -> None:
    library = _library()
    loaded, polls = _inode(library), itertools.count()
    for line in sys.stdin:
        request = json.loads(line)
        if "cut" in request:
            _cut(request["cut"])
            continue
        poll = None if request["only"] else next(polls)
        for index in range(reader.count()):
            if index in request["skip"] or (request["only"] and index not in request["only"]):
                continue
            _send(reading=index)
            try:
                _send(card=reader.card(index, poll))
            except nv.NVMLError as error:
                _send(card_fault=_card_fault(error))
            except (nv.NVMLLibraryMismatchError, ValueError) as error:
                _send(card_fault=_fault("unreadable", f"it cannot be read: {error!r}"))
        sys.stdout.flush()
        present = _inode(library)
        _send(xids=reader.xids(), library_replaced=present != loaded)
        loaded = present


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # A cut that outlived its daemon could destroy a slice that the next daemon has just granted.
    die_with_parent()
    try:
        reader = Reader()
        _send(driver=reader.driver)
        _serve(reader)
    except nv.NVMLError as error:
        other = "driver_error", f"the NVIDIA driver failed: {error}"
        _send(fault=_fault(*_DRIVER_FAULTS.get(error.value, other)))
    except DriverTooOld as error:
        _send(fault=_fault(_TOO_OLD[0], _TOO_OLD[1].format(error)))


if __name__ == "__main__":
    main()
