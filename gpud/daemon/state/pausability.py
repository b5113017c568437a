"""This finds out which of the pausable jobs are safe to pause just now, and in which way."""

import asyncio
from collections.abc import Sequence

from gpud.daemon.state.actor_state import ActorState
from gpud.daemon.state.ledger import Ledger
from gpud.daemon.state.move_checks import MoveChecks
from gpud.daemon.state.settings import Settings
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.tasks import Tasks, only_logging_faults
from gpud.daemon.trigger import Trigger
from gpud.model.cards.card import Card, describe_unlisted
from gpud.model.cards.pausing import why_unpausable
from gpud.model.jobs.job import Job
from gpud.model.jobs.loan import Method
from gpud.model.jobs.state import State
from gpud.model.planning.pausing import Pausing
from gpud.runner.pausing import Obstacles
from gpud.runner.runner import Runner
from gpud.runner.supervision.memory import available_memory

_NOTHING = Pausing()
_UNCHECKED = Obstacles("gpud has not checked its processes yet", None)
_UNREAD = Obstacles("its card cannot be read", None)


class Pausability:
    """This checks the pausable jobs after each reading of the cards. With none, it does nothing."""

    def __init__(
        self,
        ledger: Ledger,
        telemetry: Telemetry,
        runner: Runner,
        moves: MoveChecks,
        settings: Settings,
        tasks: Tasks,
        trigger: Trigger,
        state: ActorState,
    ) -> None:
        self.moves = moves
        self._ledger = ledger
        self._telemetry = telemetry
        self._runner = runner
        self._settings = settings
        self._tasks = tasks
        self._trigger = trigger
        self._state = state
        self._obstacles: dict[tuple[int, int], Obstacles] = {}
        """What the last check found, by each job's id and its number of restarts."""
        self._available_memory = 0
        self._checking: asyncio.Task[None] | None = None
        self._in_turn = asyncio.Lock()

    def pausing(self, cards: Sequence[Card]) -> Pausing:
        """Return what the planner may know. It reads no file, as every snapshot needs it."""
        if not self._is_wanted():
            return _NOTHING
        running = (job for job in self._started() if job.state is State.RUNNING)
        found = {job.id: self._obstacles.get(_key(job), _UNCHECKED) for job in running}
        if _UNCHECKED in found.values():
            self.check_soon()
        unconfirmed = self._telemetry.unconfirmed
        return Pausing(
            movable_cards=self.moves.movable_cards(cards),
            memory_used={
                card.uuid: card.readings.memory_used
                for card in cards
                if card.readings and card.readings.memory_used is not None
                if card.uuid not in unconfirmed
            },
            available_memory=self._available_memory,
            unpausable=self._state.refused_pauses
            | {i: o.pause for i, o in found.items() if o.pause},
            unmovable={job_id: each.move for job_id, each in found.items() if each.move},
        )

    def check_soon(self) -> None:
        if self._is_wanted() and (self._checking is None or self._checking.done()):
            self._checking = self._tasks.spawn_for("checking the pausable jobs", self.check_all())

    async def check_all(self) -> None:
        """Check each job that could lend, and ask for a pass if the result is new."""
        if not self._is_wanted():
            return
        async with self._in_turn:
            self._available_memory = available_memory()
            found = {_key(job): await self._check(job) for job in self._started()}
            if found != self._obstacles:
                self._obstacles = found
                self._trigger.wake()

    async def why_not_now(self, job: Job, card: Card, method: Method) -> str | None:
        """Return what forbids a pause that was planned from an older reading."""
        found = await self._check(job)
        if found.pause or method is Method.FREEZE:
            return found.pause
        is_movable = card.uuid in self.moves.movable_cards([card])
        return found.move if is_movable else "jobs are no longer moved out of its card"

    async def _check(self, job: Job) -> Obstacles:
        """Return what is against pausing the job, by the latest reading of its card."""
        card = self._telemetry.card(job.grants[0].device.card_uuid)
        if card is None or card.readings is None:
            return _UNREAD
        if why := why_unpausable(card, job.id):
            return Obstacles(why)
        own = [process for process in card.processes if process.job_id == job.id]
        with only_logging_faults(f"checking whether job {job.id} can be paused"):
            found = await asyncio.to_thread(self._runner.pauser(job).obstacles, own)
            return Obstacles(found.pause, found.move or _unlisted(card))
        return Obstacles("its processes could not be checked", None)

    def _is_wanted(self) -> bool:
        may_lend = self._settings.policy.quick.lend or self.moves.trial is not None
        return may_lend and bool(self._ledger.pausable)

    def _started(self) -> list[Job]:
        return [job for job in self._ledger.active.values() if job.options.pausable]


def _key(job: Job) -> tuple[int, int]:
    return job.id, job.restarts


def _unlisted(card: Card) -> str | None:
    """Name any memory that would make it impossible to tell whether the job's own has gone."""
    memory = max((memory for _, memory in card.unlisted), default=0)
    return f"its card has {describe_unlisted(memory)}" if memory > card.accepted_memory else None
