"""`gpud run` runs a job in the user's terminal. `gpud.acquire` uses a hidden form of it."""

import json
import os
from typing import Annotated

import typer

from gpud.cli import options
from gpud.cli.launch import invocation
from gpud.cli.launch.foreground import run_in_foreground
from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.launch.second_command import run_in_job
from gpud.cli.launch.slurm.directives import directives_of
from gpud.cli.output import console
from gpud.model.errors import BadInput, GpudError
from gpud.model.jobs.acquire import HOLDER

_INSIDE = "Use the cards of this reservation, or of this running job."


def run(
    resources: RequestFlags,
    command: options.Command = None,
    name: options.Name = None,
    shell_line: options.ShellLine = None,
    inside: Annotated[str | None, options.option("--in", "ID", _INSIDE, options.CARDS)] = None,
    notify: options.Notify = False,
) -> None:
    """Wait for cards, then run a command in this terminal.

    The cards are given back when the command ends or you close the terminal. gpud exits with the
    command's exit status.

    With --in and one of your running jobs, the command starts at once beside that job, on the same
    cards. It is not charged, and it ends when the job does.

    \b
    Examples:
      gpud run bash
      gpud run --shared --gpu-mem 8G jupyter lab
      gpud run --in 12 python -m pdb train.py
      gpud run --in 13 nvidia-smi
    """
    request = resources.to_request()
    holder = None if inside is None else options.one_id(inside)
    job_id = holder if holder is not None and _is_job(holder) else None
    if job_id is not None:
        _refuse_flags(job_id, vars(resources) | {"name": name, "notify": notify})
    if (script := invocation.script_in(command)) and directives_of(script).flags:
        console.say(f"Only `gpud submit` reads the #SBATCH lines of {script.path}.")
    program = invocation.prepare(command, shell_line, terminal=os.isatty(0))
    if job_id is not None:
        raise typer.Exit(run_in_job(program, job_id))
    hint = " Press Ctrl-C to stop waiting."
    status = run_in_foreground(program, request, name, holder, notify=notify, hint=hint)
    raise typer.Exit(status)


def _is_job(holder: int) -> bool:
    return console.connect().show(holder)["kind"] != "reservation"


def _refuse_flags(job_id: int, values: dict[str, object]) -> None:
    given = [
        name for name, value in values.items() if value not in (None, []) and value is not False
    ]
    if given:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in given)
        raise BadInput(
            f"a command in job {job_id} shares that job's cards and limits: remove {flags}"
        )


def for_acquire(resources: RequestFlags, name: options.Name = None) -> None:
    """Hold cards until standard input closes. Print one line of JSON: an `id` or an `error`."""
    try:
        run_in_foreground(invocation.prepare([*HOLDER], None), resources.to_request(), name)
    except GpudError as error:
        print(json.dumps({"error": str(error)}))
    # Nobody would see the user's notices here. A new client has not heard of them.
    console.reconnect()
