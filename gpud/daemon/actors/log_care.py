"""This actor watches the logs' disks, cuts long logs and deletes old ones, all as their owners."""

import asyncio
import json
import logging
import os
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import NamedTuple

import msgspec

from gpud.daemon.actors.local_notices import LocalNotices
from gpud.daemon.state.actor_state import ActorState
from gpud.daemon.state.database import Database
from gpud.daemon.state.settings import Settings
from gpud.daemon.tasks import Tasks
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import HOUR, KIB, format_size
from gpud.model.formats.text import printable
from gpud.model.jobs.job import Job
from gpud.model.usage.disk import Disk
from gpud.system import log_worker
from gpud.system.run_as import output_as

log = logging.getLogger(__name__)

_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")
_USUAL_INTERVAL = 30.0
# A user has one worker at a time, so few can pile up behind a disk that never answers.
_WORKER_TIMEOUT = HOUR
_FORGET_AFTER = 4 * _USUAL_INTERVAL
_PRUNE_INTERVAL = 6 * HOUR
# A log that grows by fewer bytes a second is not why a disk is full.
_LEAST_GROWTH = KIB


@dataclass(frozen=True)
class _Answer:
    """This is what a worker says of one log. Its user could make it say anything."""

    mount: str
    size: int
    free: int
    written: int = 0
    cut: bool = False
    error: str | None = None

    def __post_init__(self) -> None:
        if not all(0 <= number < 2**63 for number in (self.size, self.free, self.written)):
            raise ValueError("a size is out of range")


class _Reading(NamedTuple):
    """This is the last look at one log."""

    job: Job
    disk: Disk
    written: int
    at: float


@dataclass
class LogCare:
    """This runs a worker for each user who has logs, and never waits for one."""

    database: Database
    settings: Settings
    state: ActorState
    notices: LocalNotices
    tasks: Tasks
    unfinished: Callable[[], Awaitable[Collection[int] | None]]
    """This returns the ids of the whole lab's unfinished jobs, or None if they are not known."""

    def __post_init__(self) -> None:
        self._readings: dict[int, dict[str, _Reading]] = {}
        self._own_disk: list[Disk] = []
        self._under_way: set[str] = set()
        self._failing: set[str] = set()
        self._told: set[int] = set()
        self._pruned: tuple[float, float | None] = (-inf, None)
        """When old logs were last deleted, and by which setting."""

    async def run(self) -> None:
        looked_at = -inf
        while True:
            config = self.settings.current
            urgent = config.jobs.max_log or any(disk.nearly_full for disk in self.state.disks)
            if urgent or time.monotonic() - looked_at >= _USUAL_INTERVAL:
                looked_at = time.monotonic()
                self._look()
            await asyncio.sleep(min(max(2 * config.gpus.poll_interval, 1), _USUAL_INTERVAL))

    async def prune(self, now: float) -> None:
        """Delete old logs if that is due. `now` must leave out any jump of the clock."""
        at, setting = self._pruned
        if (keep_for := self.settings.current.jobs.keep_logs_for) is None:
            return
        if setting == keep_for and time.monotonic() - at < min(_PRUNE_INTERVAL, keep_for):
            return
        if (unfinished := await self.unfinished()) is None:
            return
        before = now - keep_for
        places, recent = await self.database.read(lambda archive: archive.private_logs(before))
        self._pruned = time.monotonic(), keep_for
        for uid, own in places.items():
            request = {"prune": sorted(own), "before": before, "kept": [*unfinished, *recent[uid]]}
            self._start(f"deleting the old logs of uid {uid}", partial(_ask, uid, request))

    def _look(self) -> None:
        watched: defaultdict[int, dict[str, Job]] = defaultdict(dict)
        active = self.database.ledger.active
        self._told &= active.keys()
        for uid, readings in self._readings.items():
            # A log is looked at once more after its job's end. The job may have ended because
            # its disk is full, so one log is then kept in order to go on watching that disk.
            full = {r.disk.mount: path for path, r in readings.items() if r.disk.nearly_full}
            for path, reading in readings.items():
                if reading.job.attempt or path in full.values():
                    watched[uid][path] = replace(reading.job, attempt=None)
        for job in active.values():
            errors = job.options.slurm.error if job.options.slurm else None
            for path in filter(None, (job.log, errors)):
                watched[job.uid][path] = job
        self._readings = {uid: own for uid, own in self._readings.items() if uid in watched}
        for uid, logs in watched.items():
            self._start(f"checking the logs of uid {uid}", partial(self._check, uid, logs))
        self._start("checking the state folder's disk", self._check_own_disk)
        self._publish()

    def _start(self, what: str, work: Callable[[], Awaitable[object]]) -> None:
        """Start the work unless it is still under way. Of its failures in a row, one is logged."""

        async def run() -> None:
            try:
                await work()
                self._failing.discard(what)
            except (OSError, KeyError, msgspec.DecodeError) as error:
                if what not in self._failing:
                    log.warning("%s failed: %s", what, printable(repr(error)[:200]))
                self._failing.add(what)
            finally:
                self._under_way.discard(what)

        if what not in self._under_way:
            self._under_way.add(what)
            self.tasks.spawn_for(what, run())

    async def _check_own_disk(self) -> None:
        found = await asyncio.to_thread(log_worker.disk_of, str(self.database.folder))
        self._own_disk = [Disk(**found)]
        self._publish()

    async def _check(self, uid: int, logs: dict[str, Job]) -> None:
        limit = self.settings.current.jobs.max_log
        # The file of a job that has ended is only measured, as its owner may have a new use for it.
        limits = [limit if job.attempt else None for job in logs.values()]
        answers = await _ask(uid, {"logs": list(logs), "limits": limits})
        earlier, now, readings = self._readings.get(uid, {}), time.monotonic(), {}
        for (path, job), answer in zip(logs.items(), answers, strict=False):
            if answer is None:
                continue
            disk = Disk(printable(answer.mount[:200]), answer.size, answer.free)
            if last := earlier.get(path):
                growth = (answer.written - last.written) / (now - last.at)
                if growth >= _LEAST_GROWTH:
                    disk = replace(disk, job_id=job.id, user=job.user, growth=growth)
            readings[path] = _Reading(job, disk, answer.written, now)
            if limit and job.attempt and (answer.cut or answer.error) and job.id not in self._told:
                self._told.add(job.id)
                self.notices.keep(job, _notice(job, limit, answer.error))
        self._readings[uid] = readings
        self._publish()

    def _publish(self) -> None:
        readings = (reading for own in self._readings.values() for reading in own.values())
        fresh = (reading for reading in readings if time.monotonic() - reading.at < _FORGET_AFTER)
        by_age = [reading.disk for reading in sorted(fresh, key=lambda reading: reading.at)]
        self.state.disks = merged([*by_age, *self._own_disk])


def merged(readings: Iterable[Disk]) -> list[Disk]:
    """Return each disk once, with its last free space and the log that grows fastest."""
    disks: dict[str, Disk] = {}
    for disk in readings:
        fastest = max(disks.get(disk.mount, disk), disk, key=lambda each: each.growth or 0)
        disks[disk.mount] = replace(fastest, size=disk.size, free=disk.free)
    return [disks[mount] for mount in sorted(disks)]


async def _ask(uid: int, request: Json) -> list[_Answer | None]:
    # A personal daemon may be installed where only its own environment finds it.
    is_own = uid == os.geteuid()
    env = {name: os.environ[name] for name in _SEARCH_PATHS if is_own and name in os.environ}
    command = sys.executable, "-P" if is_own else "-I", "-m", log_worker.__name__
    output = await output_as(uid, command, json.dumps(request).encode(), env, _WORKER_TIMEOUT)
    return msgspec.json.decode(output, type=list[_Answer | None])


def _notice(job: Job, limit: int, error: str | None) -> str:
    text = f"The log of job {job.id} is over the admin's limit of {format_size(limit)}"
    if error is None:
        return f"{text}, so gpud keeps only its end. The job continues."
    return f"{text}, and gpud cannot cut it: {printable(error[:100])}. Make the job print less."
