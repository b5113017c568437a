"""This is what a job's first process does between its fork and its exec."""

import ctypes
import errno
import fcntl
import json
import os
import pwd
import resource
import termios

from gpud.runner.supervision.memory import set_kill_order
from gpud.runner.supervision.slurm import link_commands
from gpud.runner.supervision.system import (
    HANDLED_SIGNALS,
    SIGNALS,
    complain,
    libc,
    read,
    to_bytes,
    write,
)
from gpud.runner.supervision.tree import identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any, NoReturn
else:
    import _signal as signal  # `signal` turns each result into enums, which would slow a launch.


CHECK_TIMEOUT, CODE_CHANGED = 8, 3
MIN_ROOM_FOR_A_LOG = 2**20
FALLOC_FL_KEEP_SIZE = 1
# Python or whoever started it ignores these, and a job would inherit that.
IGNORED_SIGNALS = {number for number in SIGNALS if signal.getsignal(number) == signal.SIG_IGN}

# These faults of the box would fail every job in the queue in turn, so jobs wait instead.
TEMPORARY_ERRORS = {
    *(errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EAGAIN, errno.ENFILE),
    *(errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN),
}


class CannotStart(Exception):
    """The job's program was not started. `record` is what goes in the exit record."""

    def __init__(self, detail: str, cause: str = "cannot_start", **more: object) -> None:
        self.record = {"cause": cause, "detail": detail, **more}


def start_error(what: str, error: OSError) -> CannotStart:
    """Return the error for a step that failed. A temporary fault puts the job back in the queue."""
    cause = "not_launched" if error.errno in TEMPORARY_ERRORS else "cannot_start"
    return CannotStart(f"cannot {what}: {error.strerror}", cause)


def full_disk_error(path: str, error: OSError) -> CannotStart:
    """Return the error for a log on a full disk, naming that disk's mount point."""
    mount = os.path.realpath(path)
    while not os.path.ismount(mount):
        mount = os.path.dirname(mount)
    detail = f"cannot open its log: {error.strerror} ({mount})"
    return CannotStart(detail, "not_launched", full_disk=mount)


def note_leader(folder: str, supervisor: int) -> None:
    """Record the job's first process, by which the daemon finds it if the supervisor is killed."""
    try:
        os.symlink(identity(os.getpid()), f"{folder}/leader")
    except OSError as error:
        complain(f"cannot record the job's pid: {error}")
    if os.getppid() != supervisor:
        os._exit(125)  # The daemon may have looked already, and have given the cards to another.


def become_owner(order: "dict[str, Any]", cgroup: str | None, group: int | None) -> None:
    """Enter the job's cgroup and CPUs, and then take its owner's user and groups."""
    if cgroup is not None:
        write(f"{cgroup}/cgroup.procs", "0")
    if order.get("second"):
        set_kill_order(None, 1000)  # A second command is killed before any training.
    else:
        set_kill_order(order.get("memory"), 500)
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
    os.setgid(group if group in os.getgroups() else account.pw_gid)
    os.setuid(account.pw_uid)


def apply_shell_limits(shell: "dict[str, Any]") -> None:
    """Apply the niceness and limits of the shell that submitted the job.

    This runs with the owner's rights, so it cannot exceed the hard limits that the job has.
    """
    os.nice(max(shell.get("nice", 0) - os.nice(0), 0))
    for name, asked in shell.get("limits", {}).items():
        which = getattr(resource, name)
        # No limit is -1, which this makes the largest number.
        own_soft, own_hard, soft, hard = (n % 2**64 for n in (*resource.getrlimit(which), *asked))
        if which in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
            # A login's defaults are too small for data loaders and for NCCL.
            soft, hard = max(soft, own_soft), own_hard
        soft, hard = (n if n < 2**63 else -1 for n in (min(soft, own_hard), min(hard, own_hard)))
        resource.setrlimit(which, (soft, hard))


def require_room(log: int) -> None:
    """Raise OSError if the log's disk or quota is full.

    A full disk can still create an empty file, and the job would fail at its first line.
    """
    disk = os.fstatvfs(log)
    free, size = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
    if free < min(MIN_ROOM_FOR_A_LOG, size // 16):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    # Only an allocation shows that a quota is used up.
    end, block = ctypes.c_int64(os.fstat(log).st_size), ctypes.c_int64(4096)
    failed = libc.fallocate(log, FALLOC_FL_KEEP_SIZE, end, block) != 0
    if failed and (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT):
        raise OSError(code, os.strerror(code))


def open_log(order: "dict[str, Any]", key: str, what: str) -> int:
    """Open the file that the order has under this key, making any missing folders."""
    path, flags = to_bytes(order[key]), os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY
    if order.get("truncate"):
        flags |= os.O_TRUNC
    try:
        try:
            log = os.open(path, flags, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            log = os.open(path, flags, 0o666)
        if os.path.isfile(path):
            require_room(log)
        if order["banner"]:
            os.write(log, to_bytes(order["banner"]))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise full_disk_error(os.fsdecode(path), error) from None
        raise start_error(f"open its {what}", error) from None
    return log


def open_streams(order: "dict[str, Any]") -> list[int]:
    """Return the stdin, stdout and stderr of a batch job."""
    if order["private_log"]:
        os.umask(0o077)
    log = open_log(order, "log", "log")
    return [os.open(os.devnull, os.O_RDONLY), log, log]


def set_up_process(order: "dict[str, Any]", context: "dict[str, Any]", streams: list[int]) -> None:
    """Give this process the job's umask, streams, terminal and working directory."""
    os.umask(context["umask"])
    for target, source in enumerate(streams or open_streams(order)):
        os.dup2(source, target)
    os.umask(context["umask"])
    if not streams and order.get("error_log"):
        os.dup2(open_log(order, "error_log", "error file"), 2)
    if streams and (terminal := next(filter(os.isatty, range(3)), None)) is not None:
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    try:
        os.chdir(to_bytes(order["cwd"]))
    except OSError as error:
        raise start_error("enter its directory", error) from None
    if sockets := order.get("socket_folder"):
        try:  # noqa: SIM105 (contextlib is one more import)
            os.mkdir(sockets, 0o700)
        except OSError:
            pass  # Only tmux and screen need it.


def check_code(order: "dict[str, Any]", env: dict[bytes, bytes], note: int) -> None:
    """Run the check for changed code, which prints its own warning. The job starts in any case."""
    try:
        if (pid := os.fork()) == 0:
            try:
                signal.alarm(CHECK_TIMEOUT)
                os.execve(b"/bin/sh", [b"sh", b"-c", to_bytes(order["code_check"])], env)
            finally:
                os._exit(0)
        if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == CODE_CHANGED:
            os.write(note, b"1")
    except OSError:
        pass


def execute(command: list[bytes], env: dict[bytes, bytes]) -> "NoReturn":
    """Do what execvp does, with the job's PATH. Python's own version imports a module late."""
    program = command[0]
    folders = [b""] if b"/" in program else env.get(b"PATH", b"/usr/bin:/bin").split(b":")
    failure = errno.ENOENT
    for path in (os.path.join(folder, program) for folder in folders):
        try:
            os.execve(path, command, env)
        except OSError as error:
            if error.errno == errno.ENOEXEC and b"\0" not in read(os.fsdecode(path))[:256]:
                os.execve(b"/bin/sh", [b"sh", path, *command[1:]], env)
            if error.errno in TEMPORARY_ERRORS and b"/" in program:
                raise start_error("run its program", error) from None
            if error.errno not in (errno.ENOENT, errno.ENOTDIR) and os.path.exists(path):
                failure = error.errno or failure
    status = 127 if failure == errno.ENOENT else 126
    detail = f"cannot run its program: {os.strerror(failure)}"
    raise CannotStart(detail, "cannot_execute", exit_code=status)


def run_child(
    folder: str, order: "dict[str, Any]", streams: list[int], cgroup: str | None, report: int
) -> "NoReturn":
    """Become the job's program, or write to `report` why that failed.

    Everything of the user's is touched only after `become_owner`.
    """
    try:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in HANDLED_SIGNALS | IGNORED_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            context = json.loads(read(order["spool"]))
            checks = order["code_check"] is not None
            note = os.open(f"{folder}/changed", os.O_WRONLY | os.O_CREAT, 0o600) if checks else -1
            shell = context.get("shell", {})
            become_owner(order, cgroup, shell.get("group"))
            set_up_process(order, context, streams)
            for name in order.get("unset", ()):
                context["env"].pop(name, None)
            env = {
                to_bytes(name): to_bytes(value)
                for name, value in (context["env"] | order["env"]).items()
            }
            if order.get("slurm_program") and not order.get("second"):
                link_commands(to_bytes(order["slurm_program"]), env)
            if checks:
                check_code(order, env, note)
            command = [to_bytes(word) for word in order["command"]]
            apply_shell_limits(shell)
            execute(command, env)
        except CannotStart:
            raise
        except OSError as error:
            raise start_error("start the job", error) from None
        except Exception as error:
            raise CannotStart(f"cannot start the job: {error!r}"[:500]) from None
    except CannotStart as failure:
        os.write(report, json.dumps(failure.record).encode())
        if not streams and failure.record["cause"] != "not_launched":
            os.write(2, f"gpud: job {order['job']}: {failure.record['detail']}\n".encode())
    finally:
        os._exit(125)
