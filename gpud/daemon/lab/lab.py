"""This makes a plan's claims in the lab's database, and acts on what the other boxes do."""

import asyncio
import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpud.daemon.actors.remote_notices import RemoteNotices
from gpud.daemon.lab.boxes import Boxes
from gpud.daemon.lab.claim_failures import ClaimFailures
from gpud.daemon.lab.followups import Followups
from gpud.daemon.lab.incoming import IncomingJobs
from gpud.daemon.lab.lab_state import LabState
from gpud.daemon.lab.sync import Sync
from gpud.daemon.state.database import Database
from gpud.daemon.tasks import Tasks
from gpud.daemon.trigger import Trigger
from gpud.metrics.events import Events
from gpud.model.errors import OverLimit, StorageError
from gpud.model.jobs.job import Change, Job
from gpud.model.planning.action import Plan
from gpud.model.planning.snapshot import Snapshot
from gpud.model.submission import Context
from gpud.runner.spool import Spool
from gpud.scheduling.resources.limits import has_lab_wide_limit
from gpud.store.lab import publish
from gpud.store.lab.offers import ClaimLost

_SIGN_OFF_TIMEOUT = 2.0
_LAB_WIDE_LIMITS = ("user_cap", "group_cap", "sweep_limit")


@dataclass
class Lab:
    """These are the `Claims` of a box that is in a lab. That protocol describes the methods."""

    sync: Sync
    usage: LabState
    boxes: Boxes
    incoming: IncomingJobs
    followups: Followups
    failures: ClaimFailures
    database: Database
    spool: Spool
    remote_notices: RemoteNotices
    events: Events
    tasks: Tasks
    trigger: Trigger
    _known_users: set[str] = field(default_factory=set)
    _new_users: set[str] = field(default_factory=set)
    """These users hold cards on other boxes, and their groups are still being looked up."""

    async def start(self) -> None:
        await self.sync.start()
        for part in (self.sync, self.incoming, self.followups):
            self.tasks.spawn(part.run())

    async def claim_jobs(self, plan: Plan, snapshot: Snapshot) -> bool:
        if not plan.claims:
            return True
        changed = self.database.ledger.changed
        if any(job.sweep and job.sweep.fail_fast and job.state.failure for job in changed):
            # The lab must learn of the failure first, as it may hold the rest of the sweep.
            return False
        jobs = [snapshot.backlog.jobs[job_id] for job_id in plan.claims]
        limited = {job.user for job in jobs if has_lab_wide_limit(snapshot.policy, job)}
        quotas = map(snapshot.policy.quota, limited)
        in_groups = any(quota.group_caps or quota.preemptible_group_caps for quota in quotas)
        if in_groups and self._new_users:
            await self._look_up_new_users()
            return False
        return await self._claim(jobs, plan.claims, None if in_groups else limited)

    def end_pass(self) -> None:
        self.sync.end_pass()

    async def prune(self, before: float) -> None:
        # A job stays in this box's database until the lab knows how it ended.
        await self.database.prune(before, self.sync.published)
        await self.sync.save_progress()
        deleted = 1
        while deleted and self.sync.mirror.error is None:
            async with self.sync.connection() as link:
                deleted = await link.call(publish.prune, self.sync.me, before)

    def reload(self) -> None:
        self.incoming.check_again()
        self.sync.beat_now()

    async def close(self) -> None:
        # If the lab does not answer now, the last spans go to it at the next start.
        with contextlib.suppress(StorageError):
            await self.sync.save_progress()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.sync.sign_off(), _SIGN_OFF_TIMEOUT)
        self.sync.close()

    def follow_mirror(self, jobs: Sequence[Job], changes: Sequence[Change], whole: bool) -> None:
        """Act on a change of the mirror. This is a listener of `Sync`."""
        before = self.usage.held
        self.usage.update(jobs, whole=whole)
        held = self.usage.held
        if new_users := {*held.cards, *held.preemptible} - self._known_users:
            self._known_users |= new_users
            self._new_users |= new_users
            self.tasks.spawn(self._look_up_new_users())
        self.boxes.expire()
        withdrawn = self.incoming.update(jobs, whole=whole)
        # Other changes can wait for the next pass: they change whose turn it is, but free no card.
        frees_a_cap = before != held and self.boxes.local.last_plan.waits_for(_LAB_WIDE_LIMITS)
        if withdrawn or before.known != held.known or frees_a_cap:
            self.trigger.wake()
        self.followups.trigger.wake()
        self._report_sent_jobs(changes)
        self.database.changed.notify()

    def _report_sent_jobs(self, changes: Sequence[Change]) -> None:
        """Send the notices, and count the endings, of jobs that were submitted on this box."""
        host, sync = self.database.host, self.sync
        sent = [each for each in changes if each.after.away and each.after.away.origin == host]
        self.remote_notices.observe_sent(sent, sync.mirror.jobs, sync.read)
        for change in sent:
            if change.after.offered and change.after.state.final:
                self.events.observe(change)  # No box had it, so no other counts it.

    async def _claim(
        self, jobs: Sequence[Job], cards: Mapping[int, float], rivals: Collection[str] | None
    ) -> bool:
        try:
            contexts = await self.sync.claim(cards, rivals)
        except ClaimLost as lost:
            self.failures.count(lost.ids)
            return False
        except StorageError:
            return False
        offers = [job for job in jobs if job.offered]
        try:
            await self._adopt(offers, contexts)
        except (StorageError, OverLimit) as error:
            self.failures.skip([job.id for job in offers], str(error))
            return False
        missing = cards.keys() - self.database.ledger.jobs.keys()
        self.failures.count(missing)
        return not missing

    async def _adopt(self, offers: Sequence[Job], contexts: Mapping[str, Context]) -> None:
        """Store claimed offers, with their environments, as this box's own jobs."""
        spool, spooled = self.spool, {}
        try:
            owners = {job.away.environment: job.user for job in offers if job.away}
            for name, context in contexts.items():
                spooled[name] = await asyncio.to_thread(spool.write, context, owners.get(name, ""))
            if adopted := [
                replace(job, spool=spooled[job.away.environment])
                for job in offers
                if job.away and job.away.environment in spooled
            ]:
                await self.database.adopt(adopted)
        except (StorageError, OverLimit):
            spool.remove(*filter(None, spooled.values()))
            raise

    async def _look_up_new_users(self) -> None:
        """Look up their groups, since their cards count for the caps of those groups."""
        users = set(self._new_users)
        await self.boxes.local.settings.look_up_groups(users)
        self._new_users -= users
