"""This is `gpud signal`."""

from typing import Annotated

import typer

from gpud.cli import options
from gpud.cli.output import console
from gpud.model.errors import BadInput
from gpud.model.formats.arguments import signal_name
from gpud.model.formats.quantities import format_jobs, to_ranges


def signal(
    words: Annotated[list[str] | None, typer.Argument(metavar="ID... SIGNAL", hidden=True)] = None,
    as_json: options.AsJson = False,
) -> None:
    """Send a signal to running jobs.

    The signal goes to the training itself, even if a script or a launcher such as torchrun started
    it. A signal such as USR1 ends a program that has no handler for it, so gpud sends it only to
    processes that have one.

    \b
    Examples:
      gpud signal 12 USR1
      gpud signal 41-44 USR2
    """
    *ids, given = words or [""]
    if not ids or (options.is_id(given) and not options.is_id(ids[0])):
        raise BadInput("name a job and then a signal, as in `gpud signal 12 USR1`")
    wanted, name = options.job_ids(ids), signal_name("SIGNAL", given) or ""
    jobs = console.connect().signal(wanted, name)
    if as_json:
        console.print_json(jobs)
    console.say(f"Sent SIG{name} to {format_jobs(to_ranges(wanted))}.")
