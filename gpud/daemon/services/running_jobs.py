"""This reaches into running jobs: it sends them signals, and starts second commands in them."""

import asyncio
import logging
import signal
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace

from gpud.daemon.lab.boxes import Boxes
from gpud.daemon.lab.remote_jobs import RemoteJobs
from gpud.daemon.services.queries import JobQueries, state_its_kind
from gpud.model.edits import BoxRequest, Signal
from gpud.model.errors import Forbidden, GpudError, Refused
from gpud.model.formats.quantities import format_jobs, to_ranges
from gpud.model.jobs.job import Job, Kind, User
from gpud.model.jobs.naming import ssh_line
from gpud.model.jobs.state import State
from gpud.model.submission import SecondRun
from gpud.runner import containers
from gpud.runner.runner import Runner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunningJobs:
    """This checks who may reach into a job, and passes the request on to the job's supervisor."""

    boxes: Boxes
    remote: RemoteJobs
    queries: JobQueries
    runner: Runner

    async def signal(self, user: User, wanted: Signal) -> list[Job]:
        """Signal the jobs. If one of them is not running, none is signalled."""
        jobs = await self.queries.find_own(user, list(dict.fromkeys(wanted.ids)))
        self._check_signal(jobs, wanted)
        by_host: defaultdict[str | None, list[Job]] = defaultdict(list)
        for job in jobs:
            by_host[job.away.host if job.away else None].append(job)
        local = by_host.pop(None, [])
        requests = {
            self.boxes.host_to_ask(there, "signal"): BoxRequest.of(
                user, signal=replace(wanted, ids=tuple(job.id for job in there))
            )
            for there in by_host.values()
        }
        if len(requests) + bool(local) > 1:
            for host, request in requests.items():
                await self.remote.ask(host, replace(request, check_only=True))
        ids = format_jobs(to_ranges(job.id for job in jobs))
        log.info("%s sends SIG%s to %.500s", user.name, wanted.signal, ids)
        sent = [self._send(job, wanted) for job in local]
        sent += [self.remote.ask(host, request) for host, request in requests.items()]
        await _report([*([job] for job in local), *by_host.values()], sent)
        return jobs

    async def signal_here(self, jobs: Sequence[Job], wanted: Signal, *, check_only: bool) -> None:
        """Signal jobs of this box. The caller has checked who may."""
        self._check_signal(jobs, wanted)
        if not check_only:
            await _report([[job] for job in jobs], [self._send(job, wanted) for job in jobs])

    async def run_in(self, user: User, job_id: int, second: SecondRun) -> Job:
        job = await self.queries.find_one(job_id)
        # Not even an admin may, because the command would run as the job's owner.
        if not job.belongs_to(user):
            raise Forbidden(f"{job.kind} {job.id} belongs to {job.user}: only they can run in it")
        self._check([job], "run")
        if job.away is not None:
            there = ssh_line(job.away.host or "", "run", "--in", job.id, "COMMAND")
            raise Refused(
                f"job {job.id} is on {job.away.host}, and a terminal cannot be passed to another "
                f"box\nRun: {there.replace('ssh', 'ssh -t', 1)}"
            )
        await self.runner.control(job).run(second)
        return job

    def _check_signal(self, jobs: Sequence[Job], wanted: Signal) -> None:
        self._check(jobs, "signal")
        if wanted.signal in containers.STOPPING_SIGNALS:
            return
        for job in jobs:
            if containers.runs_container(job.command):
                raise Refused(
                    f"no signal was sent: SIG{wanted.signal} would not reach the container of job "
                    f"{job.id}\nUse `docker kill --signal` or `podman kill --signal`, or end the "
                    "job with `gpud cancel`."
                )

    def _check(self, jobs: Sequence[Job], verb: str) -> None:
        for job in jobs:
            if job.kind is Kind.RESERVATION:
                raise Refused(f"{state_its_kind(job)}, which has no processes of its own")
            if job.state is not State.RUNNING:
                problem = f"job {job.id} {_why_not_running(job)}"
                raise Refused(f"no signal was sent: {problem}" if verb == "signal" else problem)
            if job.away is None:
                self.runner.control(job).check(verb)

    async def _send(self, job: Job, wanted: Signal) -> None:
        number = signal.Signals[f"SIG{wanted.signal}"]
        await self.runner.control(job).send_signal(number, wanted.key)


def _why_not_running(job: Job) -> str:
    if job.state.final:
        return "has ended"
    if job.state.waiting:
        return "has not started"
    if job.ending is None:
        return f"is paused. Try again once `gpud show {job.id}` says that it is running"
    return "is being stopped"


async def _report(groups: Sequence[Sequence[Job]], sent: Sequence[Awaitable[None]]) -> None:
    """Await the signal for each group of jobs. If one fails, say which jobs did get theirs."""
    results = await asyncio.gather(*sent, return_exceptions=True)
    done = [
        job.id for jobs, error in zip(groups, results, strict=True) if not error for job in jobs
    ]
    for error in filter(None, results):
        if done and isinstance(error, GpudError):
            ids = format_jobs(to_ranges(done))[:200]
            raise type(error)(f"{error}\nThe signal was sent to {ids}")
        raise error
