"""Each job of the selftest runs this program. It calls the driver through ctypes alone.

It reads one request a line, as JSON, and answers each with one line. It exits at the end of its
input, so it cannot outlive the selftest. It is run by its path, and imports nothing of gpud's.
As a batch job it has no input, so it is given the name of a socket from which to get its streams.
"""

import hashlib
import json
import os
import select
import socket
import struct
import subprocess
import sys
import uuid
from ctypes import (
    CDLL,
    addressof,
    byref,
    c_char_p,
    c_int,
    c_size_t,
    c_uint,
    c_uint64,
    c_void_p,
    create_string_buffer,
)
from typing import Any

LIBRARY = "libcuda.so.1"
NO_DEVICE = 100
BLOCKS, THREADS = 16, 256
CELLS = BLOCKS * THREADS
MULTIPLIER, INCREMENT = 1664525, 1013904223
# This is about 10 ms of work on any card, far too short to set off a display's watchdog.
BUSY_ROUNDS = 1_000_000
TRAINED_CELLS = 1024 * 1024
_CUDA_FOR_MOVING = 13000
_CHECKPOINT_CALLS = ("Lock", "Checkpoint", "Restore", "Unlock", "GetState")

# In `scramble`, each thread takes its own index through that many rounds of a linear congruential
# generator. `advance` goes on from what its cell holds, so a bit that is lost stays wrong.
PTX = f"""
.version 6.0
.target sm_50
.address_size 64

.visible .entry scramble(.param .u64 cells, .param .u32 rounds)
{{
    .reg .pred %more;
    .reg .u32 %block, %width, %index, %value, %left;
    .reg .u64 %address, %offset;

    ld.param.u64 %address, [cells];
    ld.param.u32 %left, [rounds];
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %index, %tid.x;
    mad.lo.u32 %index, %block, %width, %index;
    mov.u32 %value, %index;
AGAIN:
    mad.lo.u32 %value, %value, {MULTIPLIER}, {INCREMENT};
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra AGAIN;

    cvta.to.global.u64 %address, %address;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %address, %address, %offset;
    st.global.u32 [%address], %value;
    ret;
}}

.visible .entry advance(.param .u64 cells, .param .u32 rounds)
{{
    .reg .pred %more;
    .reg .u32 %block, %width, %index, %value, %left;
    .reg .u64 %address, %offset;

    ld.param.u64 %address, [cells];
    ld.param.u32 %left, [rounds];
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %index, %tid.x;
    mad.lo.u32 %index, %block, %width, %index;
    cvta.to.global.u64 %address, %address;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %address, %address, %offset;
    add.u32 %index, %index, 1;
    ld.global.u32 %value, [%address];
ONWARD:
    mad.lo.u32 %value, %value, {MULTIPLIER}, %index;
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra ONWARD;

    st.global.u32 [%address], %value;
    ret;
}}
"""


def expected(rounds: int) -> list[int]:
    """Return the values that the kernel should give after that many rounds."""
    values = list(range(CELLS))
    for _ in range(rounds):
        values = [(value * MULTIPLIER + INCREMENT) % 2**32 for value in values]
    return values


class CudaError(Exception):
    """A call of the driver failed."""


class Cuda:
    """This wraps CUDA's driver library. Each public method answers the request of its name."""

    def __init__(self) -> None:
        self._driver = CDLL(LIBRARY)
        self._opened: dict[int, tuple[c_void_p, c_void_p, c_uint64]] = {}
        """This holds, for each device in use, its context, its kernel and its cells."""

    def devices(self) -> list[str]:
        """Return the UUIDs of the devices that CUDA sees, in order. This starts nothing on them."""
        if (result := self._driver.cuInit(0)) == NO_DEVICE:
            return []
        self._check("cuInit", result)
        self._call("cuDeviceGetCount", byref(count := c_int()))
        found = []
        for number in range(count.value):
            self._call("cuDeviceGetUuid_v2", raw := create_string_buffer(16), self._device(number))
            found.append(str(uuid.UUID(bytes=raw.raw)))
        return found

    def devices_with(self, visible: str | None) -> list[str]:
        """Return what a new process sees with CUDA_VISIBLE_DEVICES set to this, or unset."""
        env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        env |= {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
        command, request = [sys.executable, "-I", "-S", __file__], json.dumps(["devices"]) + "\n"
        done = subprocess.run(command, input=request, env=env, stdout=subprocess.PIPE, text=True)
        if "error" in (answer := json.loads(done.stdout)):
            raise CudaError(answer["error"])
        return list(answer["result"])

    def wrong_cells(self, number: int = 0, rounds: int = 16) -> int:
        """Run the kernel, and count its wrong answers."""
        self._launch(number, rounds)
        return self._count_wrong(number, rounds)

    def free_memory(self) -> int:
        self._open(0)
        self._call("cuMemGetInfo_v2", byref(free := c_size_t()), byref(c_size_t()))
        return free.value

    def allocate(self, size: int) -> None:
        self._open(0)
        self._call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(size))
        self._call("cuMemsetD8_v2", address, 1, c_size_t(size))
        self._call("cuCtxSynchronize")

    def work(self) -> None:
        """Keep the device busy until the next request."""
        while not select.select([sys.stdin], [], [], 0)[0]:
            self._launch(0, BUSY_ROUNDS)

    def rest(self) -> None:
        """Do nothing. This request only ends `work` or `train`."""

    def why_unmovable(self) -> str | None:
        """Return why this library cannot move a process out. It makes none of those calls."""
        self._call("cuDriverGetVersion", byref(version := c_int()))
        if version.value < _CUDA_FOR_MOVING:
            return f"moving a job needs CUDA 13.0, and {LIBRARY} has version {version.value}"
        names = (f"cuCheckpointProcess{name}" for name in _CHECKPOINT_CALLS)
        missing = next((name for name in names if not hasattr(self._driver, name)), None)
        return missing and f"{LIBRARY} lacks {missing}"

    def train(self, steps: int | None = None) -> tuple[int, str]:
        """Make that many steps, or go on until the next request. Return their count and result.

        Without a count it also answers after its first step, to say that it has begun.
        """
        self._open(0)
        kernel, size, done = self._kernel(b"advance"), c_size_t(4 * TRAINED_CELLS), 0
        self._call("cuMemAlloc_v2", byref(cells := c_uint64()), size)
        self._call("cuMemsetD8_v2", cells, 0, size)
        while done != steps:
            self._run(kernel, TRAINED_CELLS // THREADS, cells, rounds=1)
            done += 1
            if steps is None and done == 1:
                _answer(result=None)
            if steps is None and select.select([sys.stdin], [], [], 0.05)[0]:
                break
        self._call("cuMemcpyDtoH_v2", found := create_string_buffer(size.value), cells, size)
        return done, hashlib.sha256(found.raw).hexdigest()

    def copy(self, source: int, target: int) -> int | None:
        """Copy directly between two cards. Return the wrong cells, or None if CUDA cannot copy."""
        pair = self._device(target), self._device(source)
        self._call("cuDeviceCanAccessPeer", byref(possible := c_int()), *pair)
        if not possible.value:
            return None
        self._launch(source, rounds=3)
        self._launch(target, rounds=1)
        (far, _, theirs), (near, _, own) = self._opened[source], self._opened[target]
        self._call("cuCtxEnablePeerAccess", far, 0)
        self._call("cuMemcpyPeer", own, near, theirs, far, c_size_t(4 * CELLS))
        self._call("cuCtxSynchronize")
        self._call("cuCtxDisablePeerAccess", far)
        return self._count_wrong(target, rounds=3)

    def _open(self, number: int) -> tuple[c_void_p, c_void_p, c_uint64]:
        """Make that device the current one."""
        if number not in self._opened:
            context, cells = c_void_p(), c_uint64()
            self._call("cuInit", 0)
            self._call("cuDevicePrimaryCtxRetain", byref(context), self._device(number))
            self._call("cuCtxSetCurrent", context)
            kernel = self._kernel(b"scramble")
            self._call("cuMemAlloc_v2", byref(cells), c_size_t(4 * CELLS))
            self._opened[number] = context, kernel, cells
        self._call("cuCtxSetCurrent", self._opened[number][0])
        return self._opened[number]

    def _kernel(self, name: bytes) -> c_void_p:
        self._call("cuModuleLoadData", byref(module := c_void_p()), PTX.encode())
        self._call("cuModuleGetFunction", byref(kernel := c_void_p()), module, name)
        return kernel

    def _launch(self, number: int, rounds: int) -> None:
        _, kernel, cells = self._open(number)
        self._run(kernel, BLOCKS, cells, rounds)

    def _run(self, kernel: c_void_p, blocks: int, cells: c_uint64, rounds: int) -> None:
        count = c_uint(rounds)
        arguments = (c_void_p * 2)(addressof(cells), addressof(count))
        self._call("cuLaunchKernel", kernel, blocks, 1, 1, THREADS, 1, 1, 0, None, arguments, None)
        self._call("cuCtxSynchronize")

    def _count_wrong(self, number: int, rounds: int) -> int:
        cells, found = self._open(number)[2], (c_uint * CELLS)()
        self._call("cuMemcpyDtoH_v2", found, cells, c_size_t(4 * CELLS))
        return sum(one != other for one, other in zip(found, expected(rounds), strict=True))

    def _device(self, number: int) -> c_int:
        self._call("cuDeviceGet", byref(device := c_int()), number)
        return device

    def _call(self, name: str, *arguments: Any) -> None:
        self._check(name, getattr(self._driver, name)(*arguments))

    def _check(self, name: str, result: int) -> None:
        if result != 0:
            self._driver.cuGetErrorName(result, byref(error := c_char_p()))
            raise CudaError(f"{name} gave {(error.value or b'an error').decode()} ({result})")


def _answer(**answer: object) -> None:
    print(json.dumps(answer), flush=True)


def _fetch_streams(name: str) -> None:
    """Take the streams that the selftest offers, as a supervisor does for `gpud run`."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as selftest:
        selftest.connect(f"\0{name}")
        # Anyone can take the socket's name once the selftest has gone.
        _, uid, _ = struct.unpack(
            "iII", selftest.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        if uid != os.geteuid():
            sys.exit("the selftest that submitted this job has gone")
        for number, stream in enumerate(socket.recv_fds(selftest, 1, 3)[1]):
            os.dup2(stream, number)


def main() -> None:
    if len(sys.argv) > 1:
        _fetch_streams(sys.argv[1])
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # Or the compiled kernel would be left in ~/.nv.
    cuda = None
    # The input is unbuffered, so that `work` sees the next request arrive.
    for line in open(0, "rb", buffering=0):  # noqa: SIM115
        name, *arguments = json.loads(line)
        try:
            cuda = cuda or Cuda()
            result = getattr(cuda, name)(*arguments)
        except (CudaError, OSError, AttributeError, ValueError) as error:
            _answer(error=str(error))
        else:
            _answer(result=result)


if __name__ == "__main__":
    main()
