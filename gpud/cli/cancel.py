from collections import defaultdict
from typing import Annotated

import typer

from gpud.cli import console, options
from gpud.client import Client, is_final
from gpud.model.errors import BadInput
from gpud.model.quantities import format_ids, parse_ids


def cancel(
    ids: options.Ids = None,
    everything: Annotated[bool, typer.Option("--all", help="All of your own.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Cancel jobs or reservations.

    A running job gets SIGTERM, and SIGKILL after the grace period.

    \b
    Examples:
      gpud cancel 12 20-29
      gpud cancel --all
    """
    if everything == bool(ids):
        raise BadInput("give either ids, as in `gpud cancel 12`, or --all")
    client = Client()
    jobs = client.cancel_all() if everything else client.cancel(parse_ids(ids or ()))
    if as_json:
        console.print_json(jobs)
    groups = defaultdict(list)
    for job in jobs:
        ended = "Cancelled" if job["state"] == "cancelled" else "Already ended"
        groups[ended if is_final(job) else "Stopping"].append(job["id"])
    said = " ".join(f"{outcome}: {format_ids(members)}." for outcome, members in groups.items())
    console.say(said or "You have nothing to cancel.")
