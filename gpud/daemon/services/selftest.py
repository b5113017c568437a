"""This is the daemon's side of `gpud selftest`."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from gpud.daemon.actors.cuts import Cuts
from gpud.daemon.state.local_box import LocalBox
from gpud.daemon.state.move_checks import TRIAL_TIME, MoveChecks, Trial
from gpud.daemon.state.selftest_file import LastSelftest
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.trigger import Trigger
from gpud.metrics.events import Events
from gpud.metrics.scrape import Scrape
from gpud.metrics.writer import Writer
from gpud.model.cards.card import Card
from gpud.model.cards.process import ProcessId
from gpud.model.errors import Refused
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import format_duration
from gpud.runner import processes


@dataclass(frozen=True)
class SelftestSupport:
    """This does for the selftest what an ordinary job cannot do."""

    box: LocalBox
    telemetry: Telemetry
    cuts: Cuts
    events: Events
    moves: MoveChecks
    trigger: Trigger

    def settings(self) -> Json:
        config = self.box.settings.current
        return {"poll_interval": config.gpus.poll_interval, "per_job": config.metrics.per_job}

    def metrics(self) -> str:
        """Return /metrics, for which the command may not have the token or the certificate."""
        wanted = self.box.settings.current.metrics
        scrape = Scrape(self.box.view(), self.events, wanted.dcgm_names, wanted.per_job)
        return Writer().text(scrape.collect()).decode()

    def remove_slice(self, uuid: str) -> None:
        cards = filter(self.box.settings.policy.mig.cuts_on_demand, self.telemetry.cards)
        if all(piece.uuid != uuid for card in cards for piece in card.slices):
            raise Refused("no card in [mig] on_demand has that slice")
        self.cuts.remove_when_idle(uuid)

    def last_result(self) -> LastSelftest | None:
        return self.box.selftest_file.last

    def save_result(
        self, passed_cards: Collection[int], failed_cards: Collection[int], *, passed: bool
    ) -> None:
        driver = self.telemetry.driver
        last = self.box.selftest_file.on_driver(driver)
        earlier = set(last.failed_cards if last else ())
        failed = tuple(sorted(earlier.difference(passed_cards).union(failed_cards)))
        result = LastSelftest(driver, self.box.now(), passed and not failed, failed)
        self.box.selftest_file.save(result)

    def moving(self) -> Json:
        """Return where moving jobs out stands, for the box's status."""
        cards, record = self.telemetry.cards, self.moves.record
        passed = self.moves.passed_cards(cards)
        return {
            "cards": [
                {
                    "index": card.index,
                    "on": card in passed,
                    "obstacle": self.moves.why_unmovable(card),
                }
                for card in cards
            ],
            "tested_driver": record.driver,
            "failure": record.failure,
        }

    async def begin_trial(self, caller: ProcessId, uid: int, card_uuid: str) -> str:
        """Keep the empty box for the caller, and return the name that its jobs must have.

        Moving is off for the card's model from now until `finish_trial` says that it has passed,
        since a test that hangs the box cannot report that.
        """
        other = self.moves.trial
        if other and other.caller != caller and processes.is_alive(other.caller):
            raise Refused("another `gpud selftest --pause` is running")
        self._card_for_trial(card_uuid)
        trial = self.moves.trial = Trial(caller, uid, time.monotonic() + TRIAL_TIME)
        try:
            # A pass that is under way may still start a job.
            await self.trigger.wake_and_wait()
            card = self._card_for_trial(card_uuid)
            self.moves.set_passed(card.name, passed=False)
        except BaseException:
            trial.finished = True
            self.trigger.wake()
            raise
        trial.card, trial.driver = card, self.telemetry.driver
        return trial.job_name

    def finish_trial(self, caller: ProcessId, failure: str | None, *, passed: bool) -> None:
        """Record the result, and give the box back once the selftest's jobs have ended."""
        trial, card = self.moves.trial, None
        if trial is not None and trial.caller == caller:
            card = trial.card if trial.driver == self.telemetry.driver else None
            trial.card, trial.finished = None, True
            self.trigger.wake()
        if failure is not None:
            self.moves.note_failure(f"the selftest failed: {failure}")
        elif passed and card is None:
            raise Refused("the test took too long, a call failed, or the daemon was restarted")
        elif passed and card is not None:
            self.moves.set_passed(card.name, passed=True)

    def _card_for_trial(self, uuid: str) -> Card:
        now = self.box.now()
        snapshot = self.box.snapshot(now)
        card = next((card for card in snapshot.cards if card.uuid == uuid), None)
        if card is None or (obstacle := self.moves.why_unmovable(card)):
            raise Refused(obstacle if card else "there is no such card")
        # A fault of the driver in these calls can hang the whole host.
        only_empty = "the test runs only on an empty box"
        if snapshot.active:
            raise Refused(f"{only_empty}, and job {min(snapshot.active)} has not ended")
        for use in snapshot.uses:
            if use.process.compute or use in snapshot.outside_uses:
                user = f"process {use.process.pid} is using card {use.device.index}"
                raise Refused(f"{only_empty}, and {user}")
        for job in snapshot.backlog.bookings.values():
            if job.booking and job.booking.start < now + TRIAL_TIME:
                soon = format_duration(TRIAL_TIME)
                raise Refused(f"{only_empty}, and booking {job.id} is due within {soon}")
        return card
