import shutil
from collections import Counter, defaultdict
from typing import Annotated

import typer

from gpud.cli import console, options
from gpud.cli.table import Cell, print_table
from gpud.client import Json, is_final
from gpud.documents import words
from gpud.model.errors import BadInput
from gpud.model.quantities import MOST_IDS, count, format_ids, format_size

_WIDE = 120
_TELLING = {
    state: place
    for place, state in enumerate(
        ("running", "stopping", "pending", "held", "failed", "lost", "timeout", "cancelled")
    )
}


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
    expand: Annotated[
        bool, typer.Option("--expand", help="A row for each job of a sweep.")
    ] = False,
    before_join: options.BeforeJoin = False,
    as_json: options.AsJson = False,
) -> None:
    """List running and waiting jobs.

    CARDS gives the cards that a job has or, in brackets, how many it wants. STARTS is the time
    until it should start, with ~ for a guess. `gpud why` has the whole of a reason, and more.

    \b
    Examples:
      gpud queue --mine
      gpud queue --state failed,lost --json
    """
    if mine and user is not None:
        raise BadInput("give either --mine or --user")
    client = console.connect()
    states = [name.lower() for name in state or (["all"] if everything or before_join else [])]
    jobs = client.queue(states=states, user=user, mine=mine, limit=limit, before_join=before_join)
    if as_json:
        console.print_json(jobs)
    elif jobs:
        _print(jobs, expand=expand)
    else:
        console.say(
            "No jobs match." if states or mine or user else "Nothing is running or waiting."
        )
    if sum(map(is_final, jobs)) == limit:
        console.say(f"These are the newest {limit:,} finished jobs: --limit shows more.")
    console.note_simulation(client)


def _print(jobs: list[Json], *, expand: bool) -> None:
    sweeps: defaultdict[str, list[Json]] = defaultdict(list)
    for job in jobs:
        sweeps[str(job["id"]) if expand else words.ids(job)].append(job)
    groups = sorted(sweeps.values(), key=_place)
    headers = ["ID", "USER", "NAME", "STATE", "CARDS", "TIME", "STARTS", "REASON"]
    rows = [_row(group[0]) if len(group) == 1 else _sweep_row(group) for group in groups]
    if any(job["remote"] for job in jobs):
        headers.insert(4, "HOST")
        for row, group in zip(rows, groups, strict=True):
            row.insert(4, _hosts(group))
    shrink = ("USER", "NAME", "HOST", "CARDS", "REASON")
    print_table(headers, rows, right=("ID", "TIME", "STARTS"), shrink=shrink)


def _hosts(jobs: list[Json]) -> str:
    hosts = {job["host"] for job in [it for it in jobs if not is_final(it)] or jobs} - {None}
    return f"{len(hosts)} boxes" if len(hosts) > 1 else next(iter(hosts), "any")


def _place(jobs: list[Json]) -> tuple[int, str]:
    """What has ended, then what runs, then what waits in the order in which it should start."""
    live = [job for job in jobs if not is_final(job)]
    if not live or any(job["started_at"] for job in live):
        return bool(live), ""
    return 2, min(job["estimated_start"] or "never" for job in live)


def _row(job: Json) -> list[Cell]:
    state = (job["state"], words.STATE_COLOURS.get(job["state"]))
    reason = _reason(job)
    if not reason and job["deadline"] and not is_final(job):
        reason = f"until {words.clock(job['deadline'])}"
    described = [str(job["id"]), job["user"], job["name"]]
    return [*described, state, _cards(job), words.elapsed(job), words.starts_in(job), reason]


def _sweep_row(jobs: list[Json]) -> list[Cell]:
    """It shows the member that says most about the whole, and when the next is to start."""
    states = Counter(job["state"] for job in jobs)
    shown = min(jobs, key=lambda job: _TELLING.get(job["state"], len(_TELLING)))
    waiting = next((job for job in jobs if job["state"] == "pending"), None)
    if shown["gpus"] and not is_final(shown):
        held = [gpu for job in jobs if not is_final(job) for gpu in job["gpus"]]
        shown = shown | {"gpus": held}
    tally = ", ".join(f"{number:,} {state}" for state, number in states.items())
    _, user, name, state, cards, elapsed, *_ = _row(shown)
    if len({job["host"] for job in jobs if job["gpus"] and not is_final(job)}) > 1:
        cards = count(len(shown["gpus"]), "card")
    starts, reason = (
        (words.starts_in(waiting), tally + (f": {waiting['reason']}" if _is_wide() else ""))
        if waiting
        else ("", tally)
    )
    return [words.ids(shown), user, name, state, cards, elapsed, starts, reason]


def _is_wide() -> bool:
    return shutil.get_terminal_size((80, 24)).columns >= _WIDE


def _reason(job: Json) -> str:
    wide = shutil.get_terminal_size().columns >= _WIDE
    return (job["reason"] or "") if wide else words.short_reason(job)


def _cards(job: Json) -> str:
    """Which it has, or in brackets how many it wants."""
    if job["gpus"]:
        mig = job["gpus"][0]["mig"]
        indices = format_ids(gpu["index"] for gpu in job["gpus"])
        part = format_size(job["share"]["memory"]) if job["share"] else mig and mig["profile"]
        return f"{indices}:{part}" if part else indices
    return f"({words.asked(job['request'])})" if job["request"]["gpus"] else "-"
