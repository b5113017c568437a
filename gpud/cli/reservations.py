import os
import shlex
from typing import Annotated

import typer

from gpud.cli import console, options, words
from gpud.client import Client
from gpud.model.errors import BadInput
from gpud.model.quantities import format_duration, parse_duration


def reserve(
    gpus: options.Gpus = None,
    mig: options.Mig = None,
    gpu_mem: options.GpuMem = None,
    model: options.Model = None,
    card: options.Cards = None,
    cpus: options.Cpus = None,
    mem: options.Mem = None,
    time: options.Time = None,
    name: options.Name = None,
) -> None:
    """Hold cards for a time and print the id.

    A reservation waits its turn like a job, and is charged whether it is used or not.

    \b
    Examples:
      id=$(gpud reserve --gpus 2 --time 4h)
      eval "$(gpud env --wait $id)"      use the cards in this shell
      gpud submit --in $id python a.py   or queue jobs on them
      gpud reserve --card 1 --time 8h    keep the card that your process is on
    """
    if time is None:
        raise BadInput("a reservation needs a length: add --time, as in --time 4h")
    client = Client()
    job = client.reserve(
        options.request(gpus, mig, gpu_mem, model, card, cpus, mem, time), name=name
    )
    console.print_id(job)
    console.say(words.progress(job))
    console.say(f'Use it with: eval "$(gpud env --wait {job["id"]})"')
    console.note_simulation(client)


def env(
    reservation: options.Id,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until it has its cards.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Print export lines for a reservation.

    \b
    Example:
      eval "$(gpud env --wait 12)"
    """
    client, job_id = Client(), options.one_id(reservation)
    if wait:
        if (job := client.show(job_id))["state"] == "pending":
            console.say(words.progress(job))
        client.wait(job_id, until="started")
    variables = client.env(job_id)
    if as_json:
        console.print_json(variables)
    else:
        form = "setenv {} {};" if os.environ.get("SHELL", "").endswith("csh") else "export {}={}"
        print("\n".join(form.format(name, shlex.quote(value)) for name, value in variables.items()))
    console.note_simulation(client)


def extend(
    reservation: options.Id,
    duration: Annotated[str, typer.Argument(metavar="DURATION", hidden=True)],
) -> None:
    """Make a reservation longer.

    \b
    Example:
      gpud extend 12 2h
    """
    job = Client().extend(options.one_id(reservation), parse_duration(duration))
    total = format_duration(job["request"]["time_limit"])
    console.say(f"{words.progress(job)} It is now {total} long.")


def release(reservation: options.Id) -> None:
    """End a reservation and the jobs inside it.

    \b
    Example:
      gpud release 12
    """
    job = Client().release(options.one_id(reservation))
    released = job["state"] == "succeeded"
    console.say(f"{words.title(job)} is released." if released else words.progress(job))
