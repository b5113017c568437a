"""This is `gpud slurm`."""

import os
import shlex
from typing import Annotated

from gpud.cli import options
from gpud.cli.launch import invocation
from gpud.cli.output import console
from gpud.cli.slurm import COMMANDS, links
from gpud.model.errors import BadInput, Refused


def slurm(
    link: Annotated[
        str | None, options.option("--link", "DIR", "Put the commands into this folder.")
    ] = None,
    unlink: Annotated[
        str | None, options.option("--unlink", "DIR", "Take the commands out of this folder.")
    ] = None,
) -> None:
    """Get Slurm's commands, for scripts and launchers.

    --link makes sbatch, srun, squeue, sacct, scancel, sinfo and scontrol as links to gpud. Once
    they are on your PATH, submitit, Hydra, Snakemake and other programs send their jobs to gpud's
    queue. It refuses if a real Slurm is on your PATH. With no option, this says where they are.

    \b
    Examples:
      gpud slurm --link ~/.local/bin
      sudo gpud slurm --link /usr/local/bin
      gpud slurm --unlink ~/.local/bin
    """
    if "" in (link, unlink) or (link and unlink):
        raise BadInput("give one folder, after either --link or --unlink")
    folder = os.path.abspath(os.path.expanduser(link or unlink or "."))
    try:
        if link:
            _link(folder)
        elif not unlink:
            _say_where()
        elif removed := links.unlink(folder):
            console.say(f"Removed {', '.join(removed)} from {folder}.")
        else:
            console.say(f"{folder} has none of gpud's links.")
    except OSError as error:
        advice = ": use sudo, or a folder of your own" if isinstance(error, PermissionError) else ""
        problem = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise Refused(f"cannot change {folder}: {problem}{advice}") from None


def _link(folder: str) -> None:
    if (program := invocation.gpud_program()) is None:
        raise Refused("there is no `gpud` command to link to: install gpud with pip or uv first")
    links.link(folder, program)
    quoted = shlex.quote(folder)
    console.say(f"Linked {', '.join(COMMANDS)} in {folder}.")
    if os.path.realpath(folder) not in map(os.path.realpath, os.get_exec_path()):
        console.say(
            f'That folder is not on your PATH. To add it, run: export PATH={quoted}:"$PATH"'
        )
    console.say(f"To undo this, run: gpud slurm --unlink {quoted}")


def _say_where() -> None:
    found = next(links.found_on_path("sbatch"), None)
    if found is None:
        print("Slurm's commands are not on your PATH. To get them: gpud slurm --link ~/.local/bin")
    elif links.is_ours(found) and not links.shadowed_by(found):
        print(f"Slurm's commands in {os.path.dirname(found)} are gpud's.")
    else:
        print(f"Your sbatch is {links.shadowed_by(found) or found}, which is not gpud's.")
