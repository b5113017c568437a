"""This module adds up the host memory of a job's processes, and counts each page once.

Files in the kernel's cache are left out, since the kernel drops them when memory is short.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from gpud.model.formats.quantities import KIB


def memory_of(supervisor: int | None, pids: Sequence[int], root: Path = Path("/")) -> int:
    """Return the bytes that these processes of an attempt use. This can take long, or block.

    The attempt's cgroup has the sum ready. For a process outside it, the kernel must go through
    every page, and meanwhile that process cannot map more memory.
    """
    folders = [root / f"proc/{pid}" for pid in pids]
    cgroup = _job_cgroup(root / f"proc/{supervisor}") if supervisor else None
    total = _sum(root / f"sys/fs/cgroup{cgroup}/memory.stat", "anon|shmem") if cgroup else None
    rest = [folder for folder in folders if not (total and _cgroup(folder) == cgroup)]
    # One process has nobody to share its pages with, so they need not be gone through.
    own_part = _resident if len(rest) == 1 else _proportional
    return (total or 0) + sum(map(own_part, rest))


def _job_cgroup(supervisor: Path) -> str | None:
    """Return the cgroup that this supervisor made for its job, if it has a unit of its own."""
    unit = re.fullmatch(r"(.*/gpud-job-[^/]+\.service)/supervisor", _cgroup(supervisor))
    return f"{unit[1]}/job" if unit else None


def _cgroup(process: Path) -> str:
    return _text(process / "cgroup").rpartition("::")[2].strip()


def _proportional(process: Path) -> int:
    """Return a process's memory, with each shared page divided among those that share it."""
    kib = _sum(process / "smaps_rollup", "Pss_Anon:|Pss_Shmem:")
    # Only those who may trace a process can read that file.
    return _resident(process) if kib is None else kib * KIB


def _resident(process: Path) -> int:
    return (_sum(process / "status", "RssAnon:|RssShmem:") or 0) * KIB


def _sum(path: Path, names: str) -> int | None:
    """Return the sum of the numbers on the lines with these names, or None if there are none."""
    numbers = re.findall(rf"^(?:{names})\s+([0-9]+)", _text(path), re.MULTILINE)
    return sum(map(int, numbers)) if numbers else None


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
