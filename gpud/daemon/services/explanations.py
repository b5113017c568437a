"""This says why jobs wait and when they should start, on whichever box they are."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpud.daemon.lab.boxes import Boxes
from gpud.daemon.lab.remote_jobs import RemoteJobs
from gpud.daemon.pacing import paced
from gpud.daemon.services import quick_hints
from gpud.daemon.state.any_box import AnyBox
from gpud.model.formats.json import Json
from gpud.model.jobs.job import Job, User
from gpud.model.jobs.state import State
from gpud.model.options import ANY_HOST
from gpud.model.planning.action import Plan
from gpud.model.planning.estimates import Estimate, Explanation, Room
from gpud.model.reason import Reason
from gpud.presentation import fields
from gpud.presentation import jobs as documents
from gpud.runner.runner import Runner
from gpud.scheduling.planner import why_not_lending


@dataclass(frozen=True)
class JobExplanations:
    """This puts each question to the planner of the box that has the job, or could take it."""

    boxes: Boxes
    remote: RemoteJobs
    runner: Runner

    def describe(self, reader: User, job: Job, start: Estimate | None) -> Json:
        """Return the job's JSON, as far as `reader` may see it."""
        host, shown = self.boxes.local.host, self.runner.with_code_change(job)
        return documents.job(shown, reader, host, self.reason(job), start, self._lenders(job))

    def reason(self, job: Job) -> Reason | None:
        """Return why the job waits or is paused, or why it ended."""
        reason = self._reason_of_its_box(job)
        if reason is None and (loan := job.loan):
            return Reason("lent", f"its card is lent to {loan.borrower_user}'s job {loan.borrower}")
        return reason

    def quick_hint(self, job: Job, *, is_draft: bool = False) -> Json:
        """Return the field that says which flags would start the job now, as a quick job."""
        local, hint = self.boxes.local, None
        # A job that is offered to other boxes is not in this box's own queue.
        if job.state is State.PENDING and not job.offered and not (is_draft and job.options.host):
            box = self._box_where_it_waits(job)
            if box and (job.away or quick_hints.could_help(local.settings.policy, local.active)):
                hint = quick_hints.find(box, job, local.now(), is_draft=is_draft)
        return {"quick_hint": hint}

    def window(self, job: Job) -> Json:
        """Return the field with the maintenance window of the box that the job is on or sent to."""
        local = self.boxes.local
        host = (job.away and job.away.host) or job.options.host
        named = (box for box in (local, *self.boxes.others) if box.host == host)
        box = next(named, None) if host else local
        if box is None or box.window is None or job.state.final:
            return {"window": None}
        return {"window": fields.window(box.snapshot(now := local.now()), box.host, now)}

    def lending(self, job: Job) -> Json:
        """Return the field that says whether a running pausable job could lend its card."""
        box = self.boxes.of(job) if job.options.pausable and job.state is State.RUNNING else None
        if box is None or isinstance(box, Reason):
            return {"lending": None}
        now = self.boxes.local.now()
        why_not = why_not_lending(box.snapshot(now), job, now)
        return {"lending": {"rate": job.lending.rate, "why_not": why_not}}

    def _lenders(self, job: Job) -> list[Job]:
        """Return the paused jobs whose cards this job has."""
        if not job.state.in_progress or job.request.time_limit is None:
            return []
        active = self.boxes.local.active
        if job.away is not None:
            there = self.remote.mirror.boxes.get(job.away.host or "")
            active = there.active if there else {}
        found = (other for other in active.values() if other.loan and other.loan.borrower == job.id)
        return sorted(found, key=lambda lender: lender.id)

    def _reason_of_its_box(self, job: Job) -> Reason | None:
        if job.away is None or job.state.final:
            return self.boxes.local.reason(job)
        if job.offered and (job.blocked or job.state is State.HELD):
            return Plan().reason(job)
        box = self.boxes.of(job)
        return box if isinstance(box, Reason) else box.reason(job)

    async def starts(self, jobs: Iterable[Job]) -> dict[int, Estimate | None]:
        """Estimate when waiting jobs will start.

        An offer to any box gets no estimate, since each box's forecast treats it as its own.
        """
        by_box: defaultdict[AnyBox, list[Job]] = defaultdict(list)
        async for job in paced(jobs):
            for_any_box = job.offered and job.options.host == ANY_HOST
            if not for_any_box and (box := self._box_where_it_waits(job)):
                by_box[box].append(job)
        found: dict[int, Estimate | None] = {}
        for box, waiting in by_box.items():
            found |= await box.forecasts.starts(waiting)
        return found

    async def explain(self, job: Job) -> Explanation | None:
        box = self._box_where_it_waits(job)
        if box is None or box.snapshot(self.boxes.local.now()).policy.bar(job):
            return None  # No other job is in the way of a job that is barred.
        return await box.forecasts.explain(job)

    async def if_submitted(
        self, jobs: Sequence[Job]
    ) -> tuple[Reason | None, dict[int, Estimate | None]]:
        """Return why a dry run's first job would wait, and when it and the last would start."""
        box: AnyBox = self.boxes.local
        if jobs[0].options.host is not None:
            if objection := self.boxes.certain_objection(jobs[0]):
                return objection, {}
            box = await self.boxes.first_with_room(jobs[0]) or self.boxes.first_admitting(jobs)
        return await box.forecasts.if_submitted(jobs)

    async def rooms(self, job: Job) -> list[Room]:
        """Return the other boxes on which the job would start now."""
        if not self.remote.in_lab or job.state is not State.PENDING:
            return []
        await self.remote.catch_up(statuses=True)
        if job.offered and isinstance(self.boxes.of(job), Reason):
            return []  # It lacks something other than room.
        return await self.boxes.with_room(job)

    def _box_where_it_waits(self, job: Job) -> AnyBox | None:
        """Return the box whose planner can be run for a waiting job, if there is one."""
        if not job.state.waiting:
            return None
        box = self.boxes.of(job)
        return None if isinstance(box, Reason) or box.out_of_contact() else box
