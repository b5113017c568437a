"""This module starts the tasks of an srun, passes on input and signals, and waits for them.

With one task there is nothing to pass on, so srun becomes that task.
"""

import contextlib
import os
import select
import signal
import stat
import time
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import NamedTuple, NoReturn

from gpud.cli.slurm import messages

# A terminal sends the first three to every process of a command, and so does srun.
_TO_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)
_FORWARDED = {*_TO_GROUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
_FORWARDED |= {signal.SIGURG, signal.SIGXCPU}
_KILL_WAIT, _FLUSH_TIMEOUT = 30.0, 2.0
_CHUNK, _MAX_UNREAD = 65536, 64 << 20
_PR_SET_PDEATHSIG = 1


class Task(NamedTuple):
    """A task is one copy of the command. A stream that has no path is that of srun."""

    rank: int
    command: list[str]
    env: dict[bytes, bytes]
    stdin: str | None
    stdout: str | None
    stderr: str | None


class Terms(NamedTuple):
    """These say when srun ends the tasks itself, and how it connects their streams."""

    time_limit: float | None
    wait: float | None
    """How long the other tasks may go on after the first has ended."""
    kill_on_bad_exit: bool
    label: bool
    terminal: bool
    """Whether the first task takes over the terminal."""


def run(tasks: Sequence[Task], terms: Terms) -> int:
    """Run the tasks, and return the worst of their exit statuses."""
    if len(tasks) == 1 and not terms.time_limit and not terms.label:
        _become(tasks[0], {})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})
    step = _Step(terms)
    step.start(tasks)
    return step.wait()


def own_environment() -> dict[bytes, bytes]:
    """Return the environment as this process got it, with none of Python's changes."""
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return {name: value for name, equals, value in entries if name and equals}


def execute(command: list[str], env: dict[bytes, bytes]) -> NoReturn:
    """Replace this process by the command. If that fails, exit as a shell would."""
    # Python ignores these two, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        try:
            os.execvpe(command[0], command, env)
        except FileNotFoundError:
            # Slurm also finds a program in the current folder.
            os.execve(command[0], command, env)
    except (OSError, ValueError) as error:
        messages.say(f"srun: error: execve(): {command[0]}: {getattr(error, 'strerror', error)}")
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


class _Step:
    """This is the parent of the tasks. It has its signals blocked, and takes them one by one."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._ranks: dict[int, int] = {}
        """This maps the pid of each task that is still running to its rank."""
        self._labellers: set[int] = set()
        self._worst = 0
        self._stop_at = time.monotonic() + (terms.time_limit or inf)
        self._stop_signal = signal.SIGTERM

    def start(self, tasks: Sequence[Task]) -> None:
        # A process outside the terminal's own group may not read from it.
        readers = sum(task.stdin is None for task in tasks)
        is_empty = stat.S_ISCHR(os.fstat(0).st_mode) and not os.isatty(0)
        copies_input = readers and not is_empty and not self._terms.terminal
        inputs = []
        for task in tasks:
            streams = {}
            if self._terms.label and not self._terms.terminal:
                streams = {fd: self._labelled(task, fd) for fd in (1, 2)}
            if copies_input and task.stdin is None:
                streams[0], writer = os.pipe()
                inputs.append(writer)
            own_group = not (self._terms.terminal and task.rank == 0)
            pid = _fork(partial(_become, task, streams), own_group=own_group)
            self._ranks[pid] = task.rank
            for descriptor in streams.values():
                os.close(descriptor)
        if inputs:
            _fork(partial(_copy_input, inputs))
        for descriptor in inputs:
            os.close(descriptor)

    def wait(self) -> int:
        while self._ranks:
            left = min(max(self._stop_at - time.monotonic(), 0), 3600)
            received = signal.sigtimedwait({*_FORWARDED, signal.SIGCHLD}, left)
            if received and received.si_signo != signal.SIGCHLD:
                self._send(received.si_signo, to_groups=received.si_signo in _TO_GROUP)
            self._reap()
            if self._ranks and time.monotonic() >= self._stop_at:
                self._stop()
        give_up_at = time.monotonic() + _FLUSH_TIMEOUT
        while self._labellers and (left := give_up_at - time.monotonic()) > 0:
            signal.sigtimedwait({signal.SIGCHLD}, left)
            self._reap()
        return self._worst

    def _labelled(self, task: Task, stream: int) -> int:
        """Return a pipe whose lines reach the task's stream, each with its rank before it."""
        reader, writer = os.pipe()
        self._labellers.add(_fork(partial(_label, task, reader, stream), keep=[reader]))
        os.close(reader)
        return writer

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._labellers.discard(ended[0])
                if ended[0] in self._ranks:
                    self._note_end(ended[0], os.waitstatus_to_exitcode(ended[1]))

    def _note_end(self, pid: int, code: int) -> None:
        rank = self._ranks.pop(pid)
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGTERM)  # What a task leaves behind ends with it.
        self._worst = max(self._worst, code if code >= 0 else 128 - code)
        if code:
            how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
            _say(f"task {rank}: {how}")
        if self._stop_signal == signal.SIGTERM:
            wait = 0 if code and self._terms.kill_on_bad_exit else self._terms.wait or inf
            self._stop_at = min(self._stop_at, time.monotonic() + wait)

    def _stop(self) -> None:
        """Ask the tasks to end, and kill them the next time."""
        if self._stop_signal == signal.SIGTERM:
            _say("stopping the tasks, because of --time, --wait or --kill-on-bad-exit")
            self._worst = max(self._worst, 1)
        self._send(self._stop_signal, to_groups=self._stop_signal == signal.SIGKILL)
        self._stop_at, self._stop_signal = time.monotonic() + _KILL_WAIT, signal.SIGKILL

    def _send(self, number: int, *, to_groups: bool) -> None:
        for pid in self._ranks:
            with contextlib.suppress(OSError):
                os.kill(-pid if to_groups and os.getpgid(pid) == pid else pid, number)


def _say(problem: str) -> None:
    with contextlib.suppress(OSError):
        messages.say(f"srun: error: {problem}")


def _fork(work: Callable[[], None], *, own_group: bool = False, keep: Sequence[int] = ()) -> int:
    """Do the work in a child, which is killed if srun is. Return its pid."""
    import ctypes  # An srun with one task does not need it.

    parent = os.getpid()
    if pid := os.fork():
        return pid
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        # In srun's group, a task would get a Ctrl-C both from the terminal and from srun.
        if own_group:
            os.setpgid(0, 0)
        if keep:
            os.closerange(3, min(keep))
            os.closerange(max(keep) + 1, os.sysconf("SC_OPEN_MAX"))
        if os.getppid() == parent:
            work()
    finally:
        os._exit(1)


def _become(task: Task, streams: dict[int, int]) -> NoReturn:
    for stream in (2, 1, 0):
        os.dup2(streams[stream] if stream in streams else _open(task, stream), stream)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    execute(task.command, task.env | {b"SLURM_TASK_PID": b"%d" % os.getpid()})


def _open(task: Task, stream: int) -> int:
    if (path := (task.stdin, task.stdout, task.stderr)[stream]) is None:
        return stream
    try:
        return os.open(
            path, os.O_WRONLY | os.O_CREAT | os.O_APPEND if stream else os.O_RDONLY, 0o666
        )
    except OSError as error:
        _say(f"cannot open {path}: {error.strerror}")
        os._exit(1)


def _label(task: Task, reader: int, stream: int) -> None:
    label = b"%d: " % task.rank
    with open(reader, "rb") as lines, open(_open(task, stream), "wb") as output:
        while line := lines.readline(_CHUNK):
            output.write(label + line.removesuffix(b"\n") + b"\n")
            output.flush()


def _copy_input(pipes: list[int]) -> None:
    """Give every task all of the input. One that reads none of it must not hold up the others."""
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    unread, has_more = {pipe: bytearray() for pipe in pipes}, True
    for pipe in pipes:
        os.set_blocking(pipe, False)
    while unread:
        sizes, poll = [len(data) for data in unread.values()], select.poll()
        if has_more and min(sizes) == 0 and max(sizes) < _MAX_UNREAD:
            poll.register(0, select.POLLIN)
        for pipe in (pipe for pipe, data in unread.items() if data):
            poll.register(pipe, select.POLLOUT)
        for ready, _ in poll.poll():
            if ready == 0:
                has_more = bool(chunk := os.read(0, _CHUNK))
                for data in unread.values():
                    data += chunk
                continue
            try:
                del unread[ready][: os.write(ready, unread[ready])]
            except BrokenPipeError:
                del unread[ready]
        for pipe in [pipe for pipe, data in unread.items() if not data and not has_more]:
            os.close(pipe)
            del unread[pipe]
