"""This is the daemon's side of pausing a job. `supervision/pause.py` takes the steps."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from gpud.model.cards.process import Process, ProcessId
from gpud.model.errors import Refused
from gpud.model.formats.quantities import GIB
from gpud.model.jobs.job import Job
from gpud.model.jobs.loan import MARGIN, Method
from gpud.runner import containers, processes
from gpud.runner.control import Control, NoAnswer
from gpud.runner.folder import AttemptFolder
from gpud.runner.launcher import LaunchError
from gpud.runner.supervision import tree
from gpud.runner.supervision.freeze import why_not_freeze
from gpud.runner.supervision.pause import Pause
from gpud.runner.supervision.pause_record import PauseRecord

HANG_TIMEOUT = 120.0
"""A driver call hangs if it takes this many seconds, and as many again for each 24 GiB."""
SETTLE_TIMEOUT = 20.0
"""The job's work must stop in this many seconds, and NVML must show its memory free in as many."""
STOP_TIMEOUT = 60.0
"""A job that is to stop waits this long for room on its card, and is then killed."""
_FIRST_POLL, _POLL = 0.005, 0.2
_REFUSALS = {
    "second_command": "a second command runs in it",
    "no_record": "gpud cannot write to its state folder",
    "orphaned": "its supervisor has died",
    "too_old": "it was started by an earlier version of gpud",
    "failed_before": "a pause of it has failed",
    "ending": "it is ending",
}


class Problem(StrEnum):
    """A Problem is what went wrong with a job's latest pause."""

    REFUSED = "refused"
    """The job was not paused, and nothing was harmed."""
    CALL_FAILED = "call_failed"
    """A driver call failed, and gpud did not have to kill the job."""
    NO_ROOM = "no_room"
    """The job stays paused until its card has room for it."""
    LOST = "lost"
    """The job can never run again, so it is being killed."""


@dataclass(frozen=True)
class PauseState:
    """This says where a job stands. On the way in or out, it is neither paused nor running."""

    paused: bool = False
    """Whether a borrower may have the card."""
    running: bool = True
    problem: Problem | None = None
    detail: str | None = None
    """This describes the problem, as the end of "because ..."."""
    number: int = 0
    """Which of the attempt's pauses this is about. It is 0 before the first."""
    paused_at: float | None = None
    resumed_at: float | None = None
    """When that pause began and ended, in seconds since the boot."""


@dataclass(frozen=True)
class Obstacles:
    """These say why a job must not be paused at all, or not moved out. They end "because ..."."""

    pause: str | None = None
    move: str | None = None


@dataclass(frozen=True)
class Pauser:
    """This pauses and resumes one attempt. Each call can be repeated after any crash."""

    job: Job
    folder: AttemptFolder
    control: Control
    taken_over: Callable[[], Pause | None]
    """This returns the pause that the daemon carries on with, once the supervisor has died."""

    async def pause(
        self, method: Method, process: ProcessId | None, memory: int, resume_after: float
    ) -> PauseState:
        """Pause the job for its present loan, and wait until that has worked or failed.

        `process` is its CUDA process, with `memory` on the card. If nobody resumes the job, its
        supervisor does so in `resume_after` seconds, or as soon after as the borrower has gone.
        """
        number = self.job.lending.pauses
        if self._record().number != number:
            if method is Method.MOVE and process is None:
                return PauseState(problem=Problem.REFUSED, detail="it has no CUDA process")
            move = self._move_terms(process, memory) if method is Method.MOVE else None
            terms = {"seconds": resume_after, "settle_timeout": SETTLE_TIMEOUT, "move": move}
            result = await self._ask({"verb": "pause", "number": number, **terms})
            if self._record().number != number:
                return PauseState(problem=Problem.REFUSED, detail=_REFUSALS.get(result, result))
        state = await self._wait_until(lambda state: state.paused or state.running)
        if state.running and state.problem is None:
            return replace(state, problem=Problem.REFUSED, detail="its pause was cut short")
        return state

    async def lend(self, borrower: AttemptFolder, seconds: float) -> None:
        """Say which attempt has the card next. Raise LaunchError unless the job is paused."""
        path = str(borrower.path)
        result = await self._ask({"verb": "lend", "borrower": path, "seconds": seconds}, once=True)
        if result == "orphaned" and (pause := self.taken_over()) and pause.lend(path, seconds):
            return
        if result != "done":
            raise LaunchError(f"job {self.job.id} is no longer paused, and has its card back")

    async def resume(self) -> PauseState:
        """Resume the job, and wait until it runs, is lost, or is found to have no room."""
        await self._ask({"verb": "resume"})

        def is_running(state: PauseState) -> bool:
            if pause := self.taken_over():  # The supervisor can die at any moment.
                pause.resume()
            return state.running

        return await self._wait_until(is_running)

    def state(self) -> PauseState:
        record = self._record()
        state = PauseState(
            problem=Problem(record.problem) if record.problem else None,
            detail=record.detail,
            number=record.number,
            paused_at=record.since,
            resumed_at=record.resumed_at,
        )
        if self._has_ended():
            return state
        return replace(
            state,
            paused=record.step == "frozen" and not record.resuming,
            running=record.step == "running",
            problem=Problem.NO_ROOM if record.no_room else state.problem,
            detail=record.no_room or record.detail,
        )

    def obstacles(self, on_card: Sequence[Process]) -> Obstacles:
        """Return what /proc has against a pause, given the job's processes on its card.

        This can block, so call it in a thread.
        """
        supervisor = tree.find(str(self.folder.supervisor()))
        if supervisor is None or self.folder.leader() is None:
            return Obstacles(_REFUSALS["orphaned"] if self.folder.leader() else "it is starting")
        if why := self._why_not_pause(supervisor, on_card):
            return Obstacles(why)
        if len(on_card) != 1:
            return Obstacles(move=f"it has {len(on_card) or 'no'} processes on its card")
        for process in tree.look_up([on_card[0].pid]):
            if b"bitsandbytes" in process.read("maps"):
                return Obstacles(move="it uses bitsandbytes, whose managed memory cannot be moved")
            if process.is_stopped() and self._record().step == "running":
                return Obstacles(move="its CUDA process is stopped")
        return Obstacles()

    def _move_terms(self, process: ProcessId | None, memory: int) -> dict[str, Any]:
        """Return the keys of the pause record that say what to move out."""
        return {
            "process": str(process),
            "card": self.job.grants[0].device.card_uuid,
            "memory": memory,
            "margin": MARGIN,
            "hang_timeout": HANG_TIMEOUT * (1 + memory / (24 * GIB)),
            "stop_timeout": STOP_TIMEOUT,
        }

    def _why_not_pause(self, supervisor: tree.Process, on_card: Sequence[Process]) -> str | None:
        if not self.control.knows("pause"):
            return _REFUSALS["too_old"]
        if why := self._record().why_never_again():
            return why
        if containers.runs_container(self.job.command) or any(one.container for one in on_card):
            return "it runs a container"
        family, own_command = tree.descendants(of=supervisor.pid), supervisor.read("cmdline")
        # A supervisor forks itself for a second command, and for a caller during a pause.
        forks = [process for process in family if process.read("cmdline") == own_command]
        if any(process.parent == fork.pid for fork in forks for process in family):
            return _REFUSALS["second_command"]
        if outside := {one.pid for one in on_card} - {process.pid for process in family}:
            return f"its process {min(outside)} is outside the job, where a pause would miss it"
        has_cgroup = self.folder.order().get("cgroup")
        cgroup = f"{os.path.dirname(supervisor.cgroup())}/job" if has_cgroup else None
        return why_not_freeze([process for process in family if process not in forks], cgroup)

    async def _ask(self, request: dict[str, Any], *, once: bool = False) -> str:
        """Return the supervisor's result. A late one may still act, so it is asked again."""
        while self.control.knows(request["verb"]):
            try:
                return await self.control.ask(request)
            except Refused:
                return "ending"
            except NoAnswer:
                if once:
                    return "no_answer"
        return "too_old"

    async def _wait_until(self, is_done: Callable[[PauseState], bool]) -> PauseState:
        delay = _FIRST_POLL
        while not is_done(state := self.state()):
            if state.problem in (Problem.NO_ROOM, Problem.LOST):
                break
            await asyncio.sleep(delay)
            delay = min(delay * 1.3, _POLL)
        return state

    def _record(self) -> PauseRecord:
        pause = self.taken_over()
        return self.folder.pause_record() if pause is None else pause.record

    def _has_ended(self) -> bool:
        assert self.job.attempt is not None
        if self.job.attempt.boot_id != processes.boot_id():
            return True
        if pause := self.taken_over():
            return pause.is_closed
        return self.folder.outcome(None) is not None or not self.folder.claim()
