"""The daemon watches a job whose supervisor was killed, and the job runs on unharmed."""

import asyncio
import os
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from gpud.model.cards.process import ProcessId
from gpud.model.jobs.job import Job
from gpud.model.jobs.outcome import Outcome
from gpud.runner import processes
from gpud.runner.environment import ATTEMPT_VARIABLE
from gpud.runner.folder import AttemptFolder
from gpud.runner.launcher import SUPERVISOR
from gpud.runner.order import AttemptSettings, stop_terms
from gpud.runner.supervision import caller
from gpud.runner.supervision.pause import Pause
from gpud.runner.supervision.pause_record import PauseRecord
from gpud.runner.supervision.stop import Stop
from gpud.runner.supervision.system import uptime
from gpud.runner.supervision.time_limit import TimeLimit
from gpud.runner.supervision.tree import Process, look_up

_POLL, _POLL_WHILE_STOPPING = 0.5, 0.1


class Orphans:
    """These are the processes of a job that has no supervisor.

    With no subreaper left, they are known by their session, ancestry or environment.
    """

    def __init__(self, leader: ProcessId | None, uid: int, token: str) -> None:
        self.leader = leader
        self._uid = uid
        self._token_variable = f"{ATTEMPT_VARIABLE}={token}".encode()
        self.members: set[ProcessId] = {leader} if leader else set()

    @property
    def leader_ended(self) -> bool:
        return self.leader is not None and self.leader not in self.members

    def scan(self) -> None:
        """Find the job's processes afresh."""
        all_processes = [found for pid in processes.pids() if (found := processes.stat(pid))]
        # Once the leader has gone, its number may come to name someone else's session.
        leader_alive = self.leader is not None and processes.is_alive(self.leader)
        session = self.leader.pid if self.leader and leader_alive else None
        children = defaultdict(list)
        family = []
        for found in all_processes:
            children[found.parent].append(found.identity)
            if found.identity in self.members or found.session == session or self._has_token(found):
                family.append(found.identity)
        for member in family:
            family += children.pop(member.pid, [])
        self.members = set(family)

    def family(self) -> list[Process]:
        """Return the members at the last scan that are still alive, oldest (so parents) first."""
        started = {member.pid: member.start_ticks for member in self.members}
        found = look_up(list(started))
        alive = (one for one in found if one.started == started[one.pid] and not one.ended)
        return sorted(alive, key=lambda process: (process.started, process.pid))

    def _has_token(self, found: processes.Stat) -> bool:
        pid = found.identity.pid
        try:
            return processes.owner(pid) == self._uid and self._token_variable in (
                Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            )
        except OSError:
            return False


def take_over_pause(orphans: Orphans, folder: AttemptFolder) -> Pause:
    """Return the job's pause as its supervisor left it, which `follow` carries on with."""

    def family() -> list[Process]:
        orphans.scan()
        return orphans.family()

    pause = Pause(family, _start_caller)
    pause.take_over(str(folder.path))
    return pause


def _start_caller(record: PauseRecord, lock: int) -> None:
    process = subprocess.Popen(
        [*SUPERVISOR[:-1], caller.__file__, str(lock)],
        pass_fds=[lock],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()


async def follow(
    job: Job,
    folder: AttemptFolder,
    settings: AttemptSettings,
    orphans: Orphans,
    pause: Pause,
    on_scan: Callable[[Collection[ProcessId]], None],
) -> Outcome:
    """Do what the supervisor would, until no process is left. `on_scan` is given each scan."""
    terms, cause, stop = stop_terms(job, settings.kill_grace), None, None
    started = _start_of(job, orphans.leader)
    limit = TimeLimit(str(folder.path), started, terms["warning"], pause.job_clock)
    try:
        while True:
            await asyncio.to_thread(orphans.scan)
            on_scan(orphans.members)
            # This is not done in a thread, as the daemon's requests change the pause too.
            timeout = pause.advance(stopping=orphans.leader_ended or settings.stop.is_set())
            if pause.is_active and (orphans.members or pause.has_caller):
                await asyncio.sleep(timeout)
                continue
            if not orphans.members:
                if detail := pause.failure():
                    return Outcome(time.time(), cause="pause_failed", detail=detail)
                warned = limit.was_warned(settings.time_limit())
                return Outcome(time.time(), cause=cause or "supervisor_died", warned=warned)
            if stop is not None:
                await asyncio.to_thread(stop.advance)
            elif cause := _cause_to_stop(job, folder, settings, orphans, limit):
                how = (terms["preemption"] if settings.stop.preempting else None) or terms["stop"]
                stop = await asyncio.to_thread(_begin_stop, folder, orphans, **how)
            else:
                await asyncio.to_thread(limit.warn_if_due, settings.time_limit(), orphans.family)
            await asyncio.sleep(_POLL if stop is None else _POLL_WHILE_STOPPING)
    finally:
        pause.close()
        limit.ranks.release()
        if stop is not None:
            stop.close()


def _start_of(job: Job, leader: ProcessId | None) -> float:
    """Return the job's start in seconds since the boot, which no step of the clock changes."""
    assert job.attempt is not None
    if leader is None:
        return job.attempt.started_at - processes.current_boot().at
    return leader.start_ticks / os.sysconf("SC_CLK_TCK")


def _cause_to_stop(
    job: Job, folder: AttemptFolder, settings: AttemptSettings, orphans: Orphans, limit: TimeLimit
) -> str | None:
    if orphans.leader_ended:
        return "supervisor_died"
    if settings.stop.is_set():
        return "stop"
    if limit.left(settings.time_limit()) <= 0:
        return "time_limit"
    if job.caller is not None and not processes.is_alive(job.caller):
        return "hangup"
    # The supervisor may have died in the middle of a stop, with the job's wrappers paused.
    return None if folder.grace_ends_at() is None else "supervisor_died"


def _begin_stop(folder: AttemptFolder, orphans: Orphans, number: int, grace: float) -> Stop:
    if (ends_at := folder.grace_ends_at()) is not None:
        return Stop(orphans.family, number, ends_at - uptime(), send=False)
    stop = Stop(orphans.family, number, grace)
    folder.note_signalled(uptime() + grace)
    return stop
