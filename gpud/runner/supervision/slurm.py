"""A job that was written for Slurm gets Slurm's commands, and Slurm's kind of warning."""

import os

from gpud.runner.supervision.tree import Process, Tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

COMMANDS = (b"sbatch", b"srun", b"squeue", b"sacct", b"scancel", b"sinfo", b"scontrol")


def link_commands(program: bytes, env: dict[bytes, bytes]) -> None:
    """Put Slurm's commands first on the job's PATH, since a real Slurm would not know its id.

    They are links, which work even if no program may be run from /tmp.
    """
    folder = env[b"GPUD_SLURM_FOLDER"]
    os.mkdir(folder, 0o700)
    for name in COMMANDS:
        os.symlink(program, os.path.join(folder, name))
    env[b"PATH"] = folder + b":" + env.get(b"PATH", b"/usr/bin:/bin")


def to_be_warned(family: list[Process], warning: "dict[str, Any]", folder: str) -> list[Process]:
    """Return the processes among which a warning looks for those that handle its signal."""
    if warning.get("to") == "tasks":
        tree = Tree(family)
        tasks = [process for process in family if _is_task(process, tree)]
        return [process for process in family if tree.is_under(process, tasks)]
    if warning.get("to") == "shell":
        try:
            shell = int(os.readlink(f"{folder}/leader").split(":")[1])
        except OSError:
            return family[:1]
        return [process for process in family if process.pid == shell]
    return family


def _is_task(process: Process, tree: Tree) -> bool:
    # A program that sets its title overwrites its environment, so its parent counts too.
    is_started_by_srun = any(above.program() == b"srun" for above in tree.ancestors[process.pid])
    return is_started_by_srun or b"\0SLURM_PROCID=" in b"\0" + process.read("environ")
