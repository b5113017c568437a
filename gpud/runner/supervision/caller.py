"""A caller is a short-lived process that moves a job's process off its card, or back onto it.

It holds the lock of the pause record, and blocks every signal, since the driver's replies get out
of step if it is killed in a call. It carries on from any step at which an earlier caller died.
A supervisor forks it. If that has died, the daemon runs `python -I -S caller.py DESCRIPTOR`.
"""

import os
import signal
import sys
import time

if __name__ == "__main__":
    # With -I and -S, Python knows only the standard library.
    sys.path.append(os.path.normpath(f"{__file__}/../../../.."))

from gpud.runner.supervision import driver
from gpud.runner.supervision.driver import CHECKPOINTED, LOCKED, RUNNING, DriverError
from gpud.runner.supervision.freeze import thaw
from gpud.runner.supervision.memory import available_memory, limited_cgroup
from gpud.runner.supervision.pause_record import DISK_FULL, PauseRecord
from gpud.runner.supervision.system import SIGNALS, uptime, write
from gpud.runner.supervision.tree import find, identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MIB = 2**20
# With less than this free beside a process, its card may never be seen to have room for it again.
_LEAST_FREE = 128 * _MIB
_TRIES, _POLL = 3, 0.1


class _Ended(Exception):
    """The process that is being moved has ended."""


class _Lost(Exception):
    """The process can never run again."""


class Caller:
    """A caller takes the steps of a pause that need the driver, and records each of them."""

    def __init__(self, record: PauseRecord) -> None:
        assert record.process is not None
        self._record = record
        self._process, self._pid = record.process, int(record.process.split(":")[1])
        self._cuda: driver.Cuda | None = None
        self._memory: driver.CardMemory | None = None
        self._last_call = record.calling

    def run(self) -> None:
        """Leave the job running, lost or ready to be frozen, or else say why it has no room."""
        record = self._record
        is_first, interruptions = record.caller is None, record.interruptions + bool(record.calling)
        record.save(caller=identity(os.getpid()), calling=None, interruptions=interruptions)
        try:
            self._require_process()
            if is_first:
                self._move_out()
            else:
                self._carry_on()
        except DriverError as error:
            if record.step == "booked":
                record.finish(problem="refused", detail=str(error))
            else:
                record.save(resuming=True, no_room=str(error))
        except _Lost as error:
            record.save(step="lost", problem="lost", detail=str(error), no_room=None)
        except _Ended:
            thaw(record)
            if self._last_call is None or record.step == "booked":
                record.finish()
            else:
                detail = f"its CUDA process ended during the driver's {self._last_call} call"
                record.finish(problem="call_failed", detail=detail, died_at=uptime())

    def _move_out(self) -> None:
        record = self._record
        if refusal := self._why_not_lock():
            record.finish(problem="refused", detail=refusal)
            return
        code, _ = self._call("Lock", int(1000 * record.settle_timeout))
        state = self._state()
        if code == driver.NOT_READY:
            record.save(problem="refused", detail="its work on the card did not stop in time")
        elif code or state != LOCKED:
            self._note_failure("Lock", code)
        elif refusal := self._why_not_checkpoint():
            record.save(problem="refused", detail=refusal)
        else:
            code, _ = self._call("Checkpoint")
            state = self._state()
            if code or state != CHECKPOINTED:
                self._note_failure("Checkpoint", code)
        self._go_on_from(state)

    def _why_not_lock(self) -> str | None:
        if not self._card().by_process().get(self._pid):
            return "the driver does not show the card memory of its CUDA process"
        if self._call("GetRestoreThreadId")[0] or self._call("GetState") != (0, RUNNING):
            return "the driver does not offer to move its CUDA process"
        return None if self._record.save(step="locking") else DISK_FULL

    def _why_not_checkpoint(self) -> str | None:
        """Measure the process, whose memory cannot change while it is locked."""
        record = self._record
        record.save(step="locked")
        others, free = self._card().by_process(), self._card().free()
        used = others.pop(self._pid, record.memory)
        if others:
            return "another process uses its card"
        if used > record.memory + record.margin:
            return "its card memory has just grown"
        if available_memory() < used + record.margin:
            return "the host has too little free memory to hold its card memory"
        if free < _LEAST_FREE:
            return "its card is so full that there may be no room to move it back"
        # A process that nearly fills its card could never have the whole margin.
        room = used + min(record.margin, free // 2)
        return None if record.save(step="checkpointing", room=room) else DISK_FULL

    def _carry_on(self) -> None:
        record = self._record
        if record.step == "booked":
            detail = "the process that calls the driver died"
            record.finish(problem="refused", detail=detail, was_interrupted=bool(self._last_call))
            return
        if record.step == "frozen":
            if not self._has_room():
                return
            self._load_cuda()
            thaw(record)  # A call into a frozen process hangs.
            record.save(step="thawed", no_room=None)
        self._go_on_from(self._settled_state() if record.interruptions else self._state())

    def _go_on_from(self, state: int) -> None:
        """Finish moving the process out if all is well so far, and otherwise make it run again."""
        record = self._record
        moving_out = record.step in ("checkpointing", "checkpointed")
        if state == CHECKPOINTED and moving_out and not (record.problem or record.resuming):
            record.save(step="checkpointed")
            if self._within_settle_timeout(lambda: not self._is_on_card()):
                record.save(step="freezing")
                return
            record.save(problem="call_failed", detail="the driver did not free its card memory")
        if state == CHECKPOINTED:
            if not self._has_room():
                record.save(step="freezing")
                return
            state = self._restore()
        if state == LOCKED:
            state = self._unlock()
        if state != RUNNING:
            cause = record.detail if record.problem == "call_failed" else "a driver call failed"
            raise _Lost(f"{cause}, and its CUDA process cannot go on")
        record.finish()

    def _restore(self) -> int:
        """Make the one try that Restore allows. After a failure, the state can read as before."""
        self._record.save(step="restoring", no_room=None)
        code, _ = self._call("Restore")
        if code:
            self._note_failure("Restore", code)
        if code or self._state() != LOCKED:
            raise _Lost(_failure("Restore", code))
        self._record.save(step="restored")
        return LOCKED

    def _unlock(self) -> int:
        self._record.save(step="unlocking")
        for _ in range(_TRIES):
            code, _ = self._call("Unlock")
            state = self._state()
            if code or state != RUNNING:
                self._note_failure("Unlock", code)
            if state != LOCKED:
                break
        return state

    def _has_room(self) -> bool:
        """Return whether the card has room for the process, and record it if it has not."""
        # Memory that the driver still shows for the process itself is in nobody else's use.
        free = self._card().by_process().get(self._pid, 0) + self._card().free()
        if free < (room := self._record.room):
            text = f"its card has {free // _MIB} MiB free, and it needs {room // _MIB} MiB"
            self._record.save(resuming=True, no_room=text)
        return free >= room

    def _state(self) -> int:
        for _ in range(_TRIES):
            code, state = self._call("GetState")
            if code == 0:
                return state
            time.sleep(_POLL)
        self._require_process()
        raise _Lost(_failure("GetState", code))

    def _settled_state(self) -> int:
        """Return the state after a caller died in a call, when a reply may be to an older call."""
        answers = [(-1, -1)]

        def agrees_with_nvml() -> bool:
            answers.append(self._call("GetState"))
            code, state = answers[-1]
            is_steady = code == 0 and answers[-1] == answers[-2]
            return is_steady and (state == CHECKPOINTED) != self._is_on_card()

        if self._record.interruptions > _TRIES or not self._within_settle_timeout(agrees_with_nvml):
            raise _Lost("a driver call was cut short, and its CUDA process's state is not known")
        self._record.save(interruptions=0, was_interrupted=True)
        return answers[-1][1]

    def _within_settle_timeout(self, condition: "Callable[[], bool]") -> bool:
        give_up_at, tries = uptime() + self._record.settle_timeout, 1
        while not condition():
            if uptime() > give_up_at and tries > _TRIES:
                return False
            tries += 1
            time.sleep(_POLL)
        return True

    def _call(self, name: str, value: int = 0) -> tuple[int, int]:
        cuda = self._load_cuda()
        self._require_process()
        self._record.save(calling=name)
        result = cuda.call(name, value)
        self._record.save(calling=None)
        if name != "GetState" or self._last_call is None:
            self._last_call = name
        self._require_process()
        return result

    def _require_process(self) -> None:
        if find(self._process) is None:
            raise _Ended

    def _note_failure(self, name: str, code: int) -> None:
        self._record.save(problem="call_failed", detail=_failure(name, code))

    def _is_on_card(self) -> bool:
        return self._pid in self._card().by_process()

    def _load_cuda(self) -> driver.Cuda:
        self._cuda = self._cuda or driver.Cuda(self._pid)
        return self._cuda

    def _card(self) -> driver.CardMemory:
        self._memory = self._memory or driver.CardMemory(self._record.card)
        return self._memory


def _failure(name: str, code: int) -> str:
    return f"the driver's {name} call " + (f"gave error {code}" if code else "had no effect")


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    found = PauseRecord(int(sys.argv[1]))
    found.load()
    if found.cgroup is not None:
        try:
            # systemd removes that cgroup when the supervisor dies.
            own = limited_cgroup(f"{os.path.dirname(found.cgroup)}/supervisor", None)
            write(f"{own}/cgroup.procs", "0")
        except OSError:
            pass  # The calls are tested behind the job's fence, but the job must resume anyway.
    Caller(found).run()
    os._exit(0)
