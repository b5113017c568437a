"""This module limits a job's host memory, and tells the kernel what to kill first."""

import os

from gpud.runner.supervision.system import read, write
from gpud.runner.supervision.tree import Process


def make_cgroup(memory: int | None) -> str:
    """Split this unit's cgroup in two, so that a job at its limit cannot get us killed too.

    A standby has split it already, and then only the limit is set.
    """
    unit = own_cgroup().removesuffix("/supervisor")
    if not os.path.exists(f"{unit}/job"):
        os.mkdir(f"{unit}/supervisor")
        write(f"{unit}/supervisor/cgroup.procs", "0")
        if b"memory" in read(f"{unit}/cgroup.controllers"):
            write(f"{unit}/cgroup.subtree_control", "+memory")
    return limited_cgroup(f"{unit}/job", memory)


def own_cgroup() -> str:
    return Process(os.getpid()).cgroup()


def limited_cgroup(path: str, memory: int | None) -> str:
    """Make the cgroup, unless it is there, and return its path."""
    os.makedirs(path, exist_ok=True)
    if memory is not None and os.path.exists(f"{path}/memory.max"):
        write(f"{path}/memory.max", str(memory))
        write(f"{path}/memory.oom.group", "1")
        if os.path.exists(f"{path}/memory.swap.max"):
            write(f"{path}/memory.swap.max", "0")
    return path


def raise_limit(cgroup: str, memory: int) -> bool:
    """Raise the job's limit, if the box enforces one. Return False if that failed."""
    try:
        if os.path.exists(f"{cgroup}/memory.max"):
            write(f"{cgroup}/memory.max", str(memory))
    except OSError:
        return False
    return True


def lower_limit(cgroup: str, memory: int) -> bool:
    """Lower the job's limit if the job is under it, as it would be killed otherwise."""
    if not os.path.exists(f"{cgroup}/memory.max"):
        return True
    if int(read(f"{cgroup}/memory.current")) > memory:
        # Cached files count too. This limit has the kernel drop them, and never kills.
        try:
            write(f"{cgroup}/memory.high", str(int(0.95 * memory)))
            is_under = int(read(f"{cgroup}/memory.current")) <= memory
        finally:
            write(f"{cgroup}/memory.high", "max")
        if not is_under:
            return False
    write(f"{cgroup}/memory.max", str(memory))
    return True


def total_memory() -> int:
    return _meminfo(b"MemTotal:")


def available_memory() -> int:
    return _meminfo(b"MemAvailable:")


def _meminfo(label: bytes) -> int:
    return 1024 * int(read("/proc/meminfo").partition(label)[2].split()[0])


def memory_events(cgroup: str | None) -> dict[bytes, int]:
    """Return the cgroup's counts of memory events.

    `oom_kill` counts every kill, and `oom` only the times that the job reached its own limit.
    """
    path = f"{cgroup}/memory.events"
    words = read(path).split() if cgroup is not None and os.path.exists(path) else []
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def set_kill_order(memory: int | None, start: int) -> None:
    """Have the kernel choose the job that is furthest over what it declared, when memory runs out.

    The kernel adds the adjustment, in thousandths of the box's memory, to what a process uses.
    A `start` of 500 puts jobs before gpud, sshd, and any login that uses under half of the box.
    """
    write_kill_order(os.getpid(), start, memory or 0)


def write_kill_order(pid: int, start: int, allowed: int = 0) -> None:
    """Set a process's adjustment so that the `allowed` bytes do not count against it."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    lowest = min(int(read("/proc/self/oom_score_adj")) + 1, 0)
    try:  # noqa: SIM105 (contextlib is one more import)
        write(f"/proc/{pid}/oom_score_adj", str(max(start - 1000 * allowed // total, lowest)))
    except OSError:
        pass  # In a container or a user's service, the daemon's own value can be the least.
