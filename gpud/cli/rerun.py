from typing import Annotated

import typer

from gpud.cli import console, invocation, options, receipt
from gpud.model.errors import BadInput
from gpud.model.quantities import parse_ids


def rerun(
    ids: options.Ids = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only those that ended without success.")
    ] = False,
) -> None:
    """Queue ended jobs again, and print the new ids.

    Each keeps its command, directory and options, and gets your present environment.

    \b
    Examples:
      gpud rerun 12
      gpud rerun --failed 12-61
    """
    if not (wanted := parse_ids(ids or ())):
        raise BadInput("name the jobs to run again, as in `gpud rerun 12`")
    client = console.connect()
    receipt.queued(client.rerun(wanted, failed=failed, env=invocation.environment()))
    console.note_simulation(client)
