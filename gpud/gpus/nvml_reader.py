"""The calls into NVML. Any of them may block for ever, so only nvml_worker.py imports this."""

import contextlib
import ctypes
import time
from collections.abc import Callable, Iterator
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
_HARDWARE_THERMAL_SLOWDOWN = 0x40
_MOST_EVENTS = 256


def _optional(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except nv.NVMLError as error:
        if error.value in _ABSENT:
            return None
        raise


def _sensor(call: Callable[..., Any], *arguments: Any) -> Any:
    """A broken sensor answers UNKNOWN. So may a dead card, but its process list gives that away."""
    try:
        return _optional(call, *arguments)
    except nv.NVMLError_Unknown:
        return None


def _first(*attempts: Callable[[], Any]) -> Any:
    """The answer of the newest call that this driver has."""
    return next((value for call in attempts if (value := _sensor(call)) is not None), None)


def _scaled(value: int | None, divisor: int) -> float | None:
    return None if value is None else value / divisor


class Reader:
    def __init__(self) -> None:
        nv.nvmlInit()
        self.driver: str = nv.nvmlSystemGetDriverVersion()
        self._events = _optional(nv.nvmlEventSetCreate)
        self._identities: dict[str, Json] = {}
        self._uuid_of_handle: dict[int | None, str] = {}
        self._read_at: dict[str, int] = {}

    def count(self) -> int:
        return int(nv.nvmlDeviceGetCount())

    def card(self, index: int) -> Json:
        """The fields of `model.card.Card`."""
        handle = nv.nvmlDeviceGetHandleByIndex(index)
        uuid = nv.nvmlDeviceGetUUID(handle)
        if uuid not in self._identities:
            self._identities[uuid] = self._meet(handle, uuid)
        memory = _optional(nv.nvmlDeviceGetMemoryInfo, handle, nv.nvmlMemory_v2)
        mode = _optional(nv.nvmlDeviceGetMigMode, handle)
        mig_mode = mode is not None and mode[0] == nv.NVML_DEVICE_MIG_ENABLE
        slices, processes = [], []
        if mig_mode:
            for slice_handle, piece in _slices(handle):
                slices.append(piece)
                processes += _processes(slice_handle, piece["uuid"])
        else:
            processes = _processes(handle, uuid)
        readings = _readings(handle) | {"memory_used": memory and memory.used}
        if processes and not mig_mode:
            self._mark_busy(handle, uuid, processes, readings["utilization"])
        return self._identities[uuid] | {
            "index": index,
            "memory": memory and memory.total,
            "mig_mode": mig_mode,
            "slices": slices,
            "readings": readings,
            "processes": processes,
        }

    def xids(self) -> list[tuple[str, int]]:
        """The Xids since the last call."""
        found = []
        # TIMEOUT ends the list. Any other error is a lost card, which reading the card reports.
        with contextlib.suppress(nv.NVMLError):
            for _ in range(_MOST_EVENTS if self._uuid_of_handle else 0):
                event = nv.nvmlEventSetWait(self._events, 0)
                if uuid := self._uuid_of_handle.get(_address(event.device)):
                    found.append((uuid, event.eventData))
        return found

    def _meet(self, handle: Any, uuid: str) -> Json:
        supported = _optional(nv.nvmlDeviceGetSupportedEventTypes, handle) or 0
        if self._events is not None and supported & nv.nvmlEventTypeXidCriticalError:
            _optional(
                nv.nvmlDeviceRegisterEvents, handle, nv.nvmlEventTypeXidCriticalError, self._events
            )
            self._uuid_of_handle[_address(handle)] = uuid
        pci = _optional(nv.nvmlDeviceGetPciInfo, handle)
        return {
            "uuid": uuid,
            "name": nv.nvmlDeviceGetName(handle),
            "minor": _optional(nv.nvmlDeviceGetMinorNumber, handle),
            "pci_bus_id": pci and pci.busId,
        }

    def _mark_busy(self, handle: Any, uuid: str, found: list[Json], card: float | None) -> None:
        since, self._read_at[uuid] = self._read_at.get(uuid, 0), time.time_ns() // 1000
        samples = None
        with contextlib.suppress(nv.NVMLError):
            samples = nv.nvmlDeviceGetProcessUtilization(handle, since)
        busy = {sample.pid for sample in samples or () if sample.smUtil}
        for process in found:
            if busy:
                process["busy"] = process["pid"] in busy
            elif card is not None:
                # The driver names nobody, so any of them may be the one at work.
                process["busy"] = card > 0


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _readings(handle: Any) -> Json:
    rates = _sensor(nv.nvmlDeviceGetUtilizationRates, handle)
    slowdown = _first(
        lambda: nv.nvmlDeviceGetCurrentClocksEventReasons(handle),
        lambda: nv.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
    )
    persistence = _sensor(nv.nvmlDeviceGetPersistenceMode, handle)
    return {
        "utilization": rates and rates.gpu / 100,
        "temperature": _first(
            lambda: nv.nvmlDeviceGetTemperatureV(handle, nv.NVML_TEMPERATURE_GPU),
            lambda: nv.nvmlDeviceGetTemperature(handle, nv.NVML_TEMPERATURE_GPU),
        ),
        "power": _scaled(_sensor(nv.nvmlDeviceGetPowerUsage, handle), 1000),
        "power_limit": _scaled(_sensor(nv.nvmlDeviceGetEnforcedPowerLimit, handle), 1000),
        "energy": _scaled(_sensor(nv.nvmlDeviceGetTotalEnergyConsumption, handle), 1000),
        "ecc_errors": _sensor(
            nv.nvmlDeviceGetTotalEccErrors,
            handle,
            nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
            nv.NVML_VOLATILE_ECC,
        ),
        "thermal_slowdown": None if slowdown is None else slowdown & _HARDWARE_THERMAL_SLOWDOWN > 0,
        "persistence_mode": None if persistence is None else bool(persistence),
    }


def _slices(card: Any) -> Iterator[tuple[Any, Json]]:
    # Also the number of compute slices in the whole card: 7, or 4 on an A30.
    most = nv.nvmlDeviceGetMaxMigDeviceCount(card)
    for index in range(most):
        handle = _optional(nv.nvmlDeviceGetMigDeviceHandleByIndex, card, index)
        if handle is None:
            continue
        attributes = nv.nvmlDeviceGetAttributes(handle)
        memory = _optional(nv.nvmlDeviceGetMemoryInfo, handle, nv.nvmlMemory_v2)
        yield (
            handle,
            {
                "uuid": nv.nvmlDeviceGetUUID(handle),
                "profile": _profile(handle, attributes),
                "fraction": attributes.computeInstanceSliceCount / most,
                "memory": memory.total if memory else attributes.memorySizeMB * 2**20,
                "memory_used": memory and memory.used,
                "gpu_instance": nv.nvmlDeviceGetGpuInstanceId(handle),
                "compute_instance": nv.nvmlDeviceGetComputeInstanceId(handle),
            },
        )


def _profile(handle: Any, attributes: Any) -> str:
    """A slice is named like `NVIDIA A100-SXM4-40GB MIG 1g.5gb`; failing that, work it out."""
    _, found, profile = (_optional(nv.nvmlDeviceGetName, handle) or "").rpartition("MIG ")
    if found:
        return profile.strip().lower()
    whole, own = attributes.gpuInstanceSliceCount, attributes.computeInstanceSliceCount
    gib = -(-attributes.memorySizeMB // 1024)
    return ("" if own == whole else f"{own}c.") + f"{whole}g.{gib}gb"


def _processes(handle: Any, uuid: str) -> list[Json]:
    found: dict[int, Json] = {}
    for compute, entries in (
        (False, _optional(nv.nvmlDeviceGetGraphicsRunningProcesses, handle)),
        (True, _optional(nv.nvmlDeviceGetMPSComputeRunningProcesses, handle)),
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
