"""This module pauses a job so that it can lend its card, and sees to it that it resumes."""

import fcntl
import os
import signal

from gpud.runner.supervision import borrower
from gpud.runner.supervision.freeze import freeze, thaw, why_not_freeze
from gpud.runner.supervision.memory import lower_limit, raise_limit, write_kill_order
from gpud.runner.supervision.pause_record import DISK_FULL, PAUSE_FILE, PauseRecord
from gpud.runner.supervision.system import complain, uptime
from gpud.runner.supervision.tree import Process, find

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SOON, _POLL, _RETRY = 0.01, 0.2, 1.0
# A job that ends this soon after its CUDA process died in a call is taken to have ended of that.
_AFTERMATH = 60.0


class Pause:
    """This takes a job through the steps of its pauses. The daemon uses it for orphans too.

    A job is moved out, if that is asked, and then frozen. It resumes when it is told to, when it
    is to stop, or when its time has come, but never while its borrower has the card.
    """

    def __init__(
        self,
        family: "Callable[[], list[Process]]",
        start_caller: "Callable[[PauseRecord, int], None]",
    ) -> None:
        """`start_caller` is given the record, and the locked file that the caller is to hold."""
        self.record = PauseRecord()
        self.is_closed = False
        self._family = family
        self._start_caller = start_caller
        self._is_asked_to_resume = self._caller_has_run = False
        self._last_caller_at = 0.0
        self._freezing_since: float | None = None
        self._stopping_since: float | None = None

    @property
    def is_active(self) -> bool:
        """Return whether the job is anywhere between the start of a pause and its end."""
        return self.record.step != "running" or self._caller_has_run

    @property
    def has_caller(self) -> bool:
        """Return whether a caller may yet record what became of the job."""
        return self._caller_has_run and self.record.step != "lost"

    def job_clock(self) -> float:
        return self.record.job_clock()

    def take_over(self, folder: str) -> None:
        """Carry on with the record that a supervisor has left, if there is one."""
        try:
            self.record.files = (os.open(f"{folder}/{PAUSE_FILE}", os.O_RDWR),)
        except FileNotFoundError:
            return
        self.record.load()
        self._caller_has_run = True

    def close(self) -> None:
        """Let go of the record, once the job has ended."""
        self.is_closed = True
        for file in self.record.files:
            os.close(file)

    def begin(self, request: "dict[str, Any]", cgroup: str | None, limit: int | None) -> None:
        """Begin a pause, or record why not. `limit` is the job's limit of host memory."""
        last, moving = self.record, request["move"]
        self.record = record = PauseRecord(*last.files)
        self._is_asked_to_resume = False
        record.save(
            number=request["number"],
            paused_for=last.paused_for,
            lower_limit_to=last.lower_limit_to,
            cgroup=cgroup,
            **moving or {},
        )
        refusal = why_not_freeze(self._family(), cgroup) or self._why_not_move()
        if refusal is None and not record.save(
            step="booked" if moving else "freezing",
            since=uptime(),
            resume_at=uptime() + request["seconds"],
            settle_timeout=request["settle_timeout"],
        ):
            refusal = DISK_FULL
        if refusal is None and moving and not self._allow_for_image(limit):
            refusal = "its memory limit cannot be raised"
        if refusal is not None:
            record.finish(problem="refused", detail=refusal)

    def lend(self, folder: str, seconds: float) -> bool:
        """Note who has the card next, and for how long. Return False if nobody may have it."""
        record = self.record
        if record.step != "frozen" or record.resuming or self._is_asked_to_resume:
            return False
        if record.borrower != folder and not borrower.has_gone(record.borrower):
            return False
        record.save(borrower=folder, resume_at=uptime() + seconds)
        return True

    def resume(self) -> None:
        self._is_asked_to_resume = True

    def advance(self, *, stopping: bool) -> float:
        """Take any step that is due. Return the seconds until this must be called again."""
        try:
            return self._advance(stopping)
        except OSError as error:  # Nothing may end the process that is to resume the job.
            complain(f"cannot pause or resume the job, and will try again: {error}")
            return _RETRY

    def failure(self, succeeded: int | None = None) -> str | None:
        """Return how a pause caused the end of the job that has just ended, if it did.

        `succeeded` is the pid of a process that exited with 0. That counts only if it is the CUDA
        process itself, since a script or a pipe can hide that process's death.
        """
        if self.has_caller:
            self.record.load()
        died_at = self.record.died_at
        died = died_at is not None and uptime() < died_at + _AFTERMATH
        died = died and f":{succeeded}:" not in (self.record.process or "")
        return self.record.detail if died or self.record.problem == "lost" else None

    def _advance(self, stopping: bool) -> float:
        record = self.record
        if self.has_caller:
            lock = self._lock()
            record.load()
            if lock is None:
                return self._watch_caller()
            os.close(lock)
            self._caller_has_run = False
        if record.step == "running":
            return self._end_allowance()
        if record.step == "lost":
            return self._kill()
        if record.step == "freezing":
            return self._freeze()
        if record.step == "frozen":
            return self._hold(stopping)
        return self._call_driver(stopping)

    def _why_not_move(self) -> str | None:
        if self.record.process is None:
            return None
        process = find(self.record.process)
        if process is None or process.pid not in (member.pid for member in self._family()):
            return "its CUDA process has ended, or is outside the job"
        return "its CUDA process is stopped" if process.is_stopped() else None

    def _freeze(self) -> float:
        record = self.record
        self._freezing_since = self._freezing_since or uptime()
        try:
            if freeze(record, self._family):
                refusal = None
            elif uptime() < self._freezing_since + record.settle_timeout:
                return _SOON
            else:
                refusal = "one of its processes did not stop in time"
        except OSError as error:
            refusal = f"it cannot be frozen: {error.strerror}"
        self._freezing_since = None
        if refusal is not None and record.problem is None:
            record.save(problem="refused", detail=refusal, resuming=True)
        if not record.save(step="frozen") and not record.resuming:
            record.save(problem="refused", detail=DISK_FULL, resuming=True)
        return 0.0

    def _hold(self, stopping: bool) -> float:
        """Keep the job frozen until it is to resume, and then begin with that."""
        record = self.record
        is_due = stopping or self._is_asked_to_resume or uptime() >= record.resume_at
        if not record.resuming and is_due and borrower.has_gone(record.borrower):
            record.save(resuming=True)
        if not record.resuming:
            # Anyone may have sent SIGCONT.
            return _POLL if freeze(record, self._family) else _SOON
        if record.process is not None:
            return self._call_driver(stopping)
        thaw(record)
        record.finish()
        return 0.0

    def _call_driver(self, stopping: bool) -> float:
        record = self.record
        if stopping and record.no_room:
            self._stopping_since = self._stopping_since or uptime()
            if uptime() > self._stopping_since + record.stop_timeout:
                record.save(step="lost", no_room=None)  # It is to end, and cannot save its work.
                return 0.0
        if record.step == "booked" and uptime() > (record.since or 0) + record.hang_timeout:
            if record.calling:
                record.finish(problem="call_failed", detail=_has_hung(record), calling=None)
            else:
                record.finish(problem="refused", detail="the driver could not be reached in time")
            return 0.0
        if (wait := self._last_caller_at + (_RETRY if record.no_room else _POLL) - uptime()) > 0:
            return wait
        if (lock := self._lock()) is not None:
            try:
                record.save()  # A hang is timed from the last save.
                self._start_caller(record, lock)
            finally:
                os.close(lock)
        self._caller_has_run, self._last_caller_at = True, uptime()
        return _POLL

    def _watch_caller(self) -> float:
        record = self.record
        if record.step == "lost":
            return self._kill()
        if record.calling and (process := find(record.process or "")) and process.is_stopped():
            process.send(signal.SIGCONT)  # A call into a stopped process hangs.
        if uptime() < record.saved_at + record.hang_timeout:
            return _POLL
        if record.calling and record.step != "booked":
            record.save(step="lost", problem="lost", detail=_has_hung(record))
            return self._kill()
        # It hangs in NVML or cuInit, or before the lock, when no call has changed the process.
        if caller := find(record.caller or ""):
            caller.send(signal.SIGKILL)
            record.save(resuming=True, no_room="the NVIDIA driver does not answer")
        return _SOON

    def _kill(self) -> float:
        """Kill the whole job, and then any caller."""
        for process in (*self._family(), find(self.record.caller or "")):
            if process is not None:
                process.send(signal.SIGKILL)
        return _POLL

    def _allow_for_image(self, limit: int | None) -> bool:
        """Keep the card memory that is to be moved to the host from getting the job killed."""
        record = self.record
        allowed = record.memory + record.margin
        if (process := find(record.process or "")) and (own := process.read("oom_score_adj")):
            record.save(kill_order=int(own))
            write_kill_order(process.pid, int(own), allowed)
        if record.cgroup is None or limit is None:
            return True
        record.save(lower_limit_to=limit)
        return raise_limit(record.cgroup, limit + allowed)

    def _end_allowance(self) -> float:
        record = self.record
        if record.kill_order is not None and (process := find(record.process or "")):
            write_kill_order(process.pid, record.kill_order)
            record.save(kill_order=None)
        if record.cgroup is None or record.lower_limit_to is None:
            return float("inf")
        if lower_limit(record.cgroup, record.lower_limit_to):
            record.save(lower_limit_to=None)
        return _RETRY

    def _lock(self) -> int | None:
        """Return a descriptor that holds the record's lock, or None if a caller holds that."""
        lock = os.open(f"/proc/self/fd/{self.record.files[-1]}", os.O_RDWR)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(lock)
            return None
        return lock


def _has_hung(record: PauseRecord) -> str:
    return f"the driver's {record.calling} call did not return"
