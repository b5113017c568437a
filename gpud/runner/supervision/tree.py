"""This module finds a job's processes, and the training among them."""

import os
import signal

from gpud.runner.supervision.system import libc, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

SYS_PIDFD_SEND_SIGNAL, SYS_PIDFD_OPEN = 424, 434

SHELLS = {b"sh", b"bash", b"dash", b"ash", b"zsh", b"ksh", b"mksh", b"csh", b"tcsh", b"fish"}
# These handle signals, but only to pass them on or to clean up, which can end the training early.
WRAPPERS = {
    *SHELLS,
    *(b"uv", b"pixi", b"timeout", b"make", b"parallel", b"script", b"screen", b"SCREEN", b"tmux"),
    *(b"conda", b"mamba", b"micromamba", b"accelerate", b"accelerate-launch", b"deepspeed"),
    b"srun",
}
LOADER_WORKER = b"pt_data_worker"


class Process:
    """This is one process as /proc describes it now. Making one raises OSError if it has gone."""

    def __init__(self, pid: int) -> None:
        head, _, tail = read(f"/proc/{pid}/stat").rpartition(b")")
        fields = tail.split()
        self.pid, self.parent, self.started = pid, int(fields[1]), int(fields[19])
        self.threads = int(fields[17])
        # A process whose first thread has ended looks like a zombie while the others run.
        self.ended = fields[0] in b"ZX" and self.threads <= 1
        self.title = head.partition(b"(")[2]
        self._ignored, self._caught = int(fields[30]), int(fields[31])

    def catches(self, number: int) -> bool:
        return bool(self._caught >> (number - 1) & 1)

    def ignores(self, number: int) -> bool:
        return bool(self._ignored >> (number - 1) & 1)

    def program(self) -> bytes:
        """Return the program's name. For Python, that is the script or package that it runs."""
        first, *rest = self.read("cmdline").split(b"\0")
        name = os.path.basename(first)
        if name.startswith(b"python"):
            script = os.path.basename(
                next((word for word in rest if not word.startswith(b"-")), name)
            )
            return script.partition(b".")[0] if b"-m" in rest[:2] else script
        # A login shell's name begins with a dash, and tmux's server is named "tmux: server".
        return name.lstrip(b"-").partition(b":")[0]

    def is_stopped(self) -> bool:
        """Return whether each of its threads is stopped now, by a signal or by a debugger."""
        try:
            threads = os.listdir(f"/proc/{self.pid}/task")
        except OSError:
            return False
        states = (self.read(f"task/{thread}/stat").rpartition(b") ")[2][:1] for thread in threads)
        return all(state in b"TtZX" for state in states)

    def cgroup(self) -> str:
        """Return the folder of its cgroup, or "" if the process has gone."""
        name = os.fsdecode(self.read("cgroup")).rpartition("::")[2].strip()
        return name and f"/sys/fs/cgroup{name}"

    def reads_a_pipe(self) -> bool:
        try:
            return os.readlink(f"/proc/{self.pid}/fd/0").startswith("pipe:")
        except OSError:
            return False

    def read(self, name: str) -> bytes:
        try:
            return read(f"/proc/{self.pid}/{name}")
        except OSError:
            return b""

    def open(self) -> int | None:
        """Return a pidfd for this process, and never for another that has taken over its pid."""
        pidfd = int(libc.syscall(SYS_PIDFD_OPEN, self.pid, 0))
        if pidfd < 0:
            return None
        if any(now.started == self.started for now in look_up([self.pid])):
            return pidfd
        os.close(pidfd)
        return None

    def send(self, number: int) -> None:
        if (pidfd := self.open()) is not None:
            libc.syscall(SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0)
            os.close(pidfd)


def look_up(pids: list[int]) -> list[Process]:
    """Return the processes with these pids, leaving out those that have gone."""
    found = []
    for pid in pids:
        try:
            found.append(Process(pid))
        except (OSError, IndexError):
            continue
    return found


def identity(pid: int) -> str:
    boot_id = read("/proc/sys/kernel/random/boot_id").decode().strip()
    return f"{boot_id}:{pid}:{Process(pid).started}"


def find(name: str) -> Process | None:
    """Return the live process that has this `identity`, if there is one."""
    try:
        process = Process(int(name.split(":")[1]))
        return process if not process.ended and identity(process.pid) == name else None
    except (OSError, IndexError, ValueError):
        return None


def descendants(but: "Collection[int]" = (), of: int | None = None) -> list[Process]:
    """Return the live descendants `of` a process, or of this one, with parents first.

    A subreaper also adopts orphans. The children with the pids in `but` are left out, with all
    that descends from them.
    """
    children: dict[int, list[Process]] = {}
    for process in look_up([int(name) for name in os.listdir("/proc") if name.isdigit()]):
        children.setdefault(process.parent, []).append(process)
    family = [child for child in children.pop(of or os.getpid(), []) if child.pid not in but]
    for process in family:
        family += children.pop(process.pid, [])
    return [process for process in family if not process.ended]


class Tree:
    """A tree holds the processes of one job, with parents before their children."""

    def __init__(self, processes: list[Process]) -> None:
        self.processes = processes
        self.ancestors: dict[int, list[Process]] = {}
        by_pid = {process.pid: process for process in processes}
        for process in processes:
            parent = by_pid.get(process.parent)
            self.ancestors[process.pid] = (
                [parent, *self.ancestors.get(parent.pid, [])] if parent else []
            )

    def topmost(self, among: list[Process]) -> list[Process]:
        members = set(among)
        return [process for process in among if members.isdisjoint(self.ancestors[process.pid])]

    def trainings(self, number: int) -> list[Process]:
        """Return the processes that are to save their work when they get this signal."""
        handlers = [
            proc for proc in self.processes if proc.catches(number) and proc.title != LOADER_WORKER
        ]
        programs = [proc for proc in handlers if proc.program() not in WRAPPERS]
        # torchrun signals the process group of each rank, which kills the rank's loader workers.
        ranks = [
            proc for proc in programs if b"\0TORCHELASTIC_RUN_ID=" in b"\0" + proc.read("environ")
        ]
        found = self.topmost(ranks or programs)
        # A script with no such program in it may save its work in a trap.
        scripts = [
            proc for proc in handlers if proc.program() in SHELLS and not self.is_under(proc, found)
        ]
        outer = {parent for proc in (*found, *scripts) for parent in self.ancestors[proc.pid]}
        return found + [script for script in scripts if script not in outer]

    def is_under(self, process: Process, others: list[Process]) -> bool:
        """Return whether the process is one of the others, or descends from one."""
        return not {process, *self.ancestors[process.pid]}.isdisjoint(others)

    def foreground(self, shell: Process) -> list[Process]:
        """Return the commands that a shell waits for. Those in its background ignore SIGQUIT."""
        below = (proc for proc in self.processes if shell in self.ancestors[proc.pid])
        return [
            proc for proc in below if not proc.ignores(signal.SIGQUIT) and proc.program() != b"tee"
        ]
