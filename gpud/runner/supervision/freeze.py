"""This module freezes and thaws a job's processes: by their cgroup, or else by signals."""

import errno
import os
import signal

from gpud.runner.supervision.pause_record import PauseRecord
from gpud.runner.supervision.system import read, write
from gpud.runner.supervision.tree import Process, look_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CONTAINER_PROGRAMS = {b"docker", b"docker-compose", b"podman", b"conmon", b"nerdctl"}


def why_not_freeze(family: list[Process], cgroup: str | None) -> str | None:
    """Return why freezing would miss a part of the job, as the end of "because ..."."""
    if any(process.title in _CONTAINER_PROGRAMS for process in family):
        return "it runs a container"
    for process in family:
        if cgroup and (own := process.cgroup()) and not f"{own}/".startswith(f"{cgroup}/"):
            return f"its process {process.pid} has left the job's cgroup"
    return None


def freeze(record: PauseRecord, family: "Callable[[], list[Process]]") -> bool:
    """Take the next step in freezing the job, and return whether all of it is frozen."""
    if record.cgroup is not None:
        write(f"{record.cgroup}/cgroup.freeze", "1")
        return b"frozen 1" in read(f"{record.cgroup}/cgroup.events")
    known = _recorded(record)
    # A stopped process cannot fork. So if all were stopped before a search, it misses none.
    were_stopped = len(known) == len(record.stopped) and all(map(Process.is_stopped, known))
    if were_stopped and record.step == "frozen":
        return True
    processes = family()
    if were_stopped and set(map(_name, processes)) == set(record.stopped):
        return True
    # A child is stopped only after its parent, which would otherwise see that and may act on it.
    running = {process.pid for process in processes if not process.is_stopped()}
    due = [proc for proc in processes if proc.pid in running and proc.parent not in running]
    stopped = {
        _name(process): process in due or record.stopped.get(_name(process), False)
        for process in processes
    }
    # While the card is lent, a job that someone has continued is stopped even with no record.
    if stopped != record.stopped and not record.save(stopped=stopped) and record.step != "frozen":
        raise OSError(errno.ENOSPC, "there is no room to record its processes")
    for process in due:
        process.send(signal.SIGSTOP)
    return False


def thaw(record: PauseRecord) -> None:
    """Let the job go on, children first. A process that was stopped before the pause stays so."""
    if record.cgroup is not None and os.path.exists(record.cgroup):
        write(f"{record.cgroup}/cgroup.freeze", "0")
    for process in reversed(_recorded(record)):
        if record.stopped[_name(process)]:
            process.send(signal.SIGCONT)
    record.stopped = {}


def _name(process: Process) -> str:
    return f"{process.pid}:{process.started}"


def _recorded(record: PauseRecord) -> list[Process]:
    found = look_up([int(name.partition(":")[0]) for name in record.stopped])
    return [process for process in found if _name(process) in record.stopped and not process.ended]
