"""`gpud edit` and `gpud extend` change jobs that are already submitted."""

from typing import Annotated

import typer

from gpud.cli import options
from gpud.cli.launch.change_flags import ChangeFlags
from gpud.cli.output import console
from gpud.model.errors import BadInput
from gpud.model.formats.documents import JobJson
from gpud.model.formats.quantities import (
    Ranges,
    format_duration,
    format_jobs,
    parse_duration,
    to_ranges,
)
from gpud.presentation import job_text

_EXTEND_SEVERAL = "To give them all a new limit, run `gpud edit {ids} --time DURATION`"


def edit(
    resources: ChangeFlags,
    ids: options.Ids = None,
    name: options.Name = None,
    whole: options.Whole = False,
    pausable: Annotated[
        bool,
        options.option(
            "--pausable", None, "Let quick jobs borrow its card, for a discount.", options.CARDS
        ),
    ] = False,
    not_pausable: Annotated[
        bool, options.option("--no-pausable", None, "Lend its card no more.", options.CARDS)
    ] = False,
    priority: options.Priority = None,
    after: options.After = None,
    after_any: options.AfterAny = None,
    start: options.Start = None,
    at_once: Annotated[
        str | None,
        options.option(
            "--at-once", "N", "Run at most N jobs of the sweep at a time.", options.ORDER
        ),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Change jobs that are waiting or running.

    A waiting job can change any of these options. If you change its cards or its memory, its wait
    begins again. A running job can change only its --name, whether it is --pausable, and its
    --time, which counts from its start. Write `none` to remove an option other than --name, or 0
    for --cpus and --priority. If one of the jobs cannot be changed, none of them is.

    \b
    Examples:
      gpud edit 12 --gpus 1 --time 3d --priority 5 --name baseline
      gpud edit 41-80 --at-once 4
      gpud edit 12 --after none
      gpud edit 12 --pausable
    """
    if not (wanted := options.job_ids(ids)):
        raise BadInput("name the jobs to change, as in `gpud edit 12 --time 3d`")
    if pausable and not_pausable:
        raise BadInput("give either --pausable or --no-pausable")
    request = resources.to_changes(whole=whole)
    jobs = console.connect().edit(
        wanted,
        name=name,
        priority=priority,
        after=_awaited("--after", after),
        after_any=_awaited("--after-any", after_any),
        start=0 if start == options.NONE else options.parsed("--start", options.parse_start, start),
        at_once=options.parsed("--at-once", _parse_at_once, at_once),
        pausable=pausable if pausable or not_pausable else None,
        **request,
    )
    if as_json:
        console.print_json(jobs)
    console.say(f"Changed {format_jobs(to_ranges(wanted))}.")
    if len(jobs) == 1:
        console.say(job_text.progress(jobs[0]) + (_limit(jobs[0]) if resources.time else ""))
    if pausable and len(jobs) == 1:
        lending = console.connect().show(jobs[0]).get("lending")
        if lending and lending["why_not"]:
            console.say(f"It cannot lend its card now, because {lending['why_not']}.")
    if not_pausable and (paused := [job["id"] for job in jobs if job.get("loan")]):
        console.say(
            f"The present borrower may finish, and then no other gets the card of "
            f"{format_jobs(to_ranges(paused))}."
        )


def extend(
    job_id: options.Id,
    duration: Annotated[str, typer.Argument(metavar="DURATION", hidden=True)],
    as_json: options.AsJson = False,
) -> None:
    """Add time to the limit of a job or a reservation.

    If its cards are promised to someone else before then, gpud says how much time you can have.

    \b
    Example:
      gpud extend 12 2h
    """
    if options.is_id(duration) and not options.is_id(job_id):
        raise BadInput("put the id first, as in `gpud extend 12 2h`")
    extra = parse_duration(duration.removeprefix("+"))
    job = console.connect().extend(options.one_id(job_id, _EXTEND_SEVERAL), extra)
    if as_json:
        console.print_json(job)
    console.say(job_text.progress(job) + _limit(job))


def _limit(job: JobJson) -> str:
    if (limit := job["request"]["time_limit"]) is None:
        return " It has no time limit."
    if job["kind"] == "reservation":
        return f" It is now {format_duration(limit)} long."
    return f" Its time limit is now {format_duration(limit)}."


def _awaited(flag: str, words: list[str] | None) -> Ranges | None:
    if not words:
        return None
    return () if words == [options.NONE] else options.awaited_jobs(flag, words)


def _parse_at_once(text: str) -> int:
    """Return the number, or 0 for no limit."""
    if text == options.NONE:
        return 0
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and int(text) > 0):
        raise BadInput("give a number above 0, or `none`. To pause a sweep, use `gpud hold`")
    return int(text)
