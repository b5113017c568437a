"""This puts together what the daemon knows of its own box, for the planner and for viewers."""

import os
from collections.abc import Mapping
from typing import Protocol

from gpud import __version__
from gpud.daemon.state.actor_state import ActorState
from gpud.daemon.state.any_box import no_room_reason, with_planner_figures
from gpud.daemon.state.database import Database
from gpud.daemon.state.forecasts import Forecasts
from gpud.daemon.state.pausability import Pausability
from gpud.daemon.state.selftest_file import SelftestFile
from gpud.daemon.state.settings import Settings
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.state.window_file import WindowFile
from gpud.model.jobs.job import Job
from gpud.model.planning.action import Plan
from gpud.model.planning.snapshot import Box, Snapshot
from gpud.model.planning.view import View
from gpud.model.planning.window import Window
from gpud.model.reason import Reason
from gpud.runner.runner import Runner
from gpud.runner.supervision.memory import total_memory
from gpud.scheduling.resources import outside_use

_ORPHANED = Reason(
    "supervisor_died",
    "its supervisor died: the job continues, but gpud cannot learn its exit status, "
    "so it will end as lost",
)


class LabPart(Protocol):
    """This adds the rest of the lab to a box's snapshots and views."""

    declined: dict[str, Reason]
    """Why this box will not take jobs that were sent to it, by the name of their environment."""

    def add_to_snapshot(self, snapshot: Snapshot, now: float) -> Snapshot: ...

    def add_to_view(self, view: View) -> View: ...


class NoLabPart:
    """A box that is in no lab has nothing to add."""

    def __init__(self) -> None:
        self.declined: dict[str, Reason] = {}

    def add_to_snapshot(self, snapshot: Snapshot, now: float) -> Snapshot:
        return snapshot

    def add_to_view(self, view: View) -> View:
        return view


class LocalBox:
    """This is the box on which the daemon runs. `AnyBox` describes its methods."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        telemetry: Telemetry,
        runner: Runner,
        actor_state: ActorState,
        pausability: Pausability,
        lab: LabPart,
    ) -> None:
        self.host = database.host
        self.now = database.now
        self.state_folder = database.folder
        self.settings = settings
        self.capacity = Box(os.cpu_count() or 1, total_memory())
        self.forecasts = Forecasts(self.snapshot, self.now)
        self.moves = pausability.moves
        self.window_file = WindowFile(database.folder)
        self.selftest_file = SelftestFile(database.folder)
        self.last_plan = Plan()
        self.storage_error: str | None = None
        """Why the last pass could not be committed, if it could not."""
        self._database = database
        self._telemetry = telemetry
        self._runner = runner
        self._actor_state = actor_state
        self._pausability = pausability
        self._lab = lab

    @property
    def active(self) -> Mapping[int, Job]:
        return self._database.ledger.active

    @property
    def window(self) -> Window | None:
        return self.window_file.announced and self.window_file.current(self.now())

    def snapshot(self, now: float) -> Snapshot:
        policy, ledger, cards = self.settings.policy, self._database.ledger, self._telemetry.cards
        reported = self._actor_state
        launches = reported.failed_launches
        snapshot = Snapshot(
            policy=policy,
            box=self.capacity,
            cards=cards,
            active=ledger.active,
            backlog=ledger.backlog,
            history=ledger.history,
            usage=ledger.usage.decayed(ledger.active.values(), now, policy.half_life),
            uses=outside_use.classify(cards, ledger.active, policy.outside),
            unlisted=outside_use.unlisted(cards, ledger.active),
            unconfirmed=self._telemetry.unconfirmed,
            stalled={job_id: launch.error for job_id, launch in launches.items()},
            hung={launch.hung_on for launch in launches.values() if launch.hung_on},
            idle=self._telemetry.idle,
            warned=reported.idle_warnings,
            cutting=reported.cards_being_cut,
            failed_cuts=reported.failed_cuts,
            unwanted_slices=reported.unwanted_slices,
            shutting_down=reported.shutting_down,
            pausing=self._pausability.pausing(cards),
            window=self.window,
        )
        return self._lab.add_to_snapshot(snapshot, now)

    def view(self) -> View:
        now = self.now()
        snapshot = self.snapshot(now)
        launches = self._actor_state.failed_launches.values()
        selftest = self.selftest_file.on_driver(self._telemetry.driver)
        view = View(
            snapshot=snapshot,
            now=now,
            host=self.host,
            driver=self._telemetry.driver,
            sample_age=self._telemetry.age,
            fenced=self._runner.fences(snapshot.cards),
            login_fence_failed=self._actor_state.login_fence_error is not None,
            selftest_passed=selftest.passed if selftest else None,
            card_seconds=self._database.ledger.usage.totals(snapshot.active.values(), now),
            xids=self._telemetry.xids,
            invalid_readings=self._telemetry.invalid_readings,
            metered=self._database.meter.reading(),
            version=__version__,
            reload_failed=self.settings.error is not None,
            storage_error=self.storage_error,
            records_warning=self._database.warning.read(),
            full_disks=sorted({launch.full_disk for launch in launches if launch.full_disk}),
            disks=self._actor_state.disks,
            movable_cards=self.moves.movable_cards(snapshot.cards),
            pause_failure=self.moves.failure,
            no_room=self._actor_state.no_room,
        )
        return self._lab.add_to_view(with_planner_figures(view))

    def reason(self, job: Job) -> Reason | None:
        if job.ending is not None:
            return job.ending.reason
        if why := self._actor_state.no_room.get(job.id):
            return no_room_reason(why)
        if job.state.in_progress:
            return _ORPHANED if self._runner.is_orphaned(job) else None
        if self.storage_error is not None:
            return Reason("storage", self.storage_error)
        return self.moves.reason(job) or self.last_plan.reason(job)

    def out_of_contact(self) -> None:
        return None

    def accepts_remote_jobs(self) -> bool:
        return self.settings.current.cluster.accept_remote_jobs

    def objection(self, offer: Job) -> Reason | None:
        return self._lab.declined.get((offer.away and offer.away.environment) or "")

    def is_full(self) -> bool:
        return False
