"""These are the calls to NVIDIA's libraries that move a process off its card and back.

Any of them can hang, so only a caller (`caller.py`) makes them.
"""

import ctypes
import os
import struct

RUNNING, LOCKED, CHECKPOINTED, FAILED = range(4)
NOT_READY = 600
_OLDEST_CUDA = 13000  # This comes with driver 580, the first that copes with hidden cards.
_CALLS = ("Lock", "Checkpoint", "Restore", "Unlock", "GetState", "GetRestoreThreadId")
_ARGUMENT_SIZE = 64
# These are the layouts of nvmlMemory_v2_t and nvmlProcessInfo_t.
_MEMORY, _PROCESS = struct.Struct("IQQQQ"), struct.Struct("IQII")
_MAX_PROCESSES = 1024
_UNKNOWN_SIZE = 2**64 - 1


class DriverError(Exception):
    """The driver could not be used, and nothing was done to the job."""


class Cuda:
    """This makes the checkpoint calls of libcuda for one process."""

    def __init__(self, pid: int) -> None:
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        library, version = _Library("libcuda.so.1"), ctypes.c_int()
        library.require("cuDriverGetVersion", ctypes.byref(version))
        if version.value < _OLDEST_CUDA:
            raise DriverError("the NVIDIA driver is older than version 580")
        self._calls = {name: library.function(f"cuCheckpointProcess{name}") for name in _CALLS}
        library.require("cuInit", 0)
        self._pid = pid

    def call(self, name: str, value: int = 0) -> tuple[int, int]:
        """Make a call whose argument begins with `value`. Return its code and what is there now."""
        argument = (ctypes.c_uint32 * (_ARGUMENT_SIZE // 4))(value)
        return int(self._calls[name](self._pid, argument)), int(argument[0])


class CardMemory:
    """This reads one card's memory through NVML."""

    def __init__(self, uuid: str) -> None:
        self._nvml, self._card = _Library("libnvidia-ml.so.1"), ctypes.c_void_p()
        self._nvml.require("nvmlInitWithFlags", 0)
        self._nvml.require("nvmlDeviceGetHandleByUUID", uuid.encode(), ctypes.byref(self._card))

    def free(self) -> int:
        memory = ctypes.create_string_buffer(_MEMORY.size)
        _MEMORY.pack_into(memory, 0, _MEMORY.size | 2 << 24, 0, 0, 0, 0)  # This is its version.
        self._nvml.require("nvmlDeviceGetMemoryInfo_v2", self._card, memory)
        return int(_MEMORY.unpack(memory.raw)[3])

    def by_process(self) -> dict[int, int]:
        """Return the memory of each process that has some. It is 0 if the driver cannot tell."""
        count = ctypes.c_uint(_MAX_PROCESSES)
        table = ctypes.create_string_buffer(_MAX_PROCESSES * _PROCESS.size)
        name = "nvmlDeviceGetComputeRunningProcesses_v3"
        self._nvml.require(name, self._card, ctypes.byref(count), table)
        rows = _PROCESS.iter_unpack(table.raw[: count.value * _PROCESS.size])
        return {pid: 0 if size == _UNKNOWN_SIZE else size for pid, size, _, _ in rows if size}


class _Library:
    """This is a C library whose functions return 0 for success."""

    def __init__(self, name: str) -> None:
        try:
            self._library = ctypes.CDLL(name)
        except OSError:
            raise DriverError(f"the NVIDIA driver's {name} cannot be loaded") from None

    def function(self, name: str) -> "ctypes._NamedFuncPointer":
        try:
            return self._library[name]
        except AttributeError:
            raise DriverError(f"the NVIDIA driver has no {name}") from None

    def require(self, name: str, *arguments: object) -> None:
        if code := self.function(name)(*arguments):
            raise DriverError(f"the NVIDIA driver's {name} gave error {code}")
