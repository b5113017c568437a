"""These are `gpud drain` and `gpud undrain`."""

import time
from collections.abc import Sequence
from typing import Annotated

import typer

from gpud.cli import options
from gpud.cli.output import console
from gpud.model.formats.documents import JobJson, StatusJson
from gpud.model.formats.quantities import format_ids
from gpud.model.formats.times import parse_when
from gpud.presentation import job_text, window_text

_Cards = Annotated[list[str] | None, typer.Argument(metavar="[CARD]...", hidden=True)]


def drain(
    cards: _Cards = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Tell everyone why.")] = None,
    at: Annotated[
        str | None, options.option("--at", "WHEN", 'Begin later, like "friday 9:00".')
    ] = None,
    until: Annotated[
        str | None, options.option("--until", "WHEN", "End by itself at this time.")
    ] = None,
    until_reboot: Annotated[
        bool, typer.Option("--until-reboot", help="End by itself when the box has rebooted.")
    ] = False,
    stop: Annotated[
        bool, typer.Option("--stop", help="Stop the jobs that still run when it begins.")
    ] = False,
    release_driver: Annotated[
        bool,
        typer.Option("--release-driver", help="Also make gpud close the driver."),
    ] = False,
) -> None:
    """Stop new jobs from starting, now or later (admins).

    If you name no card, this drains the whole box. Running jobs are left to finish, unless you add
    --stop. With --at, --until, --until-reboot or --stop, it announces a maintenance window, which
    replaces any earlier one. Before a window, a job starts only if it should end in time or can be
    queued again.

    To reset a card or switch its MIG mode, add --release-driver, because no program may have the
    driver open then. While gpud has it closed, no job starts on any card.

    \b
    Examples:
      sudo gpud drain 2 --note 'fan is rattling'
      sudo gpud drain --at "friday 9:00" --until-reboot --note 'new driver'
      sudo gpud drain 2 --release-driver && sudo nvidia-smi -r -i 2
    """
    indices, now = options.card_indices(cards) or None, time.time()
    start = options.parsed("--at", lambda text: parse_when(text, now), at)
    # `--at "friday 9:00" --until 12:00` means noon on that Friday.
    end = options.parsed("--until", lambda text: parse_when(text, max(start or 0, now)), until)
    if until and until.lower().split()[0] in ("today", "tomorrow"):
        end = parse_when(until, now)
    client = console.connect()
    earlier = client.status().get("window")
    drained = client.drain(
        indices, note=note, release_driver=release_driver,
        at=start, until=end, until_reboot=until_reboot, stop=stop,
    )  # fmt: skip
    box = client.status()
    if at or until or until_reboot or stop:
        if earlier:
            console.say(f"This replaces the window at {job_text.clock(earlier['start'])}.")
        _describe_window(box)
        if late := box.get("overrunning"):
            _list("These may overrun, and their owners have been told:", client.show_many(late))
        else:
            console.say("Nothing that runs now or is booked will overrun.")
        return
    console.say(
        f"Drained: {format_ids(drained)}. To put cards back in service, run `gpud undrain`."
    )
    if release_driver:
        console.say("gpud has closed the driver. Until the undrain, no job starts on any card.")
    running = client.queue(states=("running", "stopping", "paused")) if box["running"] else []
    there = [job for job in running if not job["remote"] and _is_on(job, indices)]
    if there:
        ids = format_ids(job["id"] for job in there)
        _list(f"Jobs still running there: {ids}.", there)


def _is_on(job: JobJson, indices: Sequence[int] | None) -> bool:
    return indices is None or any(gpu["index"] in indices for gpu in job["gpus"])


def _describe_window(box: StatusJson) -> None:
    if not (window := box.get("window")):
        return
    console.say(window_text.describe(window))
    console.say("To withdraw it, run `gpud undrain --window`.")
    if window["until_reboot"] and window["cards"] is not None:
        console.say("A reboot also stops jobs on the other cards. To cover them, name no card.")
    if ids := format_ids(
        card["index"] for card in box["cards"] if card["reason_code"] == "drained"
    ):
        console.say(f"Cards that were drained before stay drained until `gpud undrain {ids}`.")


def _list(heading: str, jobs: Sequence[JobJson]) -> None:
    console.say(heading)
    for job in jobs:
        end = f"ends by {job_text.clock(job['deadline'])}" if job["deadline"] else "no time limit"
        end = "a service" if job["service"] else end
        console.say(f"  {job['user']}'s {job['kind']} {job['id']} ({job['name']}): {end}")
    # A service never ends, and a booking that has not begun holds nothing.
    if ids := format_ids(job["id"] for job in jobs if job["started_at"] and not job["service"]):
        console.say(f"To wait, run `gpud wait {ids}`.")


def undrain(
    cards: _Cards = None,
    window: Annotated[
        bool, typer.Option("--window", help="Only withdraw the maintenance window.")
    ] = False,
) -> None:
    """Put cards back in service (admins).

    If you name no card, this applies to all of them, and withdraws the maintenance window too. It
    also clears a past Xid or ECC error.

    \b
    Examples:
      sudo gpud undrain 2
      sudo gpud undrain --window
    """
    client = console.connect()
    before = client.status().get("window")
    undrained = client.undrain(options.card_indices(cards) or None, window=window)
    box = client.status()
    if after := box.get("window"):
        console.say(window_text.describe(after))
    elif before or window:
        console.say("The maintenance window is withdrawn." if before else "There is no window.")
    chosen = [card for card in box["cards"] if card["index"] in undrained]
    for card in chosen:
        state = f"is still out of service: {card['reason']}" if card["reason"] else "is in service"
        console.say(f"Card {card['index']} {state}.")
    raise typer.Exit(int(any(card["reason"] for card in chosen)))
