"""A keeper is the process that keeps a notebook's place in the queue while its kernel restarts.

Its job is a `gpud run`, which the daemon ends when the keeper ends. So nothing outlasts the keeper,
and the keeper outlasts the notebook by only a few seconds.
"""

import contextlib
import json
import os
import select
import socket
from time import monotonic
from typing import NamedTuple

from gpud.cli.launch.foreground import accept, listen
from gpud.cli.launch.invocation import Invocation
from gpud.cli.output import console
from gpud.client import is_final, new_key
from gpud.model.errors import GpudError, Unreachable
from gpud.model.formats.documents import JobJson
from gpud.model.formats.quantities import format_duration
from gpud.model.formats.text import printable
from gpud.model.jobs import kernels
from gpud.model.options import Options
from gpud.model.request import Request
from gpud.presentation import job_text
from gpud.presentation.fields import stamp
from gpud.system.locations import run_address

MAX_MESSAGE = 65536
# A notebook that has had no kernel for this long was closed, and is not being restarted.
_RESTART_TIMEOUT = 15.0
_POLL_INTERVAL = 1.0


class KernelJob(NamedTuple):
    """This is the job that a keeper queues."""

    program: Invocation
    request: Request
    name: str


class Addresses(NamedTuple):
    """A kernel that has been restarted finds its keeper at one of these abstract sockets."""

    own: str
    """This depends on the connection file, which Jupyter keeps through a restart."""
    vacant: str
    """An editor may use a new file. So a keeper that has no kernel takes any of the same kind."""


class _Cards(NamedTuple):
    """The job has started and holds its cards, and these sockets lead to it."""

    supervisor: socket.socket
    job: socket.socket
    held_until: float
    """The time on the monotonic clock at which they are given back."""


def start(kernel_job: KernelJob, addresses: Addresses) -> socket.socket:
    """Start a keeper for this process's notebook, and return a link to it."""
    link, keepers_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    if child := os.fork():
        keepers_end.close()
        os.waitpid(child, 0)
        return link
    try:
        # A restart kills the kernel's process group and its children, and waits for its streams.
        os.setsid()
        if os.fork() == 0:
            link.close()
            for stream in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            Keeper(keepers_end, addresses).keep(kernel_job)
    finally:
        os._exit(0)


class Keeper:
    """A keeper answers each kernel of its notebook, with the cards or with why there are none."""

    def __init__(self, kernel: socket.socket, addresses: Addresses) -> None:
        self._addresses = addresses
        self._listeners: dict[str, socket.socket] = {}
        self._cards: _Cards | None = None
        self._kernel: socket.socket | None = kernel
        self._kernel_changed_at = monotonic()
        self._told: str | None = None
        """What the kernel was last told. Until it is told something, it can still take cards."""

    def keep(self, kernel_job: KernelJob) -> None:
        """Queue the job, and return when the notebook has no more use for it."""
        key = new_key()
        try:
            with listen(run_address(key)) as for_supervisor:
                job = console.connect().submit(
                    kernel_job.program.command,
                    kernel_job.request,
                    name=kernel_job.name,
                    options=Options(no_grace=True),
                    env=kernel_job.program.env,
                    key=key,
                    kind="run",
                )
                self._kernel_changed_at = monotonic()
                self._follow(job, for_supervisor)
        except (GpudError, OSError) as error:
            self._say_goodbye(f"gpud: {str(error).removesuffix('.')}.")

    def _follow(self, job: JobJson, for_supervisor: socket.socket) -> None:
        while self._kernel or monotonic() < self._kernel_changed_at + _RESTART_TIMEOUT:
            self._listen_for_kernels()
            sockets = [for_supervisor, *self._listeners.values(), self._kernel]
            ready = select.select(list(filter(None, sockets)), [], [], _POLL_INTERVAL)[0]
            if self._kernel in ready:
                self._set_kernel(None)
                continue  # The next kernel may look for the vacant address at any moment.
            if for_supervisor in ready and (supervisor := accept(for_supervisor)):
                self._cards = _hold(supervisor)
            with contextlib.suppress(Unreachable):
                job = console.reconnect().show(job["id"])
            if is_final(job):
                self._say_goodbye(job_text.progress(job))
                return
            for listener in self._listeners.values():
                if listener in ready and (kernel := accept(listener, from_root=False)):
                    self._set_kernel(kernel)
                    break
            if self._cards and self._kernel and self._told is None:
                self._hand_over(job, self._cards, self._kernel)
                return
            if self._cards and monotonic() > self._cards.held_until:
                self._say_goodbye(f"{job_text.title(job)} was not used in time, so it has ended.")
                return
            self._report(job)

    def _listen_for_kernels(self) -> None:
        wanted = [self._addresses.own] if self._kernel else list(self._addresses)
        for address in self._listeners.keys() - wanted:
            self._listeners.pop(address).close()
        for address in set(wanted) - self._listeners.keys():
            with contextlib.suppress(OSError):  # Another keeper has the address for now.
                self._listeners[address] = listen(address)

    def _set_kernel(self, kernel: socket.socket | None) -> None:
        if self._kernel:
            self._kernel.close()
        self._kernel, self._kernel_changed_at, self._told = kernel, monotonic(), None

    def _hand_over(self, job: JobJson, cards: _Cards, kernel: socket.socket) -> None:
        for listener in self._listeners.values():
            listener.close()
        with cards.supervisor, cards.job:
            passed = [cards.supervisor.fileno(), cards.job.fileno()]
            socket.send_fds(kernel, [json.dumps({"job": job}).encode()], passed)
        # If the supervisor is killed, the job runs on only while the process that queued it lives.
        kernel.recv(1)

    def _report(self, job: JobJson) -> None:
        """Tell the kernel how things stand, once it has waited for as long as it can."""
        has_waited = monotonic() > self._kernel_changed_at + kernels.START_TIMEOUT
        if job["started_at"] is None and has_waited:
            self._tell(_waiting_text(job), is_news=False)
        elif job["started_at"] and self._cards:
            self._tell(_turn_text(job), is_news=True)

    def _say_goodbye(self, cause: str) -> None:
        text = f"{cause} This kernel has no card: restart it to try again."
        self._tell(text, is_news=True, is_last=True)

    def _tell(self, text: str, *, is_news: bool, is_last: bool = False) -> None:
        if self._kernel and text != self._told:
            shown = "\n".join(map(printable, text.split("\n")))
            message = {"text": shown, "is_news": is_news, "is_last": is_last}
            with contextlib.suppress(OSError):  # The kernel has just ended, or is not reading.
                self._kernel.send(json.dumps(message).encode(), socket.MSG_DONTWAIT)
                self._told = text


def _hold(supervisor: socket.socket) -> _Cards:
    """Let the job start, with a socket for its input on which it waits for a kernel."""
    link, jobs_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with jobs_end:
        socket.send_fds(supervisor, [b"s"], [jobs_end.fileno(), 1, 2])
    return _Cards(supervisor, link, monotonic() + kernels.HOLD)


def _waiting_text(job: JobJson) -> str:
    start = job_text.expected_start(job)
    estimate = f" There should be room {start}." if start else ""
    return (
        f"The box is full: {job['reason']}.{estimate}\n"
        f"This kernel has no card, but keeps its place in the queue as job {job['id']}. When its "
        f"turn comes, a message appears here, and you have {format_duration(kernels.HOLD)} to "
        "restart the kernel."
    )


def _turn_text(job: JobJson) -> str:
    assert job["started_at"] is not None
    hold = min(kernels.HOLD, job["request"]["time_limit"] or kernels.HOLD)
    until = job_text.clock(stamp(job_text.moment(job["started_at"]) + hold))
    return (
        f"It is this notebook's turn: job {job['id']} holds {job_text.cards(job)} until {until}. "
        "Restart the kernel now."
    )
