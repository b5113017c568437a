import functools
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from math import inf
from operator import itemgetter
from typing import Annotated

import typer

from gpud.cli import console, options
from gpud.cli.table import Cell, print_table
from gpud.client import Json, is_final
from gpud.documents import words
from gpud.model.errors import BadInput
from gpud.model.quantities import MOST_IDS, count, format_duration, format_ids, format_size

_Row = tuple[tuple[int, float, int], tuple[Cell, ...]]
"""Its place, by stage and then by when it should start, and its cells."""

_ENDED, _RUNS, _WAITS = range(3)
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
    jobs = client.queue(
        states=states, user=user, mine=mine, limit=limit, before_join=before_join, fold=not as_json
    )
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
    """Each of `jobs` stands for those in its `alike`."""
    sweeps: defaultdict[str, list[Json]] = defaultdict(list)
    for job in jobs:
        sweeps[words.ids(job) if job["sweep"] and not expand else str(job["id"])].append(job)
    rows: list[_Row] = []
    for members in sweeps.values():
        whole = members[0]["sweep"] and not expand and sum(len(it["alike"]) for it in members) > 1
        rows += [_sweep_row(members)] if whole else _rows(members[0])
    rows.sort(key=itemgetter(0))
    print_table(
        ("ID", "USER", "NAME", "STATE", "HOST", "CARDS", "TIME", "STARTS", "REASON"),
        [cells for _, cells in rows],
        right=("ID", "TIME", "STARTS"),
        shrink=("USER", "NAME", "HOST", "CARDS", "REASON"),
        omit=() if any(job["remote"] for job in jobs) else ("HOST",),
    )


def _rows(job: Json) -> Iterator[_Row]:
    user, state, host, cards = job["user"], _state(job), job["host"] or "any", _cards(job)
    reason = (job["reason"] or "") if _is_wide() else words.short_reason(job)
    if not reason and job["deadline"] and not is_final(job):
        reason = f"until {words.clock(job['deadline'])}"
    stage, now, age = _stage(job), time.time(), functools.cache(format_duration)
    for job_id, name, submitted_at, start, guess in job["alike"]:
        elapsed = age(round(now - submitted_at)) if stage == _WAITS else words.elapsed(job)
        starts = "" if start is None else words.time_left(start - now, guess=guess)
        cells = str(job_id), user, name, state, host, cards, elapsed, starts, reason
        yield (stage, start or inf, job_id), cells


def _sweep_row(jobs: list[Json]) -> _Row:
    """It shows the member that says most about the whole, and when the next is to start."""
    states: Counter[str] = Counter()
    for job in jobs:
        states[job["state"]] += len(job["alike"])
    shown = min(jobs, key=lambda job: _TELLING.get(job["state"], len(_TELLING)))
    live = [job for job in jobs if not is_final(job)]
    if held := [gpu for job in live for gpu in job["gpus"]]:
        shown = shown | {"gpus": held}
    scattered = len({job["host"] for job in live if job["gpus"]}) > 1
    cards = count(len(held), "card") if scattered else _cards(shown)
    starts, reason = "", ", ".join(f"{number:,} {state}" for state, number in states.items())
    if waiting := next((job for job in jobs if job["state"] == "pending"), None):
        starts = words.starts_in(waiting)
        reason += f": {waiting['reason']}" if _is_wide() else ""
    stage = min(map(_stage, live), default=_ENDED)
    soonest = min(it[3] or inf for job in live for it in job["alike"]) if stage == _WAITS else inf
    named = words.ids(shown), shown["user"], shown["name"], _state(shown), _hosts(live or jobs)
    return (stage, soonest, jobs[0]["id"]), (*named, cards, words.elapsed(shown), starts, reason)


def _stage(job: Json) -> int:
    return _ENDED if is_final(job) else _RUNS if job["started_at"] else _WAITS


def _state(job: Json) -> Cell:
    return job["state"], words.STATE_COLOURS.get(job["state"])


def _hosts(jobs: list[Json]) -> str:
    hosts = {job["host"] for job in jobs} - {None}
    return f"{len(hosts)} boxes" if len(hosts) > 1 else next(iter(hosts), "any")


@functools.cache
def _is_wide() -> bool:
    return shutil.get_terminal_size((80, 24)).columns >= _WIDE


def _cards(job: Json) -> str:
    """Which it has, or in brackets how many it wants."""
    if job["gpus"]:
        mig = job["gpus"][0]["mig"]
        indices = format_ids(gpu["index"] for gpu in job["gpus"])
        part = format_size(job["share"]["memory"]) if job["share"] else mig and mig["profile"]
        return f"{indices}:{part}" if part else indices
    return f"({words.asked(job['request'])})" if job["request"]["gpus"] else "-"
