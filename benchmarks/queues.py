"""gpud and the other queues behind one interface. Each has four cards, or four slots."""

import contextlib
import getpass
import json
import os
import secrets
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Protocol

import psutil

from benchmarks.timing import GPUD, daemon, kill_tree, run, succeeds, until

SLOTS = 4


class Queue(Protocol):
    name: str
    listing: tuple[str, ...]
    """The command that prints a row for every job."""

    def installed(self) -> bool: ...

    def start(self, stack: contextlib.ExitStack, waiting: int) -> None:
        """In an empty working directory, paused, with that many jobs that go after all others."""

    def submit(self, line: str) -> tuple[str, ...]:
        """The command that queues a line for sh."""

    def resume(self) -> None: ...


class Gpud:
    name = "gpud"
    listing = (GPUD, "queue", "--expand")

    def __init__(self, launcher: str = "plain") -> None:
        self._launcher = launcher

    def installed(self) -> bool:
        return True

    def serve(self, stack: contextlib.ExitStack, *cards: str) -> psutil.Process:
        os.environ["GPUD_SOCKET"] = os.path.abspath("gpud.sock")
        settings = f'jobs.launcher = "{self._launcher}"\nlimits.waiting_jobs = 1_000_000\n'
        Path("config").write_text(settings)
        flags = ["serve", "--config", "config", "--state-dir", "state", "--listen", "127.0.0.1:0"]
        log = stack.enter_context(Path("daemon.log").open("w"))  # noqa: SIM115
        process = stack.enter_context(daemon(GPUD, *flags, *cards, stderr=log))
        until(lambda: "metrics at" in Path("daemon.log").read_text(), 60)
        return process

    def start(self, stack: contextlib.ExitStack, waiting: int) -> None:
        self.serve(stack, "--simulate", f"{SLOTS}xRTX3090")
        # Under systemd, jobs are not the daemon's children.
        stack.callback(run, GPUD, "cancel", "--all")
        run(GPUD, "drain")
        if waiting:
            run(
                GPUD,
                "submit",
                "--priority",
                "-1",
                "--array",
                f"1-{waiting}",
                *self._job("sleep inf"),
            )

    def submit(self, line: str) -> tuple[str, ...]:
        return (GPUD, "submit", *self._job(line))

    def resume(self) -> None:
        run(GPUD, "undrain")

    def _job(self, line: str) -> tuple[str, ...]:
        return ("--output", "log", "sh", "-c", line)


class Pueue:
    name = "pueue"
    listing = ("pueue", "status")

    def installed(self) -> bool:
        return bool(shutil.which("pueued"))

    def start(self, stack: contextlib.ExitStack, waiting: int) -> None:
        shared = {"pueue_directory": os.getcwd(), "runtime_directory": os.getcwd()}
        Path("pueue.yml").write_text(json.dumps({"shared": shared}))
        os.environ["PUEUE_CONFIG_PATH"] = os.path.abspath("pueue.yml")
        with daemon("pueued"):
            until(lambda: succeeds("pueue", "parallel", str(SLOTS)))
            run("pueue", "pause")
            if waiting:
                run("pueue", "add", "--priority=-1", "sleep inf")
        if waiting:
            # Adding them one by one would take a quarter of an hour, as each rewrites this file.
            state = json.loads(Path("state.json").read_text())
            state["tasks"] = {n: state["tasks"]["0"] | {"id": n} for n in range(waiting)}
            Path("state.json").write_text(json.dumps(state))
        Path("pueue.pid").unlink()
        stack.enter_context(daemon("pueued"))
        until(lambda: succeeds("pueue", "pause"))

    def submit(self, line: str) -> tuple[str, ...]:
        return ("pueue", "add", line)

    def resume(self) -> None:
        run("pueue", "start")


class TaskSpooler:
    """It blocks at about a thousand waiting jobs, and keeps nothing on disk."""

    name = "task-spooler"
    listing = ("tsp",)

    def installed(self) -> bool:
        return bool(shutil.which("tsp"))

    def start(self, stack: contextlib.ExitStack, waiting: int) -> None:
        if waiting:
            raise NotImplementedError
        os.environ |= {"TS_SOCKET": os.path.abspath("ts.sock"), "TMPDIR": os.getcwd()}
        stack.callback(os.environ.pop, "TMPDIR")
        stack.callback(_kill_those_working_here)
        run("tsp", "-S", str(SLOTS))
        os.mkfifo("gate")
        run("tsp", "-N", str(SLOTS), "cat", "gate")

    def submit(self, line: str) -> tuple[str, ...]:
        return ("tsp", "sh", "-c", line)

    def resume(self) -> None:
        Path("gate").write_text("")


class Slurm:
    """Tuned to start jobs at once, with dummy devices and no accounting."""

    name = "Slurm"
    listing = ("squeue", "--array")

    def installed(self) -> bool:
        return os.geteuid() == 0 and all(map(shutil.which, ("slurmctld", "slurmd", "munged")))

    def start(self, stack: contextlib.ExitStack, waiting: int) -> None:
        here, host = os.getcwd(), socket.gethostname().partition(".")[0]
        Path("key").touch(0o400)
        Path("key").write_bytes(secrets.token_bytes(128))
        Path("slurm.conf").write_text(
            _SLURM.format(here=here, host=host, slots=SLOTS, user=getpass.getuser())
        )
        Path("gres.conf").write_text(f"Name=gpu File={here}/card[0-{SLOTS - 1}]\n")
        for number in range(SLOTS):
            Path(f"card{number}").touch()
        os.environ["SLURM_CONF"] = f"{here}/slurm.conf"
        stack.callback(_kill_those_working_here)
        files = (f"--{name}-file={here}/{name}" for name in ("key", "pid", "seed"))
        stack.enter_context(daemon("munged", "-fF", f"--socket={here}/munge", *files))
        until(Path("munge").exists)
        for program in ("slurmctld", "slurmd"):
            stack.enter_context(daemon(program, "-D"))
        until(lambda: b"idle" in subprocess.run(["sinfo"], capture_output=True).stdout, 60)
        if waiting:
            run(*self.submit("sleep inf"), "--nice=10000", f"--array=1-{waiting}")

    def submit(self, line: str) -> tuple[str, ...]:
        return ("sbatch", "--gres=gpu:1", "--output=log", "--wrap", line)

    def resume(self) -> None:
        run("scontrol", "update", "PartitionName=all", "State=UP")


_SLURM = """
ClusterName=bench
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
AuthInfo=socket={here}/munge
StateSaveLocation={here}/controller
SlurmdSpoolDir={here}/node
SlurmctldPidFile={here}/controller.pid
SlurmdPidFile={here}/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
MaxArraySize=20000
MaxJobCount=50000
NodeName={host} NodeAddr=127.0.0.1 CPUs={slots} Gres=gpu:{slots}
PartitionName=all Nodes={host} Default=YES State=DOWN
"""


def _kill_those_working_here() -> None:
    """For queues whose jobs leave their process tree. The directory is this run's alone."""
    here = os.getcwd()
    for process in psutil.process_iter(["cwd", "environ"], ad_value=None):
        env, cwd = process.info["environ"] or {}, process.info["cwd"] or ""
        ours = cwd.startswith(here) or env.get("TS_SOCKET", "").startswith(here)
        if ours and process.pid != os.getpid():
            kill_tree(process)


QUEUES: list[Queue] = [Gpud(), Pueue(), Slurm(), TaskSpooler()]
