"""The daemon's loop takes a snapshot, plans, commits the plan, and has the actors carry it out."""

import logging
import time
from dataclasses import replace

from gpud.daemon.actors.dispatch import Dispatch
from gpud.daemon.lab.claims import Claims
from gpud.daemon.state import apply
from gpud.daemon.state.actor_state import ActorState
from gpud.daemon.state.ledger import Ledger
from gpud.daemon.state.local_box import LocalBox
from gpud.daemon.state.recorder import Recorder
from gpud.daemon.trigger import Trigger
from gpud.metrics.events import Events
from gpud.model.errors import StorageError
from gpud.scheduling import planner

log = logging.getLogger(__name__)

_STORAGE_RETRY = 1.0


class Loop:
    """The loop makes a pass whenever its trigger asks for one, or the last plan's time is up."""

    def __init__(
        self,
        trigger: Trigger,
        box: LocalBox,
        dispatch: Dispatch,
        claims: Claims,
        actor_state: ActorState,
        recorder: Recorder,
        events: Events,
    ) -> None:
        self._trigger = trigger
        self._box = box
        self._dispatch = dispatch
        self._claims = claims
        self._actor_state = actor_state
        self._recorder = recorder
        self._events = events
        self._up_since = time.time()

    async def run(self) -> None:
        while True:
            await self._trigger.changed.until(self._trigger.is_pending, self._time_to_next_pass())
            with self._events.passes.time():
                await self.make_pass()

    async def make_pass(self) -> None:
        """Make one pass. If the disk fails it still counts, so that no request waits for ever."""
        requested = self._trigger.requested
        must_repeat = False
        try:
            must_repeat = not await self._plan_and_commit()
            self._set_storage_error(None)
        except StorageError as error:
            self._set_storage_error(str(error))
        finally:
            self._box.forecasts.expire()
            self._claims.end_pass()
        if must_repeat:
            self._trigger.wake()
        else:
            self._trigger.mark_served(requested)

    def shift_clock(self, step: float) -> None:
        self._up_since += step

    async def _plan_and_commit(self) -> bool:
        """Return False if another pass must follow at once, as when the lab refused a claim."""
        async with self._dispatch.transaction() as ledger:
            await self._record_reports(ledger, self._box.now())
            reported = (ledger.active.get(job_id) for job_id in self._actor_state.loan_reports)
            if any(job is None or job.loan is None for job in reported):
                # A plan could pause the job again, and no actor would then see that it resumed.
                return False
            now = self._box.now()
            snapshot = self._box.moves.narrowed(self._box.snapshot(now))
            for ids in ledger.withheld:
                snapshot = replace(snapshot, backlog=snapshot.backlog.withholding(ids))
            plan = planner.plan(snapshot, now)
            if not await self._claims.claim_jobs(plan, snapshot):
                return False
            apply.plan(ledger, plan, snapshot, now)
        self._box.last_plan = plan
        self._dispatch.carry_out(plan, now)
        return True

    async def _record_reports(self, ledger: Ledger, now: float) -> None:
        outcomes = self._actor_state.outcomes
        cards_used = self._recorder.cards_seen.cards_used
        half_life = self._box.settings.policy.half_life
        apply.loans(ledger, self._actor_state.loan_reports, outcomes, now)
        window = self._box.window_file.announced
        apply.outcomes(ledger, outcomes, self._up_since, now, half_life, cards_used, window)
        apply.departures(ledger, self._actor_state.departed_runs, now)
        await apply.consequences(ledger, now)

    def _time_to_next_pass(self) -> float | None:
        if self._box.storage_error is not None:
            return _STORAGE_RETRY
        deadline = self._box.last_plan.next_deadline
        return None if deadline is None else max(deadline - self._box.now(), 0.001)

    def _set_storage_error(self, error: str | None) -> None:
        if error is not None and self._box.storage_error is None:
            log.error(
                "%s. Running jobs continue, but no start or end is recorded until this is fixed",
                error,
            )
        elif error is None and self._box.storage_error is not None:
            log.info("the database works again")
        self._box.storage_error = error
