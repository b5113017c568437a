"""This is `gpud queue`."""

import functools
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from math import inf
from operator import itemgetter
from typing import Annotated, Any

from gpud.cli import options
from gpud.cli.flags import Flag
from gpud.cli.output import console
from gpud.cli.output.table import Cell, print_table, terminal_width
from gpud.client import is_final
from gpud.model.errors import BadInput
from gpud.model.formats.documents import JobJson
from gpud.model.formats.quantities import MAX_IDS, count, format_duration, format_ids, format_size
from gpud.model.formats.times import parse_past
from gpud.presentation import job_text

_Row = tuple[tuple[int, float, int], tuple[Cell, ...]]
"""A row is its sort key (stage, expected start and id) and its cells."""

_When = Callable[[str | None, str], str]
"""This makes a cell from the time at which a job ended, or else the time until it starts."""

_MAX_IDS_WIDTH = 20
_ENDED, _RUNS, _WAITS = range(3)
_WIDE_TERMINAL = 120
_SHORT_STATES = {"running": "run", "pending": "wait", "succeeded": "ok"}
# A sweep's row shows the first of these states that any of its jobs is in.
_SWEEP_STATES = (
    *("running", "paused", "stopping", "pending", "held"),
    *("failed", "lost", "timeout", "cancelled"),
)


def queue(
    ids: options.Ids = None,
    everything: Annotated[bool, Flag("--all", help="List finished jobs too.")] = False,
    mine: Annotated[bool, Flag("--mine", help="List only your own jobs.")] = False,
    user: Annotated[
        str | None, Flag("--user", metavar="NAME", help="List only their jobs.")
    ] = None,
    state: Annotated[
        list[str] | None, Flag("--state", metavar="STATE", help="List only jobs in these states.")
    ] = None,
    name: Annotated[
        str | None,
        options.option("--name", "NAME", "List only jobs with this name. * matches any text."),
    ] = None,
    since: Annotated[
        str | None,
        options.option("--since", "WHEN", "Add the jobs that ended since, like 2d or 2027-01-15."),
    ] = None,
    limit: Annotated[
        int,
        Flag("--limit", metavar="N", min=1, max=MAX_IDS, help="List at most N finished jobs."),
    ] = 1000,
    expand: Annotated[bool, Flag("--expand", help="List each job of a sweep.")] = False,
    before_join: options.BeforeJoin = False,
    as_json: options.AsJson = False,
) -> None:
    """List running and waiting jobs.

    CARDS says which cards a job is on, or how many it needs. TIME is how long the job has run,
    leaving out pauses, or, if it has not started, how long it has waited. STARTS is the time until
    it should start, and ~ marks a rough estimate. For the whole reason why a job waits, run `gpud
    why ID`. With finished jobs, WHEN takes the place of STARTS, and also says when a job ended.
    Given ids, this lists each of those jobs, whether or not it has ended.

    \b
    Examples:
      gpud queue --mine
      gpud queue 41-80
      gpud queue --since yesterday --name 'ablation-*'
      gpud queue --state failed,lost --json
    """
    if mine and user is not None:
        raise BadInput("give either --mine or --user")
    if name == "":
        raise BadInput("--name needs a name, or a pattern like 'ablation-*'")
    client = console.connect()
    has_past = everything or before_join or since is not None or ids
    states = [word.lower() for word in state or (["all"] if has_past else [])]
    conditions: dict[str, Any] = {
        "states": states,
        "user": user,
        "mine": mine,
        "name": name,
        "since": options.parsed("--since", lambda text: parse_past(text, time.time()), since),
        "limit": limit,
        "before_join": before_join,
        "fold": not as_json,
    }
    if ids:
        from gpud.cli.output import job_lists  # Importing it would slow a plain `gpud queue` down.

        jobs = job_lists.among(client, options.job_ids(ids, before_join=before_join), **conditions)
    else:
        jobs = client.queue(**conditions)
    if as_json:
        console.print_json(jobs)
    elif jobs:
        _print(jobs, expand=expand or bool(ids))
        _note_loans(jobs)
    elif states or mine or user:
        console.say("No jobs match.")
    elif name:
        console.say("No running or waiting job has that name. For finished ones, add --all.")
    else:
        console.say("Nothing is running or waiting.")
    if sum(map(is_final, jobs)) == limit:
        console.say(f"The list stops at {count(limit, 'finished job')}. For more, raise --limit.")
    console.note_simulation(client)


def _note_loans(jobs: list[JobJson]) -> None:
    """Say in full what a narrow column may have cut off, or a sweep's row has left out."""
    for job in jobs:
        if job.get("loan") and (job["sweep"] or not _is_wide()):
            console.say(job_text.progress(job))


def _print(jobs: list[JobJson], *, expand: bool) -> None:
    """Print the table. Each of `jobs` stands for all the jobs in its `alike` field."""
    sweeps: defaultdict[str, list[JobJson]] = defaultdict(list)
    for job in jobs:
        sweeps[job_text.ids(job) if job["sweep"] and not expand else str(job["id"])].append(job)
    rows: list[_Row] = []
    has_hosts, has_ended = any(job["remote"] for job in jobs), any(map(is_final, jobs))
    # On a narrow terminal, the column for hosts leaves no room for the time of day.
    form = "%b %d" if has_hosts and not _is_wide() else "%b %d %H:%M"

    def when(ended: str | None, starts: str) -> str:
        if ended is not None:
            return job_text.date(ended, form)
        return f"in {starts}" if starts and has_ended else starts

    for members in sweeps.values():
        whole = members[0]["sweep"] and not expand and _states(members).total() > 1
        rows += [_sweep_row(members, when)] if whole else _rows(members[0], when)
    useful = {"HOST": has_hosts, "STARTS": _WAITS in map(_stage, jobs)}
    rows.sort(key=itemgetter(0))
    print_table(
        (
            "ID",
            "USER",
            "NAME",
            "STATE",
            "HOST",
            "CARDS",
            "TIME",
            "WHEN" if has_ended else "STARTS",
            "REASON",
        ),
        [cells for _, cells in rows],
        right=("ID", "TIME", "STARTS"),
        shrink=("USER", "NAME", "HOST", "CARDS", "REASON"),
        omit=[header for header in useful if not useful[header]],
    )


def _rows(job: JobJson, when: _When) -> Iterator[_Row]:
    user, state, host, cards = job["user"], _state(job), job["host"] or "any", _cards(job)
    reason, stage, now, age = (
        _reason(job),
        _stage(job),
        time.time(),
        functools.cache(format_duration),
    )
    for job_id, name, submitted_at, start, uncertain in job["alike"]:
        elapsed = age(int(now) - submitted_at) if stage == _WAITS else job_text.elapsed(job)
        starts = "" if start is None else job_text.time_left(start - now, uncertain=uncertain)
        starts = when(job["finished_at"], starts)
        cells = str(job_id), user, name, state, host, cards, elapsed, starts, reason
        yield (stage, start or inf, job_id), cells


def _reason(job: JobJson) -> str:
    if (loan := job.get("loan")) and loan["then_stops"]:
        return f"to be stopped; {job_text.short_loan(loan)}"
    if loan and job["reason_code"] == "lent" and not _is_wide():
        return job_text.short_loan(loan)
    if not job["reason"]:
        return "" if is_final(job) else " ".join(_terms(job))
    again = "queued again: " if job["restarts"] and _stage(job) == _WAITS else ""
    if _is_wide():
        return f"{again}{job_text.reason(job)}"
    own = {
        "after": f"after job {','.join(filter(None, (job['after'], job.get('after_any'))))}",
        "exit_code": f"exit code {job['exit_code']}",
        "start_time": f"from {job_text.clock(job.get('earliest_start'))}",
    }
    short = own.get(job["reason_code"] or "") or job_text.short_reason(job)
    return f"{short} (again)" if again else short


def _terms(job: JobJson) -> Iterator[str]:
    """Yield whose card a running job has, if it has borrowed one, and when its time is up."""
    if users := dict.fromkeys(lender["user"] for lender in job.get("lenders", ())):
        yield f"from {','.join(users)}"
    if job["deadline"]:
        yield f"until {job_text.clock(job['deadline'])}"


def _sweep_row(jobs: list[JobJson], when: _When) -> _Row:
    """Return one row for a sweep, with its most active state and the start of its next job."""
    # An edit can make a later job of the sweep start first.
    in_turn = sorted(jobs, key=_soonest_start)
    shown = next((j for state in _SWEEP_STATES for j in in_turn if j["state"] == state), jobs[0])
    live = [job for job in jobs if not is_final(job)]
    if held := [gpu for job in live or jobs for gpu in job["gpus"]]:
        shown = shown | {"gpus": held}
    scattered = len({job["host"] for job in live or jobs if job["gpus"]}) > 1
    cards = count(len({gpu["uuid"] for gpu in held}), "card") if scattered else _cards(shown)
    states = _states(jobs)
    starts, reason = "", _tally(states)
    if waiting := next((job for job in in_turn if job["state"] == "pending"), None):
        starts = job_text.starts_in(waiting)
        reason += f": {job_text.reason(waiting)}" if _is_wide() else ""
    stage = min(map(_stage, live), default=_ENDED)
    starts = when(None if live else max(job["finished_at"] or "" for job in jobs), starts)
    members = [member for job in jobs for member in job["alike"]]
    soonest = _soonest_start(in_turn[0]) if stage == _WAITS else inf
    # People paste a row's ids into `gpud cancel`, so it gives only the ids that it counts.
    whole = (sweep := shown["sweep"]) and states.total() > sweep["last"] - sweep["first"]
    ids = job_text.ids(shown) if whole else format_ids(member[0] for member in members)
    ids = ids if len(ids) <= _MAX_IDS_WIDTH or whole else f"{ids.partition(',')[0]},…"
    names = {member[1] for member in members}
    name = names.pop() if len(names) == 1 else f"{os.path.commonprefix(list(names))}*"  # noqa: RUF071
    named = ids, shown["user"], name, _state(shown), _hosts(live or jobs)
    return (stage, soonest, jobs[0]["id"]), (*named, cards, job_text.elapsed(shown), starts, reason)


def _soonest_start(job: JobJson) -> float:
    return min(member[3] or inf for member in job["alike"])


def _states(jobs: list[JobJson]) -> Counter[str]:
    states: Counter[str] = Counter()
    for job in jobs:
        states.update({job["state"]: len(job["alike"])})
        states.update(job.get("unlisted", {}))
    return states


def _tally(states: Counter[str]) -> str:
    """Count a sweep's jobs by state, with failures first since the end of the cell may be cut."""
    order = sorted(states, key=lambda state: job_text.STATE_COLOURS.get(state) != "red")
    short = {} if _is_wide() or len(states) == 1 else _SHORT_STATES
    return ", ".join(f"{states[state]:,} {short.get(state, state)}" for state in order)


def _stage(job: JobJson) -> int:
    return _ENDED if is_final(job) else _RUNS if job["started_at"] else _WAITS


def _state(job: JobJson) -> Cell:
    return job["state"], job_text.STATE_COLOURS.get(job["state"])


def _hosts(jobs: list[JobJson]) -> str:
    hosts = {job["host"] for job in jobs if job["host"]}
    return f"{len(hosts)} boxes" if len(hosts) > 1 else next(iter(hosts), "any")


@functools.cache
def _is_wide() -> bool:
    return terminal_width() >= _WIDE_TERMINAL


def _cards(job: JobJson) -> str:
    """Say which cards the job is on, or else how many it needs."""
    if job["gpus"]:
        mig = job["gpus"][0]["mig"]
        indices = format_ids(gpu["index"] for gpu in job["gpus"])
        part = format_size(job["share"]["memory"]) if job["share"] else mig and mig["profile"]
        return f"{part} of card {indices}" if part else f"card {indices}"
    needs_cards = job["request"]["gpus"] and not is_final(job)
    return f"needs {job_text.short_request(job['request'])}" if needs_cards else "-"
