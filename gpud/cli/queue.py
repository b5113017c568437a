from typing import Annotated

import typer

from gpud.cli import console, options, words
from gpud.cli.table import Cell, print_table
from gpud.client import Client, Json, is_final
from gpud.model.errors import BadInput
from gpud.model.quantities import MOST_IDS, format_ids


def queue(
    everything: Annotated[bool, typer.Option("--all", help="Finished jobs too.")] = False,
    mine: Annotated[bool, typer.Option("--mine", help="Only your own.")] = False,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Only this user's.")] = None,
    state: Annotated[
        list[str] | None, typer.Option("--state", metavar="STATE", help="Only in these states.")
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=MOST_IDS, help="The most finished jobs to list.")
    ] = 1000,
    as_json: options.AsJson = False,
) -> None:
    """List running and waiting jobs.

    CARDS gives the cards that a job has or, in brackets, how many it wants. `gpud show` has the
    whole of a reason that is cut short.

    \b
    Examples:
      gpud queue --mine
      gpud queue --state failed,lost --json
    """
    if mine and user is not None:
        raise BadInput("give either --mine or --user")
    client = Client()
    states = [name.lower() for name in state or (["all"] if everything else [])]
    jobs = client.queue(states=states, user=user, mine=mine, limit=limit)
    if as_json:
        console.print_json(jobs)
    elif jobs:
        jobs.sort(
            key=lambda job: (not is_final(job), job["started_at"] is None and not is_final(job))
        )
        print_table(
            ("ID", "USER", "NAME", "STATE", "CARDS", "TIME", "REASON"),
            [_row(job) for job in jobs],
            right=("ID", "TIME"),
            shrink=("USER", "NAME", "CARDS", "REASON"),
        )
    else:
        console.say(
            "No jobs match." if states or mine or user else "Nothing is running or waiting."
        )
    if sum(map(is_final, jobs)) == limit:
        console.say(f"These are the newest {limit:,} finished jobs: --limit shows more.")
    console.note_simulation(client)


def _row(job: Json) -> list[Cell]:
    state = (job["state"], words.STATE_COLOURS.get(job["state"]))
    reason = job["reason"] or ""
    if not reason and job["deadline"] and not is_final(job):
        reason = f"until {words.clock(job['deadline'])}"
    return [
        str(job["id"]),
        job["user"],
        job["name"],
        state,
        _cards(job),
        words.elapsed(job),
        reason,
    ]


def _cards(job: Json) -> str:
    """Which it has, or in brackets how many it wants."""
    if job["gpus"]:
        mig = job["gpus"][0]["mig"]
        indices = format_ids(gpu["index"] for gpu in job["gpus"])
        return f"{indices}:{mig['profile']}" if mig else indices
    return f"({job['request']['mig'] or job['request']['gpus']})" if job["request"]["gpus"] else "-"
