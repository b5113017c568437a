"""Jobs are moved out only where `gpud selftest --pause` has passed, until a call fails."""

import contextlib
import logging
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from gpud.daemon.state.telemetry import Telemetry
from gpud.model.cards import pausing
from gpud.model.cards.card import Card
from gpud.model.cards.process import ProcessId
from gpud.model.errors import StorageError
from gpud.model.formats.quantities import MINUTE
from gpud.model.jobs.job import Job
from gpud.model.planning.backlog import Backlog
from gpud.model.planning.policy import QuickPolicy
from gpud.model.planning.snapshot import Snapshot
from gpud.model.reason import Reason
from gpud.runner import processes

log = logging.getLogger(__name__)

TRIAL_TIME = 10 * MINUTE
_WAITS_FOR_TRIAL = Reason("selftest", "an admin is testing the box, for a few minutes")


@dataclass(frozen=True)
class MoveRecord:
    """This is what the file holds: the models that passed on one driver, or the last failure."""

    driver: str | None = None
    models: tuple[str, ...] = ()
    failure: str | None = None


@dataclass
class Trial:
    """During a trial, the selftest has the box to itself, and may move its job out of one card."""

    caller: ProcessId
    uid: int
    ends_at: float
    """The monotonic time at which the box is given back, whatever the selftest is doing."""
    card: Card | None = None
    """It is set from when the box was seen to be empty, until a result or a failure comes."""
    driver: str | None = None
    finished: bool = False

    @property
    def job_name(self) -> str:
        return f"selftest-{self.caller.pid}"

    def owns(self, job: Job) -> bool:
        return (job.uid, job.name, job.away) == (self.uid, self.job_name, None)


class MoveChecks:
    """This knows from which cards jobs may be moved out now, and keeps that across restarts."""

    def __init__(self, state_folder: Path, telemetry: Telemetry) -> None:
        self._path = state_folder / "moving.json"
        self._telemetry = telemetry
        self.trial: Trial | None = None
        self.record = MoveRecord()
        with contextlib.suppress(OSError, ValueError):
            self.record = msgspec.json.decode(self._path.read_bytes(), type=MoveRecord)

    @property
    def failure(self) -> str | None:
        return self.record.failure

    def movable_cards(self, cards: Iterable[Card]) -> frozenset[str]:
        on_trial = [self.trial.card] if self.trial and self.trial.card else []
        return frozenset(card.uuid for card in (*self.passed_cards(cards), *on_trial))

    def passed_cards(self, cards: Iterable[Card]) -> list[Card]:
        models = self._passed_models()
        return [card for card in cards if card.name in models and not self.why_unmovable(card)]

    def why_unmovable(self, card: Card) -> str | None:
        """Return why not even a selftest could turn moving on for this card."""
        return pausing.why_unmovable(card, self._telemetry.driver, os.uname().machine)

    def note_failure(self, text: str) -> None:
        """Turn moving off on every card, until the selftest has passed again."""
        if self.trial is not None:
            self.trial.card = None
        self.record = MoveRecord(failure=text)
        try:
            self._save(self.record)
        except StorageError as error:
            log.error("%s", error)

    def set_passed(self, model: str, *, passed: bool) -> None:
        """Turn moving on or off for one model, or raise StorageError."""
        others = tuple(name for name in self._passed_models() if name != model)
        self.record = replace(self.record, models=others)
        changed = MoveRecord(self._telemetry.driver, (*others, model)) if passed else self.record
        self._save(changed)
        self.record = changed

    def narrowed(self, snapshot: Snapshot) -> Snapshot:
        """Return the snapshot to plan from. During a trial, only the selftest's jobs wait in it."""
        if (trial := self._running_trial(snapshot.active)) is None:
            return snapshot
        own = Backlog(filter(trial.owns, snapshot.backlog.jobs.values()))
        # The lab's own terms, such as a kept card or a short `max_time`, could rule out the loan.
        return replace(snapshot, backlog=own, policy=replace(snapshot.policy, quick=QuickPolicy()))

    def reason(self, waiting: Job) -> Reason | None:
        """Return why the job waits, if a trial is the cause."""
        return _WAITS_FOR_TRIAL if self.trial and not self.trial.owns(waiting) else None

    def _running_trial(self, active: Mapping[int, Job]) -> Trial | None:
        """Return the trial. One that was interrupted lasts until its jobs have ended."""
        if (trial := self.trial) is not None:
            is_testing = not trial.finished and processes.is_alive(trial.caller)
            needs_box = is_testing or any(map(trial.owns, active.values()))
            if not needs_box or time.monotonic() > trial.ends_at:
                self.trial = None
        return self.trial

    def _passed_models(self) -> tuple[str, ...]:
        return self.record.models if self.record.driver == self._telemetry.driver else ()

    def _save(self, record: MoveRecord) -> None:
        try:
            # A file that is missing or cut short means that moving is off, so this is safe
            # on a full disk and after a crash.
            with self._path.open("wb") as file:
                file.write(msgspec.json.encode(record))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise StorageError(f"{self._path} could not be written: {error.strerror}") from None
