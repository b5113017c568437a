"""What an error from NVML means. Like all that imports pynvml, this runs only in a worker."""

from collections.abc import Callable
from typing import Any

import pynvml as nv

Json = dict[str, Any]

# A reading that this card, driver or user does not get. Any other error means an unreadable card.
_ABSENT = {
    nv.NVML_ERROR_NOT_SUPPORTED,
    nv.NVML_ERROR_NO_PERMISSION,
    nv.NVML_ERROR_FUNCTION_NOT_FOUND,
    nv.NVML_ERROR_NOT_FOUND,
    nv.NVML_ERROR_INVALID_ARGUMENT,
    nv.NVML_ERROR_NO_DATA,
}


def optional(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except nv.NVMLError as error:
        if error.value in _ABSENT:
            return None
        raise


def sensor(call: Callable[..., Any], *arguments: Any) -> Any:
    """A broken sensor answers UNKNOWN. So may a dead card, but its process list gives that away."""
    try:
        return optional(call, *arguments)
    except nv.NVMLError_Unknown:
        return None


def first(*attempts: Callable[[], Any]) -> Any:
    """The answer of the newest call that this driver has."""
    return next((value for call in attempts if (value := sensor(call)) is not None), None)


def processes(handle: Any, uuid: str) -> list[Json]:
    found: dict[int, Json] = {}
    for compute, entries in (
        (False, optional(nv.nvmlDeviceGetGraphicsRunningProcesses, handle)),
        (True, optional(nv.nvmlDeviceGetMPSComputeRunningProcesses, handle)),
        # Not optional: a card whose processes cannot be listed must not pass for an idle one.
        (True, nv.nvmlDeviceGetComputeRunningProcesses(handle)),
    ):
        for entry in entries or ():
            found[entry.pid] = {
                "pid": entry.pid,
                "device_uuid": uuid,
                "memory": entry.usedGpuMemory,
                "compute": compute,
            }
    return list(found.values())
