"""This module measures the CPU time and host memory of each job's processes."""

import asyncio
import contextlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from gpud.model.cards.process import ProcessId
from gpud.model.usage.host import HostUse
from gpud.runner import processes
from gpud.runner.host_memory import memory_of
from gpud.runner.supervision.system import uptime

T = TypeVar("T")

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_TIMEOUT = 1.0
# The kernel counts CPU time in hundredths of a second, so a shorter period would be too rough.
_MIN_CPU_PERIOD = 2.0
# After a job's memory was read, it is left alone for this many times as long as that took.
_REST_IF_ASKED, _REST_OTHERWISE = 50, 1000


class _Process(NamedTuple):
    """This is one process, as /proc/PID/stat describes it."""

    started: int
    pid: int
    parent: int
    cpu_ticks: int
    """This includes the children that it has waited for."""
    ended: bool


class _CpuTime(NamedTuple):
    """This is the CPU time that a job had used by some uptime, both in seconds."""

    at: float
    used: float


class _Memory(NamedTuple):
    """This is one reading of a job's memory."""

    size: int
    at: float
    uptime: float
    cost: float
    """The CPU time that it took."""


class _ProcessTable:
    """A _ProcessTable has every process. One that has ended is there until it is waited for."""

    def __init__(self) -> None:
        self._by_pid: dict[int, _Process] = {}
        self._children: defaultdict[int, list[_Process]] = defaultdict(list)
        for pid in processes.pids():
            with contextlib.suppress(OSError, IndexError):
                process = self._by_pid[pid] = _read_process(pid)
                self._children[process.parent].append(process)
        self.uptime, self.read_at = uptime(), time.time()

    def family(self, topmost: Iterable[ProcessId]) -> list[_Process]:
        """Return these processes and their descendants, oldest first."""
        found = ((self._by_pid.get(wanted.pid), wanted.start_ticks) for wanted in topmost)
        unvisited = [
            process for process, started in found if process and process.started == started
        ]
        family = set()
        while unvisited:
            if (process := unvisited.pop()) not in family:
                family.add(process)
                unvisited += self._children.get(process.pid, ())
        return sorted(family)


class _Reader(Generic[T]):
    """A _Reader makes one read at a time, each in a thread that nothing else waits for.

    A read of /proc can block for as long as the process that it is about waits for a dead disk.
    """

    def __init__(self) -> None:
        self._latest: Future[T] | None = None
        self.last_result: T | None = None

    async def read(self, work: Callable[[], T], timeout: float = _TIMEOUT) -> T | None:
        """Return the result of this read or of one that is under way, or None if that is slow."""
        if self._latest is None or self._latest.done():
            self._latest = Future()
            self._latest.set_running_or_notify_cancel()
            threading.Thread(target=self._run, args=(work, self._latest), daemon=True).start()
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(self._latest), timeout)
        return None

    def _run(self, work: Callable[[], T], result: Future[T]) -> None:
        try:
            self.last_result = work()
            result.set_result(self.last_result)
        except Exception as error:
            result.set_exception(error)


@dataclass
class _Watch:
    """A _Watch is what is remembered of one attempt between two readings."""

    start: _CpuTime
    older: _CpuTime
    newer: _CpuTime
    memory: _Reader[_Memory]


class RunningAttempt(NamedTuple):
    """This says where the processes of an attempt are."""

    token: str
    topmost: Collection[ProcessId]
    """These and their descendants belong to it."""
    supervisor: Collection[ProcessId] = ()
    """The supervisor is among the topmost, if there is one, but it is not the job's own process."""


class HostMeter:
    """This reads /proc, and remembers enough to give rates."""

    def __init__(self) -> None:
        self._scanner: _Reader[_ProcessTable] = _Reader()
        self._watches: dict[str, _Watch] = {}

    async def read(self, attempt: RunningAttempt) -> HostUse | None:
        """Return what the attempt's processes use, or None if none can be seen."""
        table = await self._scanner.read(_ProcessTable)
        return await self._use(attempt, table, _REST_IF_ASKED, _TIMEOUT)

    async def read_all(self, running: Sequence[RunningAttempt]) -> list[HostUse | None]:
        """Return what each attempt uses, and forget all others. This spares the jobs more."""
        tokens = {attempt.token for attempt in running}
        self._watches = {token: self._watches[token] for token in tokens & self._watches.keys()}
        if not any(attempt.topmost for attempt in running):
            return [None] * len(running)
        table, timeout = await self._scanner.read(_ProcessTable), _TIMEOUT / len(running)
        return [await self._use(one, table, _REST_OTHERWISE, timeout) for one in running]

    async def _use(
        self, attempt: RunningAttempt, table: _ProcessTable | None, rest: float, timeout: float
    ) -> HostUse | None:
        if table is None:
            return None
        family = table.family(attempt.topmost)
        supervisor = {process.pid for process in attempt.supervisor}
        pids = [one.pid for one in family if not one.ended and one.pid not in supervisor]
        if not pids:
            return None
        # A supervisor that was a standby can be days older than its job.
        first = next(one for one in family if one.pid == pids[0])
        start = _CpuTime(first.started / _TICKS_PER_SECOND, 0)
        cpu = _CpuTime(table.uptime, sum(one.cpu_ticks for one in family) / _TICKS_PER_SECOND)
        watch = self._watches.setdefault(attempt.token, _Watch(start, start, start, _Reader()))
        if cpu.at - watch.newer.at >= _MIN_CPU_PERIOD:
            watch.older, watch.newer = watch.newer, cpu
        period = max(cpu.at - watch.older.at, 1 / _TICKS_PER_SECOND)
        # The time of a process that is not waited for within the job is lost when it ends.
        cores = min(max(cpu.used - watch.older.used, 0) / period, os.cpu_count() or 1)
        memory = watch.memory.last_result
        if memory is None or uptime() >= memory.uptime + rest * memory.cost:
            read_memory = partial(_read_memory, min(supervisor, default=None), pids)
            memory = await watch.memory.read(read_memory, timeout) or memory
        return HostUse(
            main_pid=pids[0],
            count=len(pids),
            cores=cores,
            period=period,
            cpu_seconds=cpu.used,
            memory=memory.size if memory else None,
            memory_read_at=memory.at if memory else None,
            read_at=table.read_at,
            age=cpu.at - watch.start.at,
        )


def _read_process(pid: int) -> _Process:
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    ended = fields[0] in b"ZX" and int(fields[17]) <= 1
    return _Process(int(fields[19]), pid, int(fields[1]), sum(map(int, fields[11:15])), ended)


def _read_memory(supervisor: int | None, pids: Sequence[int]) -> _Memory:
    began = time.thread_time()
    size = memory_of(supervisor, pids)
    return _Memory(size, time.time(), uptime(), time.thread_time() - began)
