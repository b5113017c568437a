"""Another box is rebuilt here from its status and its jobs, so that the planner can run for it."""

from itertools import islice

from gpud.daemon.lab.mirror import Mirror
from gpud.daemon.state.any_box import no_room_reason, with_planner_figures
from gpud.daemon.state.forecasts import Forecasts
from gpud.daemon.state.local_box import LocalBox
from gpud.model.formats.quantities import format_duration
from gpud.model.jobs.job import Job
from gpud.model.options import ANY_HOST
from gpud.model.planning.action import Plan
from gpud.model.planning.backlog import Backlog
from gpud.model.planning.lab import BoxStatus
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.view import Metered, View
from gpud.model.planning.window import Window
from gpud.model.reason import Reason
from gpud.scheduling import planner
from gpud.scheduling.resources import lab, outside_use

# Each box takes only a few of the offers to any box, so the rest of a long queue is left out.
_MAX_OFFERS_OF_A_QUEUE = 50


class RemoteBox:
    """This stands for another box until the mirror next changes. `AnyBox` describes its methods."""

    def __init__(self, host: str, mirror: Mirror, local: LocalBox) -> None:
        self.host = host
        self.forecasts = Forecasts(self.snapshot, local.now)
        self._status = mirror.statuses.get(host) or BoxStatus(local.settings.policy, local.capacity)
        self._mirror = mirror
        self._local = local
        self._snapshot: Snapshot | None = None
        self._plan: Plan | None = None

    @property
    def window(self) -> Window | None:
        window = self._status.window
        return None if window is None or window.is_over(self._local.now()) else window

    def snapshot(self, now: float) -> Snapshot:
        if self._snapshot is None:
            status, jobs = self._status, self._mirror.boxes[self.host]
            local = self._local.snapshot(now)
            holders = (*local.active.values(), *self._mirror.holders(but=self.host))
            self._snapshot = Snapshot(
                policy=status.policy,
                box=status.box,
                cards=status.cards,
                active=dict(jobs.active),
                backlog=self._with_offers(jobs.backlog.copy()),
                history=jobs.history,
                usage=local.usage,
                # A job that has ended since the box sent its status has left its card.
                uses=[use for use in status.uses if use.process.job_id in (None, *jobs.active)],
                unlisted=outside_use.unlisted(status.cards, jobs.active),
                stalled=status.stalled,
                idle=status.idle,
                warned=status.warned,
                pausing=status.pausing,
                window=self.window,
                elsewhere=lab.elsewhere(holders, known=True),
            )
        return self._snapshot

    def view(self) -> View:
        status, now = self._status, self._local.now()
        view = View(
            snapshot=self.snapshot(now),
            now=now,
            host=self.host,
            driver=status.driver,
            sample_age=self._mirror.silence(self.host),
            xids={},
            metered=Metered(status.loads, {}, {}, 0.0, status.history),
            reload_failed=status.config_rejected,
            version=status.version,
            fenced=status.fenced,
            storage_error=status.storage_error,
            disks=status.disks,
            pause_failure=status.pause_failure,
            no_room=status.no_room,
            in_lab=True,
            accepts_remote_jobs=status.accepts_remote_jobs,
            in_contact=self.out_of_contact() is None,
        )
        return with_planner_figures(view)

    def reason(self, job: Job) -> Reason | None:
        if out_of_contact := self.out_of_contact():
            return out_of_contact
        if job.loan and job.ending is None and (why := self._status.no_room.get(job.id)):
            return no_room_reason(why)
        if job.state.in_progress:
            return job.ending.reason if job.ending else None
        if self._plan is None:
            now = self._local.now()
            self._plan = planner.plan(self.snapshot(now), now)
        return self._plan.reason(job)

    def out_of_contact(self) -> Reason | None:
        if self._mirror.in_contact(self.host):
            return None
        text = f"{self.host} is not in the lab"
        if self.host in self._mirror.contacts:
            length = format_duration(round(self._mirror.silence(self.host)))
            text = f"{self.host} has been out of contact for {length}"
        return Reason("out_of_contact", text)

    def accepts_remote_jobs(self) -> bool:
        return self._status.accepts_remote_jobs

    def objection(self, offer: Job) -> Reason | None:
        environment = (offer.away and offer.away.environment) or ""
        return self.out_of_contact() or self._status.declined.get(environment)

    def is_full(self) -> bool:
        return lab.is_packed(self._status.cards, self._mirror.boxes[self.host].active.values())

    def _with_offers(self, backlog: Backlog) -> Backlog:
        """Add to the box's own waiting jobs the offers that it could take."""
        if not self._status.accepts_remote_jobs:
            return backlog
        for queue, jobs in self._mirror.offers.queues.items():
            if queue.offered_to in (ANY_HOST, self.host):
                limit = _MAX_OFFERS_OF_A_QUEUE if queue.offered_to == ANY_HOST else None
                for job in islice(jobs.values(), limit):
                    if self.objection(job) is None:
                        backlog.add(job)
        return backlog
