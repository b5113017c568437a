"""A `Command` starts one program as its owner, and watches all of its processes."""

import json
import os
import select
import socket
import struct

from gpud.runner.supervision.first_process import CannotStart, run_child
from gpud.runner.supervision.memory import make_cgroup, memory_events
from gpud.runner.supervision.stop import Stop
from gpud.runner.supervision.system import (
    HANDLED_SIGNALS,
    SIGNALS,
    is_readable,
    libc,
    peer_uid,
    uptime,
)
from gpud.runner.supervision.tree import SYS_PIDFD_OPEN, Process, descendants

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import Any
else:
    import _signal as signal  # `signal` turns each result into enums, which would slow a launch.


ATTACH_TIMEOUT = 30.0
LAUNCH_TIMEOUT = 15.0
PR_SET_CHILD_SUBREAPER = 36


def take_signals() -> int:
    """Make this process adopt its orphaned descendants. Return a pipe that gets its signals."""
    signals, wake = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in HANDLED_SIGNALS:
        signal.signal(number, lambda *_: None)
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    return signals


class Command:
    """This runs the command of an order, stops it when asked, and says how it ended.

    It is a job's own command, or a second one that `gpud run --in` starts beside that.
    """

    def __init__(self, folder: str, order: "dict[str, Any]", signals: int) -> None:
        self.folder = folder
        self.order = order
        self.signals = signals
        self.handlers: dict[int, Callable[[], None]] = {signals: self.handle_signals}
        """This says what to do when a descriptor can be read."""
        self.caller: socket.socket | None = None
        self.cgroup: str | None = None
        self.leader = 0
        self.status: int | None = None
        self.cause: str | None = None
        self.stopping: Stop | None = None
        self.failure = b""

    def make_cgroup(self) -> str:
        return make_cgroup(self.order["memory"])

    def family(self) -> list[Process]:
        return descendants()

    def wait_while_running(self) -> None:
        """Do what is due while the command runs, and wait until more may be."""
        self.wait([], float("inf"))

    def wait_while_paused(self) -> bool:
        """Do the same while the command is paused. Return False at once if it is not."""
        return False

    def after_fork(self, parent: int) -> None:
        """Do what the first process must do before anything else."""

    def run(self) -> "dict[str, Any]":
        """Run the job to its end, and return its outcome."""
        try:
            streams = self.attach() if self.order["caller"] else []
            self.cgroup = cgroup = self.make_cgroup() if self.order["cgroup"] else None
            report = self.fork(streams, cgroup)
        except CannotStart as failure:
            return failure.record
        except OSError as error:
            return CannotStart(f"cannot prepare the job: {error.strerror}", "not_launched").record
        if not self.await_exec(report):
            return self.abandoned_error().record
        self.watch()
        if self.failure:
            return dict(json.loads(self.failure))
        code = os.waitstatus_to_exitcode(self.status or 0)
        outcome = {"cause": self.cause, "exit_code" if code >= 0 else "signal": abs(code)}
        if code != 0 and self.cause is None and (events := memory_events(cgroup)).get(b"oom_kill"):
            return outcome | {"cause": "out_of_memory", "box_ran_out": not events[b"oom"]}
        return outcome

    def attach(self) -> list[int]:
        """Call the waiting `gpud run`, and receive the job's three streams from it."""
        gone = CannotStart("its `gpud run` did not answer", "hangup")
        caller = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            caller.connect(self.order["caller"])
            if peer_uid(caller) != self.order["uid"]:
                raise gone
            self.caller = caller
            sources = [caller.fileno(), self.signals]
            if self.signals in select.select(sources, [], [], ATTACH_TIMEOUT)[0]:
                self.handle_signals()
                raise CannotStart("stopped before it started", self.cause or "stop")
            _, passed, _, _ = caller.recvmsg(1, socket.CMSG_LEN(12), socket.MSG_CMSG_CLOEXEC)
            streams = list(struct.unpack("3i", passed[0][2]))
        except (OSError, IndexError, struct.error):
            raise gone from None
        self.handlers[caller.fileno()] = self.listen
        return streams

    def fork(self, streams: list[int], cgroup: str | None) -> int:
        """Fork the job. Return a pipe that closes at its exec, or else says what went wrong."""
        report, child_end = os.pipe()
        # Until the child has dropped our handlers, a signal meant for it would be lost in them.
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        own_pid, self.leader = os.getpid(), os.fork()
        if self.leader == 0:
            self.after_fork(own_pid)
            run_child(self.folder, self.order, streams, cgroup, child_end)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for descriptor in (child_end, *streams):
            os.close(descriptor)
        return report

    def await_exec(self, report: int) -> bool:
        """Wait for the job's exec. Return False after giving up, as when a file server hangs."""
        give_up_at = uptime() + LAUNCH_TIMEOUT
        while self.cause is None and not is_readable(report) and uptime() < give_up_at:
            self.wait([report], give_up_at - uptime())
        if not is_readable(report):
            # With SIGSTOP pending it cannot run any of the job's program before it is killed.
            os.kill(self.leader, signal.SIGSTOP)
            if not is_readable(report):
                for process in descendants():
                    process.send(signal.SIGKILL)
                return False
            os.kill(self.leader, signal.SIGCONT)
        self.failure = os.read(report, 65536)
        self.tell_caller(b"started", with_leader=True)
        return True

    def abandoned_error(self) -> CannotStart:
        if self.cause is not None:
            return CannotStart("stopped before it started", self.cause)
        detail = (
            f"the disk with its log, directory or program did not answer in {LAUNCH_TIMEOUT:.0f} s"
        )
        return CannotStart(detail, "not_launched", hung=True)

    def watch(self) -> None:
        """Carry out any stop, until no process is left."""
        while self.reap():
            if self.wait_while_paused():
                continue
            if self.is_running():
                self.wait_while_running()
                continue
            # Processes that outlive the leader are stopped too.
            self.stopping = self.stopping or self.begin_stop(self.stop_terms())
            timeout = self.stopping.advance()
            self.wait(list(self.stopping.awaited), timeout)

    def is_running(self) -> bool:
        """Return whether it has neither ended nor been told to stop."""
        return self.cause is None and self.status is None

    def stop_terms(self) -> "dict[str, Any]":
        """Return the `number` of the signal that is to stop the command, and its `grace`."""
        usual = {"number": signal.SIGTERM, "grace": self.order["kill_grace"]}
        if self.cause is None:
            return usual
        return self.order.get("preemption" if self.cause == "displaced" else "stop") or usual

    def begin_stop(self, terms: "dict[str, Any]") -> Stop:
        return Stop(self.family, terms["number"], terms["grace"])

    def wait(self, descriptors: list[int], timeout: float) -> None:
        """Wait for one of these descriptors, and meanwhile serve the `handlers`."""
        poll = select.poll()
        for descriptor in (*self.handlers, *descriptors):
            poll.register(descriptor, select.POLLIN)
        for descriptor, _ in poll.poll(1000 * min(max(timeout, 0), 60)):
            if handler := self.handlers.get(descriptor):
                handler()

    def reap(self) -> bool:
        """Collect the children that have ended, and return whether any process is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.leader and self.status is None:
                    self.status = ended[1]
                self.child_ended(ended[0])
        except ChildProcessError:
            return False
        return True

    def child_ended(self, pid: int) -> None:
        """Take note of a child that has just been collected."""

    def handle_signals(self) -> None:
        for number in os.read(self.signals, 4096):
            if number == signal.SIGUSR2 and self.order["preemption"]:
                self.stop("displaced")
            elif number != signal.SIGCHLD:
                self.stop("stop" if number == signal.SIGUSR1 else "terminated")

    def listen(self) -> None:
        """Pass on a signal from `gpud run`, or stop the job if that has gone."""
        assert self.caller is not None
        try:
            message = self.caller.recv(1)
            if message and self.status is None and message[0] in SIGNALS:
                os.killpg(self.leader, message[0])
        except ProcessLookupError:
            return
        except OSError:
            message = b""
        if not message:
            del self.handlers[self.caller.fileno()]
            self.caller = None
            self.stop("hangup")

    def stop(self, cause: str) -> None:
        """Note a cause to stop. The first counts, and a job that ended by itself has none."""
        if self.is_running():
            self.cause = cause

    def tell_caller(self, message: bytes, *, with_leader: bool = False) -> None:
        """Send a message to `gpud run`, if there is one.

        With a pidfd of the leader, `gpud run` can continue if this process is killed.
        """
        if self.caller is None:
            return
        pidfd = libc.syscall(SYS_PIDFD_OPEN, self.leader, 0) if with_leader else -1
        passed = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", pidfd))]
        try:  # noqa: SIM105
            self.caller.sendmsg([message], passed if pidfd >= 0 else [])
        except OSError:
            pass
