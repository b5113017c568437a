"""This is what a supervisor does for its attempt, from the claim to the exit record."""

import json
import os
import signal
import time

from gpud.runner.supervision.caller import Caller
from gpud.runner.supervision.command import Command, take_signals
from gpud.runner.supervision.control import VERB_SINCE, ControlSocket
from gpud.runner.supervision.first_process import note_leader
from gpud.runner.supervision.pause import Pause
from gpud.runner.supervision.pause_record import PAUSE_FILE, PAUSE_MEMFD, PauseRecord
from gpud.runner.supervision.second_command import start_second_command
from gpud.runner.supervision.standby import await_folder, note_unit
from gpud.runner.supervision.stop import Stop, pass_on_signal
from gpud.runner.supervision.system import (
    SIGNALS,
    close_all_but,
    complain,
    delay_systemd_kill,
    is_readable,
    memory_file,
    read,
    send_datagram,
    tell_systemd,
    uptime,
)
from gpud.runner.supervision.time_limit import TimeLimit
from gpud.runner.supervision.tree import Process, descendants, identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMAT = 1
# An exit record is kept in memory for this long while there is no folder to write it to.
RECORD_TIMEOUT = 86400.0
ORDER_MEMFD, FOLDER_MEMFD = "gpud-order", "gpud-folder"
MAX_SECOND_COMMANDS = 16
# systemd kills a unit this long after the end of its job's grace period.
KILL_DELAY = 15.0


class Supervisor(Command):
    """A supervisor runs a job's command within its time limit, and records how it ended."""

    def __init__(self, folder: str, signals: int) -> None:
        order = read(f"{folder}/order.json")
        super().__init__(folder, json.loads(order), signals)
        # This stays the right file if the state folder is renamed.
        self.exit_file = os.open(f"{folder}/exit.json", os.O_PATH)
        self.limit: TimeLimit | None = None
        self.second_commands: set[int] = set()
        self.callers: set[int] = set()
        self.pause = Pause(self.family, self.start_caller)
        self.order_copy: int | None = None
        self.moved_to: int | None = None
        """This file holds the folder's path, which the daemon rewrites if the folder moves."""
        self.control: ControlSocket | None = None
        try:
            self.order_copy = memory_file(ORDER_MEMFD, order)
            self.moved_to = memory_file(FOLDER_MEMFD, os.fsencode(folder))
            if control := self.order.get("control"):
                self.control = ControlSocket(control["address"], self.handlers, self.serve)
        except OSError as error:
            complain(f"the daemon may not be able to reach this job: {error}")

    def after_fork(self, parent: int) -> None:
        note_leader(self.folder, parent)

    def family(self) -> list[Process]:
        return descendants(but=self.second_commands | self.callers)

    def child_ended(self, pid: int) -> None:
        self.second_commands.discard(pid)
        self.callers.discard(pid)

    def wait_while_paused(self) -> bool:
        if not self.pause.is_active:
            return False
        if self.cgroup is not None and not self.is_running():
            delay_systemd_kill(self.stop_terms()["grace"] + KILL_DELAY)
        timeout = self.pause.advance(stopping=not self.is_running())
        self.wait([], timeout if self.pause.is_active else 0)
        return True

    def start_caller(self, record: PauseRecord, lock: int) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            if (pid := os.fork()) == 0:
                try:
                    close_all_but(*record.files, lock)
                    Caller(record).run()
                finally:
                    os._exit(0)
            self.callers.add(pid)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def wait_while_running(self) -> None:
        warning = self.order.get("warning")
        self.limit = self.limit or TimeLimit(self.folder, uptime(), warning, self.pause.job_clock)
        if self.limit.left(self.order["time_limit"]) <= 0:
            self.stop("time_limit")
        else:
            timeout = self.limit.warn_if_due(self.order["time_limit"], self.family)
            timeout = min(timeout, self.pause.advance(stopping=False))
            self.wait(list(self.limit.ranks.awaited), timeout)

    def begin_stop(self, terms: "dict[str, Any]") -> Stop:
        stop = super().begin_stop(terms)
        try:  # noqa: SIM105
            os.symlink(str(uptime() + terms["grace"]), f"{self.folder}/signalled")
        except OSError:
            pass  # It only matters if this process is killed during the grace period.
        for pid in self.second_commands:
            os.kill(pid, signal.SIGUSR1)
        return stop

    def serve(self, request: "dict[str, Any]", files: list[int]) -> str:
        """Carry out a request of the daemon. Return `done`, or a word for why it was not."""
        verb = request["verb"]
        if verb == "time_limit" and self.is_running():
            return self.set_time_limit(request["seconds"])
        if verb not in VERB_SINCE:
            return "unknown"
        if not self.is_running():
            return "ending"
        if self.limit is None:
            return "starting"
        if verb == "pause":
            return self.begin_pause(request)
        if verb == "lend":
            is_lent = self.pause.lend(request["borrower"], request["seconds"])
            return "done" if is_lent else "not_paused"
        if verb == "resume":
            self.pause.resume()
            return "done"
        if self.pause.record.step != "running":
            return "paused"
        if verb == "signal":
            return "done" if pass_on_signal(self.family(), request["number"]) else "not_handled"
        if len(self.second_commands) >= MAX_SECOND_COMMANDS:
            return "too_many"
        try:
            self.second_commands.add(start_second_command(self.order, *files))
        except OSError:
            return "cannot_fork"
        return "done"

    def begin_pause(self, request: "dict[str, Any]") -> str:
        record = self.pause.record
        if request["number"] == record.number:
            return "done"
        if self.pause.is_active:
            return "starting"  # The daemon asks again, and the last pause is over by then.
        if self.second_commands:
            return "second_command"
        if record.why_never_again():
            return "failed_before"
        if not record.files:
            try:
                file = os.open(f"{self.folder}/{PAUSE_FILE}", os.O_RDWR | os.O_CREAT, 0o600)
                # The daemon reads the copy in memory, which no fault of the disk can affect.
                record.files = (memory_file(PAUSE_MEMFD, b""), file)
            except OSError:
                return "no_record"
        self.pause.begin(request, self.cgroup, self.order["memory"])
        return "done"

    def set_time_limit(self, seconds: float | None) -> str:
        self.order["time_limit"] = seconds
        if self.order_copy is not None:
            # Spaces cover the end of a longer text, so that the file is always valid JSON.
            size = os.fstat(self.order_copy).st_size
            os.pwrite(self.order_copy, json.dumps(self.order).encode().ljust(size), 0)
        return "done"

    def record(self, outcome: "dict[str, Any]") -> None:
        """Write the exit record, and keep trying while there is no folder to write it to."""
        if self.order["caller"] and outcome["cause"] == "not_launched":
            outcome["cause"] = "cannot_start"  # `gpud run` hands over its streams only once.
        if detail := self.pause.failure(self.leader if outcome.get("exit_code") == 0 else None):
            outcome |= {"cause": "pause_failed", "detail": detail}
        if self.control is not None:
            self.control.close()
        if self.limit is not None and self.limit.was_warned(self.order["time_limit"]):
            outcome["warned"] = True
        times = {"format": FORMAT, "ended_at": time.time(), "uptime": uptime()}
        data = json.dumps(outcome | times).encode()
        written, give_up_at = self.write_exit(data), uptime() + RECORD_TIMEOUT
        self.tell_caller(data)
        while not written and uptime() < give_up_at:
            time.sleep(1)
            written = self.write_exit(data)
            if is_readable(self.signals) and signal.SIGTERM in os.read(self.signals, 4096):
                return

    def write_exit(self, data: bytes) -> bool:
        """Write to every place where a daemon may look, as the folder may be moved or restored.

        The daemon has allocated the file, so even a full disk usually takes the record.
        """
        folders = [self.folder]
        if self.moved_to is not None:
            folders.append(os.fsdecode(os.pread(self.moved_to, 4096, 0)))
        written = set()
        for path in (f"/proc/self/fd/{self.exit_file}", *(f"{name}/exit.json" for name in folders)):
            try:
                with open(path, "r+b", buffering=0) as file:
                    found = os.fstat(file.fileno())
                    if found.st_nlink and (found.st_dev, found.st_ino) not in written:
                        file.write(data)
                        # The daemon puts the outcome on disk itself before it acts on it.
                        if address := self.order.get("exit_notice"):
                            send_datagram(address, "written")
                        os.fdatasync(file.fileno())
                        written.add((found.st_dev, found.st_ino))
            except OSError:
                continue
        return bool(written)


def supervise(folder: str, unit: str | None = None) -> None:
    """Claim the attempt in this folder and run it, unless it is claimed already.

    A standby passes its `unit`, whose name does not follow from the folder's.
    """
    signals = take_signals()
    try:
        os.symlink(identity(os.getpid()), f"{folder}/claim")
        supervisor = Supervisor(folder, signals)
    except (FileExistsError, FileNotFoundError):
        return  # Another supervisor has the attempt, or the daemon withdrew it.
    if unit is not None:
        note_unit(folder, unit)
    supervisor.record(supervisor.run())


def stand_by(unit: str) -> None:
    """Wait for an attempt and run it. Then end the unit, of which a later daemon may not know."""
    if folder := await_folder(unit):
        supervise(folder, unit)
    tell_systemd("STOPPING=1")
