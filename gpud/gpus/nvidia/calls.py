"""These functions call NVML and interpret its errors. They run only in a worker."""

import ctypes
from collections.abc import Callable
from typing import Any

import pynvml as nv

from gpud.model.formats.json import Json

# These mean that this card, driver or user lacks a reading. Others mean an unreadable card.
_ABSENT = {
    nv.NVML_ERROR_NOT_SUPPORTED,
    nv.NVML_ERROR_NO_PERMISSION,
    nv.NVML_ERROR_FUNCTION_NOT_FOUND,
    nv.NVML_ERROR_NOT_FOUND,
    nv.NVML_ERROR_INVALID_ARGUMENT,
    nv.NVML_ERROR_NO_DATA,
}
_THROUGH_MPS = {"compute": True, "mps": True}


def means_absent(error: Any) -> bool:
    return error.value in _ABSENT


def optional(call: Callable[..., Any], *arguments: Any) -> Any:
    """Return the call's answer, or None if this card, driver or user does not have it."""
    try:
        return call(*arguments)
    except nv.NVMLError as error:
        if means_absent(error):
            return None
        raise


def sensor(call: Callable[..., Any], *arguments: Any) -> Any:
    """Return a sensor's reading, or None if it fails.

    A broken sensor costs only one reading. If the card is dead, its process list shows that.
    """
    try:
        return call(*arguments)
    except nv.NVMLError as error:
        if error.value in (nv.NVML_ERROR_GPU_IS_LOST, nv.NVML_ERROR_RESET_REQUIRED):
            raise
        return None


def first(*attempts: Callable[[], Any]) -> Any:
    """Return the answer of the first of these calls that this driver has."""
    return next((value for call in attempts if (value := sensor(call)) is not None), None)


def exports(symbol: str) -> bool:
    return hasattr(nv.nvmlLib, symbol)


class _WideProcessEntry(ctypes.Structure):
    """Some drivers write this longer entry for each process."""

    _fields_ = (*nv.c_nvmlProcessInfo_v2_t._fields_, ("protectedMemory", ctypes.c_ulonglong))


def allow_for_wide_process_entries() -> None:
    """Make pynvml read 32 bytes for each process, and not 24, on drivers 535.43 to 535.98.

    Those are the drivers that have the first of these calls and not yet the second.
    """
    has_first = exports("nvmlDeviceGetConfComputeMemSizeInfo")
    if has_first and not exports("nvmlDeviceGetRunningProcessDetailList"):
        nv.c_nvmlProcessInfo_v3_t = _WideProcessEntry


def processes(handle: Any, uuid: str) -> list[Json]:
    """Return the device's graphics, MPS and compute processes, as the fields of `Process`."""
    found: dict[int, Json] = {}
    for kind, entries in (
        ({"graphics": True}, optional(nv.nvmlDeviceGetGraphicsRunningProcesses, handle)),
        (_THROUGH_MPS, optional(nv.nvmlDeviceGetMPSComputeRunningProcesses, handle)),
        # This is not optional: a card whose processes cannot be listed must not pass for an idle
        # one.
        ({"compute": True}, nv.nvmlDeviceGetComputeRunningProcesses(handle)),
    ):
        for entry in entries or ():
            new = {"pid": entry.pid, "device_uuid": uuid, "compute": False}
            found.setdefault(entry.pid, new).update(kind, memory=entry.usedGpuMemory)
    return list(found.values())
