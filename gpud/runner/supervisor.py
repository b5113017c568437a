"""Runs one attempt, from its claim to its exit record, whether or not the daemon is alive.

Started as `python -I -S supervisor.py [FOLDER]`. With no folder it forks a supervisor for each
one that is named on stdin, which saves Python's start. It imports nothing of gpud's and nothing
late, because an upgrade replaces the code under it. docs/architecture.md describes the files in
the folder.

SIGUSR1 is the daemon asking for a stop, and SIGUSR2 for a spare-time job to make way. SIGTERM is
anyone else, such as a shutdown.
"""

import ctypes
import errno
import fcntl
import json
import os
import pwd
import select
import signal
import socket
import struct
import sys
import termios
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

FORMAT = 1
ATTACH_PATIENCE = 30.0
CHECK_PATIENCE, CODE_CHANGED = 20, 3
PR_SET_CHILD_SUBREAPER = 36
SYS_PIDFD_SEND_SIGNAL, SYS_PIDFD_OPEN = 424, 434
SIGNALS = signal.valid_signals()

# Python's own pidfd functions are missing from conda's and uv's builds.
libc = ctypes.CDLL(None, use_errno=True)

# Faults of the box that pass. They would fail every job in the queue in turn, so jobs wait instead.
PASSING = {
    *(errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EAGAIN, errno.ENFILE),
    *(errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN),
}


class CannotStart(Exception):
    def __init__(self, detail: str, cause: str = "cannot_start", status: int | None = None) -> None:
        self.record = {"cause": cause, "detail": detail, "exit_code": status, "signal": None}


def obstacle(what: str, error: OSError) -> CannotStart:
    cause = "not_launched" if error.errno in PASSING else "cannot_start"
    return CannotStart(f"cannot {what}: {error.strerror}", cause)


def raw(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


# Processes


def lineage(pid: int) -> tuple[int, int] | None:
    """The parent and the start time."""
    try:
        fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        return int(fields[1]), int(fields[19])
    except (OSError, IndexError):
        return None


def identity(pid: int) -> str:
    boot_id = read("/proc/sys/kernel/random/boot_id").decode().strip()
    return f"{boot_id}:{pid}:{(lineage(pid) or (0, 0))[1]}"


def descendants() -> list[tuple[int, int]]:
    """Pids with their start times, parents first. Orphans are included: a subreaper adopts them."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        if found := lineage(pid):
            children.setdefault(found[0], []).append((pid, found[1]))
    family = children.pop(os.getpid(), [])
    for pid, _ in family:
        family += children.pop(pid, [])
    return family


def catches(pid: int, number: int) -> bool:
    try:
        caught = read(f"/proc/{pid}/status").split(b"\nSigCgt:")[1].split()[0]
    except (OSError, IndexError):
        return False
    return bool(int(caught, 16) >> (number - 1) & 1)


def send(pid: int, started: int, number: int) -> None:
    """Signal that process, and never another that has taken over its pid."""
    pidfd = libc.syscall(SYS_PIDFD_OPEN, pid, 0)
    if pidfd >= 0:
        if (lineage(pid) or (0, 0))[1] == started:
            libc.syscall(SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0)
        os.close(pidfd)


# The memory limit


def make_cgroup(memory: int | None) -> str:
    """Split this unit's cgroup in two, so that a job at its limit cannot get us killed too."""
    unit = "/sys/fs/cgroup" + read("/proc/self/cgroup").decode().rpartition("::")[2].strip()
    os.mkdir(f"{unit}/supervisor")
    os.mkdir(f"{unit}/job")
    write(f"{unit}/supervisor/cgroup.procs", "0")
    if b"memory" in read(f"{unit}/cgroup.controllers"):
        write(f"{unit}/cgroup.subtree_control", "+memory")
    if memory is not None:
        write(f"{unit}/job/memory.max", str(memory))
        write(f"{unit}/job/memory.oom.group", "1")
        if os.path.exists(f"{unit}/job/memory.swap.max"):
            write(f"{unit}/job/memory.swap.max", "0")
    return f"{unit}/job"


def was_out_of_memory(cgroup: str | None) -> bool:
    events = f"{cgroup}/memory.events"
    return cgroup is not None and os.path.exists(events) and b"oom_kill 0\n" not in read(events)


# The job's first process, between fork and exec


def become_owner(order: "dict[str, Any]", cgroup: str | None) -> None:
    if cgroup is not None:
        write(f"{cgroup}/cgroup.procs", "0")
    if int(read("/proc/self/oom_score_adj")) < 0:
        write("/proc/self/oom_score_adj", "0")
    if near := os.sched_getaffinity(0).intersection(order.get("cpus", ())):
        os.sched_setaffinity(0, near)
    if os.geteuid() != 0:
        return
    try:
        account = pwd.getpwuid(order["uid"])
    except KeyError:
        account = None
    if account is None or order["login"] not in (None, account.pw_name):
        who = f"the user {order['login']} (uid {order['uid']})"
        if order["local_users"]:
            raise CannotStart(f"{who} no longer exists")
        raise CannotStart(f"{who} was deleted, or the directory service is down", "not_launched")
    os.initgroups(account.pw_name, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)


def open_log(order: "dict[str, Any]") -> list[int]:
    path = raw(order["log"])
    try:
        if order["private_log"]:
            os.umask(0o077)
            os.makedirs(os.path.dirname(path), exist_ok=True)
        log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY, 0o666)
        if order["banner"]:
            os.write(log, raw(order["banner"]))
    except OSError as error:
        raise obstacle("open its log", error) from None
    return [os.open(os.devnull, os.O_RDONLY), log, log]


def enter(order: "dict[str, Any]", context: "dict[str, Any]", streams: list[int]) -> None:
    os.umask(context["umask"])
    for target, source in enumerate(streams or open_log(order)):
        os.dup2(source, target)
    os.umask(context["umask"])
    if streams and (terminal := next(filter(os.isatty, range(3)), None)) is not None:
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    try:
        os.chdir(raw(order["cwd"]))
    except OSError as error:
        raise obstacle("enter its directory", error) from None


def check_code(order: "dict[str, Any]", env: dict[bytes, bytes], note: int) -> None:
    """The check prints its own warning. Whatever else becomes of it, the job starts."""
    try:
        if (pid := os.fork()) == 0:
            try:
                signal.alarm(CHECK_PATIENCE)
                os.execve(b"/bin/sh", [b"sh", b"-c", raw(order["code_check"])], env)
            finally:
                os._exit(0)
        if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == CODE_CHANGED:
            os.write(note, b"1")
    except OSError:
        pass


def execute(command: list[bytes], env: dict[bytes, bytes]) -> "NoReturn":
    """What execvp does, with the job's PATH. Python's own version imports a module late."""
    program = command[0]
    folders = [b""] if b"/" in program else env.get(b"PATH", b"/usr/bin:/bin").split(b":")
    failure = errno.ENOENT
    for path in (os.path.join(folder, program) for folder in folders):
        try:
            os.execve(path, command, env)
        except OSError as error:
            if error.errno == errno.ENOEXEC and b"\0" not in read(os.fsdecode(path))[:256]:
                os.execve(b"/bin/sh", [b"sh", path, *command[1:]], env)
            if error.errno in PASSING and b"/" in program:
                raise obstacle("run its program", error) from None
            if error.errno not in (errno.ENOENT, errno.ENOTDIR) and os.path.exists(path):
                failure = error.errno or failure
    status = 127 if failure == errno.ENOENT else 126
    raise CannotStart(f"cannot run its program: {os.strerror(failure)}", "cannot_execute", status)


def run_child(
    folder: str, order: "dict[str, Any]", streams: list[int], cgroup: str | None, report: int
) -> "NoReturn":
    """Everything of the user's is touched only after `become_owner`."""
    try:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in SIGNALS - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            context = json.loads(read(order["spool"]))
            checks = order["code_check"] is not None
            note = os.open(f"{folder}/changed", os.O_WRONLY | os.O_CREAT, 0o600) if checks else -1
            become_owner(order, cgroup)
            enter(order, context, streams)
            env = {raw(name): raw(value) for name, value in (context["env"] | order["env"]).items()}
            if checks:
                check_code(order, env, note)
            execute([raw(word) for word in order["command"]], env)
        except OSError as error:
            raise obstacle("start it", error) from None
        except ValueError as error:
            raise CannotStart(f"cannot start it: {error}") from None
    except CannotStart as failure:
        os.write(report, json.dumps(failure.record).encode())
        if not streams and failure.record["cause"] != "not_launched":
            os.write(2, f"gpud: job {order['job']}: {failure.record['detail']}\n".encode())
    finally:
        os._exit(125)


class Supervisor:
    def __init__(self, folder: str, signals: int) -> None:
        self.folder = folder
        self.signals = signals
        self.order: dict[str, Any] = json.loads(read(f"{folder}/order.json"))
        self.caller: socket.socket | None = None
        self.leader = 0
        self.status: int | None = None
        self.cause: str | None = None
        self.kill_at: float | None = None
        self.warned: set[tuple[int, int]] = set()
        self.failure = b""

    def run(self) -> "dict[str, Any]":
        try:
            streams = self.attach() if self.order["caller"] else []
            cgroup = make_cgroup(self.order["memory"]) if self.order["cgroup"] else None
            report = self.fork(streams, cgroup)
        except CannotStart as failure:
            return failure.record
        except OSError as error:
            return CannotStart(f"cannot set it up: {error.strerror}", "not_launched").record
        self.watch(report)
        if self.failure:
            return dict(json.loads(self.failure))
        code = os.waitstatus_to_exitcode(self.status or 0)
        if code != 0 and self.cause is None and was_out_of_memory(cgroup):
            self.cause = "out_of_memory"
        return {"cause": self.cause, "exit_code" if code >= 0 else "signal": abs(code)}

    def attach(self) -> list[int]:
        """Call the waiting `gpud run`, and receive the job's three streams from it."""
        gone = CannotStart("its `gpud run` did not answer", "hangup")
        caller = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        try:
            caller.connect(self.order["caller"])
            peer = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("iII", peer)[1] != self.order["uid"]:
                raise gone
            self.caller = caller
            sources = [caller.fileno(), self.signals]
            if self.signals in select.select(sources, [], [], ATTACH_PATIENCE)[0]:
                self.take_signals()
                raise CannotStart("stopped before it started", self.cause or "stop")
            _, passed, _, _ = caller.recvmsg(1, socket.CMSG_LEN(12), socket.MSG_CMSG_CLOEXEC)
            return list(struct.unpack("3i", passed[0][2]))
        except (OSError, IndexError, struct.error):
            raise gone from None

    def fork(self, streams: list[int], cgroup: str | None) -> int:
        """Returns a pipe that closes at the job's exec, or else says what went wrong."""
        report, child_end = os.pipe()
        # Until the child has dropped our handlers, a signal meant for it would be lost in them.
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        self.leader = os.fork()
        if self.leader == 0:
            run_child(self.folder, self.order, streams, cgroup, child_end)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for descriptor in (child_end, *streams):
            os.close(descriptor)
        try:
            os.symlink(identity(self.leader), f"{self.folder}/leader")
        except OSError as error:
            print(f"gpud: cannot note the job's pid: {error}", file=sys.stderr)
        return report

    def watch(self, report: int) -> None:
        """Returns when the job has no process left."""
        limit = self.order["time_limit"]
        deadline = float("inf") if limit is None else uptime() + limit
        sources = [self.signals, report] + ([self.caller.fileno()] if self.caller else [])
        while self.reap():
            if uptime() >= deadline:
                self.stop("time_limit")
            if self.kill_at is not None and uptime() >= self.kill_at:
                for process in descendants():
                    send(*process, signal.SIGKILL)
                self.kill_at = uptime() + 0.1
            wake_at = deadline if self.kill_at is None else self.kill_at
            for source in select.select(sources, [], [], min(max(wake_at - uptime(), 0), 60))[0]:
                if source == self.signals:
                    self.take_signals()
                elif source == report:
                    sources.remove(report)
                    self.failure = os.read(report, 4096)
                    self.tell(b"started")
                elif not self.listen():
                    sources.remove(source)
        self.failure += os.read(report, 4096)

    def reap(self) -> bool:
        """Whether any process is left. Those that outlive the leader are stopped."""
        leader_ended = False
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.leader and self.status is None:
                    self.status, leader_ended = ended[1], True
        except ChildProcessError:
            return False
        if leader_ended:
            self.terminate()
        return True

    def take_signals(self) -> None:
        for number in os.read(self.signals, 4096):
            if number == signal.SIGUSR2 and self.order["preemption"]:
                self.displace(**self.order["preemption"])
            elif number != signal.SIGCHLD:
                self.stop("stop" if number == signal.SIGUSR1 else "terminated")

    def listen(self) -> bool:
        """Pass on a signal from `gpud run`. False once it has gone."""
        assert self.caller is not None
        try:
            message = self.caller.recv(1)
            if message and self.status is None and message[0] in SIGNALS:
                os.killpg(self.leader, message[0])
        except ProcessLookupError:
            return True
        except OSError:
            message = b""
        if not message:
            self.stop("hangup")
        return bool(message)

    def stop(self, cause: str) -> None:
        if self.kill_at is None:
            self.cause = cause
            self.terminate()

    def displace(self, number: int, grace: float) -> None:
        """Spare the processes that would simply die of it, such as a wrapper or a `tee`."""
        if self.kill_at is None:
            self.cause, self.kill_at = "displaced", uptime() + grace
            everyone = descendants()
            self.warned.update(everyone)
            listeners = [process for process in everyone if catches(process[0], number)]
            for process in listeners or everyone:
                send(*process, number if listeners else signal.SIGTERM)
            for process in everyone:
                send(*process, signal.SIGCONT)

    def terminate(self) -> None:
        """SIGTERM once for each process: a second one often means "skip the checkpoint"."""
        if self.kill_at is None:
            self.kill_at = uptime() + self.order["kill_grace"]
        for process in descendants():
            if process not in self.warned:
                self.warned.add(process)
                send(*process, signal.SIGTERM)
                send(*process, signal.SIGCONT)

    def tell(self, message: bytes) -> None:
        if self.caller is not None:
            try:  # noqa: SIM105 (contextlib is one more import)
                self.caller.send(message)
            except OSError:
                pass

    def record(self, outcome: "dict[str, Any]") -> None:
        """The daemon has allocated the file, so even a full disk usually takes the record."""
        if self.caller is not None and outcome["cause"] == "not_launched":
            outcome["cause"] = "cannot_start"  # `gpud run` hands over its streams only once.
        times = {"format": FORMAT, "ended_at": time.time(), "uptime": uptime()}
        data = json.dumps(outcome | times).encode()
        while os.path.isdir(self.folder):
            try:
                with open(f"{self.folder}/exit.json", "r+b", buffering=0) as file:
                    file.write(data)
                    os.fdatasync(file.fileno())
                break
            except OSError:
                time.sleep(1)
        self.tell(data)


def supervise(folder: str) -> None:
    signals, wake = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for name in ("SIGCHLD", "SIGUSR1", "SIGUSR2", "SIGTERM", "SIGINT", "SIGHUP"):
        signal.signal(getattr(signal, name), lambda *_: None)
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        os.symlink(identity(os.getpid()), f"{folder}/claim")
        supervisor = Supervisor(folder, signals)
    except (FileExistsError, FileNotFoundError):
        return  # Another supervisor has the attempt, or the daemon withdrew it.
    supervisor.record(supervisor.run())


def fork_for_next_folder() -> str | None:
    """Returns in each child, with its folder, and in the parent once the daemon has gone."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        folder = os.fsdecode(line[:-1])
        if fork_or_withdraw(folder) == 0:
            os.setsid()
            os.dup2(1, 0)
            return folder
    return None


def fork_or_withdraw(folder: str) -> int | None:
    try:
        return os.fork()
    except OSError:
        try:  # noqa: SIM105
            os.symlink("withdrawn", f"{folder}/claim")
        except OSError:
            pass  # The daemon withdraws it too, after a while.
    return None


if __name__ == "__main__":
    if attempt := sys.argv[1] if len(sys.argv) > 1 else fork_for_next_folder():
        supervise(attempt)
    os._exit(0)  # The next job is waiting for this exit, and there is nothing to tear down.
