"""This takes in new jobs. Each answer comes after they are on disk and planned for."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpud.daemon.actors.dispatch import Dispatch
from gpud.daemon.actors.remote_notices import NO_TARGET
from gpud.daemon.lab.boxes import Boxes
from gpud.daemon.lab.remote_jobs import RemoteJobs
from gpud.daemon.pacing import paced, work_out
from gpud.daemon.services import reruns
from gpud.daemon.services.queries import JobQueries
from gpud.daemon.state.database import Database
from gpud.daemon.state.local_box import LocalBox
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.trigger import Trigger
from gpud.model import drafts as drafting
from gpud.model.cards.process import ProcessId
from gpud.model.errors import BadInput, GpudError, Refused, StorageError
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import LARGEST_ID, MAX_IDS, from_ranges
from gpud.model.jobs.job import Job, Kind, User
from gpud.model.jobs.reruns import LeftOut
from gpud.model.submission import Context, Rerun, Submission
from gpud.notices.targets import Targets
from gpud.runner.runner import Runner
from gpud.scheduling import admission
from gpud.scheduling.upkeep import dependencies
from gpud.system import locations

# The jobs of a dry run are numbered from here, after every real one.
_FIRST_DRY_RUN_ID = LARGEST_ID - MAX_IDS


@dataclass(frozen=True)
class Submitter:
    """This turns a submit or a rerun into drafts, admits them, and stores or sends them.

    A draft is a job that has no id yet.
    """

    box: LocalBox
    boxes: Boxes
    remote: RemoteJobs
    queries: JobQueries
    dispatch: Dispatch
    database: Database
    telemetry: Telemetry
    runner: Runner
    targets: Targets
    trigger: Trigger
    log_folder: Path | None

    async def submit(
        self, user: User, submission: Submission, caller: ProcessId | None = None
    ) -> Job:
        """Queue the submission's jobs, and return the first."""
        submission = self._with_destination(submission)
        options = submission.options
        if earlier := await self._earlier(user, submission.key, sent=options.host is not None):
            return earlier
        if submission.kind is Kind.RUN and caller is None:
            raise Refused(
                "the daemon cannot see this process, perhaps because it runs in a container, "
                "so `gpud run` does not work here: use `gpud submit`"
            )
        drafts = await self._draft(user, submission, caller)
        return await self._queue(
            user, drafts, submission.context, from_ranges(options.dependencies.all)
        )

    async def dry_run(self, user: User, submission: Submission) -> list[Job]:
        """Return the jobs that `submit` would queue. Nothing is stored."""
        self.remote.mirror.require_contact()
        drafts = await self._draft(user, self._with_destination(submission), None)
        after = from_ranges(submission.options.dependencies.all)
        admitted = await self._admit(drafts, await self._related_jobs(drafts, after), after)
        return await asyncio.to_thread(drafting.numbered, admitted, _FIRST_DRY_RUN_ID)

    async def rerun(self, user: User, rerun: Rerun) -> tuple[Job, LeftOut]:
        """Queue copies of finished jobs. Return the first, and the failed ones that got no copy."""
        if earlier := await self._earlier(user, rerun.key, sent=True):
            return earlier, {}
        jobs, left_out = await reruns.originals(
            self.queries, user, rerun, self.database.ledger.jobs
        )
        drafts = await self._collect(user, drafting.from_rerun(jobs, rerun, self.box.now()))
        return await self._queue(user, drafts, rerun.context, ()), left_out

    def remarks(self, job: Job) -> Json:
        """Return what the submitter may not expect of how this box will treat the job."""
        if job.options.host:
            return {"not_enforced": []}
        limits = () if job.kind is Kind.RESERVATION else ("cpus", "mem")
        asked = [name for name in limits if getattr(job.request.as_asked, name)]
        not_enforced = [name for name in asked if name not in self.runner.launcher.enforces]
        remarks: Json = {"not_enforced": not_enforced}
        if job.request.mem_is_default:
            remarks["default_mem"] = job.request.mem
        has_slices = any(card.mig_mode for card in self.telemetry.cards)
        if has_slices and (
            profile := admission.substitute_slice(self.box.snapshot(self.box.now()), job)
        ):
            remarks["slice_for_card"] = profile
        return remarks

    async def _earlier(self, user: User, key: str, *, sent: bool) -> Job | None:
        """Return the job that the same request made before. If it was `sent`, ask the lab too."""
        found = await self.database.find_by_key(user.name, key)
        if found is None and sent:
            with _saying_nothing_was_queued():
                return await self.remote.earlier_offer(user, key)
        return found

    def _with_destination(self, submission: Submission) -> Submission:
        """Return the submission without a --host that only means this box."""
        host = self.remote.destination(submission.options.host)
        if host == submission.options.host:
            return submission
        return replace(submission, options=replace(submission.options, host=host))

    async def _draft(
        self, user: User, submission: Submission, caller: ProcessId | None
    ) -> list[Job]:
        if submission.options.notify and self.targets.of(user.uid) is None:
            raise Refused(NO_TARGET)
        now, size = self.box.now(), submission.sweep.size if submission.sweep else 1
        admission.check_backlog(self.box.snapshot(now), user.name, size)
        drafts = drafting.from_submission(submission, user, caller, now, self.box.host)
        return await self._collect(user, drafts)

    async def _collect(self, user: User, drafts: Iterable[Job]) -> list[Job]:
        """List the drafts while other tasks run. Refuse as soon as they take too much memory."""
        await self.box.settings.look_up_groups([user.name])
        # Admission checks a --host job only against the box that is to run it.
        admission.check_not_barred(self.box.settings.policy, user.name)
        size, collected = self.database.ledger.command_bytes[user.name], []
        async for draft in paced(drafts):
            size += draft.text_size
            admission.check_commands(size)
            collected.append(draft)
        first = collected[0]
        if first.options.host or first.booking or first.options.service:
            await self.remote.catch_up(statuses=True)
        return collected

    async def _queue(
        self, user: User, drafts: list[Job], context: Context | None, after: Sequence[int]
    ) -> Job:
        related = await self._related_jobs(drafts, after)
        logs = self._log_folder_of(user, drafts, context)
        if context is not None and drafts[0].options.host is not None:
            return await self._offer(await self._admit(drafts, related, after), logs, context)
        await self._admit(drafts[:1], related, after)
        with _saying_nothing_was_queued():
            first_id = await self.remote.take_ids(len(drafts))
        spool, stored_bytes = self.runner.spool, self.database.ledger.command_bytes[user.name]
        command_bytes = stored_bytes + sum([draft.text_size async for draft in paced(drafts)])
        spooled = await asyncio.to_thread(spool.write, context, user.name, command_bytes)

        async def admit() -> list[Job]:
            may_change = [job.id for job in related.values() if not (job.state.final or job.away)]
            return await self._admit(drafts, related | await self.database.find(may_change), after)

        def number(admitted: list[Job], first: int) -> list[Job]:
            return drafting.numbered(admitted, first, logs, spooled)

        try:
            with _saying_nothing_was_queued():
                jobs = await self.database.add(admit, number, first_id)
        except GpudError:
            spool.remove(*filter(None, [spooled]))
            raise
        if jobs[0].state.final:
            spool.remove(*filter(None, [spooled]))
        self.dispatch.follow_new(jobs)
        await self.trigger.wake_and_wait()
        if jobs[0].id in self.database.ledger.backlog.jobs:
            self.dispatch.remote_notices.note_wait(jobs[0])
        await self.remote.catch_up()
        return await self.queries.find_one(jobs[0].id)

    async def _offer(self, drafts: list[Job], logs: str | None, context: Context) -> Job:
        with _saying_nothing_was_queued():
            first_id = await self.remote.take_ids(len(drafts))
        assert first_id is not None
        jobs = await asyncio.to_thread(drafting.numbered, drafts, first_id, logs)
        notices = self.dispatch.remote_notices
        if notices.tells_of_start(jobs[0]) and not await self.boxes.first_with_room(jobs[0]):
            notices.note_wait(jobs[0])
        first = await self.remote.offer(jobs, context)
        self.dispatch.follow_new(jobs)
        with contextlib.suppress(StorageError):
            first = await self.queries.find_one(first.id)
        return first

    async def _related_jobs(self, drafts: Iterable[Job], after: Sequence[int]) -> dict[int, Job]:
        """Return the jobs that the drafts come `after`, and the reservations that they name."""
        parents = {draft.parent for draft in drafts if draft.parent is not None}
        return {job.id: job for job in await self.queries.find([*after, *parents])}

    async def _admit(
        self, drafts: list[Job], related: Mapping[int, Job], after: Sequence[int]
    ) -> list[Job]:
        now, size = self.box.now(), len(drafts)
        if drafts[0].options.host is None:
            with self._suggesting_other_boxes(drafts[0]):
                snapshot = self.box.snapshot(now)
                drafts = await work_out(size, admission.admit, snapshot, drafts, related, now)
        else:
            self.remote.admit(drafts)
        return await work_out(size, dependencies.join, drafts, [related[i] for i in after], now)

    @contextlib.contextmanager
    def _suggesting_other_boxes(self, draft: Job) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            could_move = type(refusal) is Refused and draft.parent is None
            if could_move and (hosts := self.boxes.others_admitting(draft)):
                raise Refused(f"{refusal}\nIt could run on {', '.join(hosts[:3])}") from None
            raise

    def _log_folder_of(
        self, user: User, drafts: Sequence[Job], context: Context | None
    ) -> str | None:
        if not any(job.kind is Kind.JOB and job.log is None for job in drafts):
            return None
        if self.log_folder is not None:
            return str(self.log_folder)
        state = locations.user_state(context.env if context else {}, user.home)
        if not state.startswith("/"):
            raise BadInput("you have no home folder for the log: set HOME, or add --output")
        # Homes are shared between boxes and outlive installs, and each of those counts from 1.
        return f"{state}/logs/{self.box.host}-{self.database.install_id}"


@contextlib.contextmanager
def _saying_nothing_was_queued() -> Iterator[None]:
    try:
        yield
    except GpudError as error:
        raise type(error)(f"nothing was queued: {error}") from None
