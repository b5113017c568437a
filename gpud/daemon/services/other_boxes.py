"""This serves what the users of other boxes ask for this box's jobs."""

from dataclasses import dataclass

from gpud.daemon.lab.preflight import is_system_account
from gpud.daemon.services.control import JobControl
from gpud.daemon.services.edits import JobEdits
from gpud.daemon.services.running_jobs import RunningJobs
from gpud.daemon.state.database import Database
from gpud.daemon.state.local_box import LocalBox
from gpud.model.edits import BoxRequest
from gpud.model.errors import Forbidden, NotFound
from gpud.model.jobs import events
from gpud.model.jobs.job import Job


@dataclass(frozen=True)
class OtherBoxes:
    """Anyone who can write to the lab's database can ask, so this allows what a cancel does.

    That is nothing unless the box accepts remote jobs, and nothing for a system account's job.
    """

    box: LocalBox
    database: Database
    control: JobControl
    edits: JobEdits
    running: RunningJobs

    async def serve(self, request: BoxRequest) -> None:
        if request.edit is not None:
            await self._permitted(request, request.edit.ids + request.edit.rest_of_sweeps)
            await self.edits.edit_here(request.user, request.edit, check_only=request.check_only)
        elif request.signal is not None:
            jobs = await self._permitted(request, request.signal.ids)
            await self.running.signal_here(jobs, request.signal, check_only=request.check_only)
        else:
            jobs = await self._permitted(request, request.cancel_if_waiting)
            event = events.new("cancel", self.box.now(), request.user, request.note)
            await self.control.cancel_waiting_here(event, jobs)

    async def _permitted(self, request: BoxRequest, ids: tuple[int, ...]) -> list[Job]:
        host, found = self.box.host, await self.database.find(ids)
        if not self.box.accepts_remote_jobs():
            raise Forbidden(f"{host} does not let another box change its jobs")
        for job_id in ids:
            if (job := found.get(job_id)) is None:
                raise NotFound(f"{host} has no job {job_id}: it may be just starting, so try again")
            if is_system_account(job.uid) or not (request.admin or job.user == request.user):
                raise Forbidden(f"{host} does not let another box change {job.kind} {job_id}")
        return list(found.values())
