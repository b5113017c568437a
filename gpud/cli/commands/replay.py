"""This is `gpud replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpud.cli import options
from gpud.cli.output import console
from gpud.cli.output.table import Cell, print_paragraph, print_table
from gpud.model.errors import BadInput, Refused
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import HOUR, count, format_duration

if TYPE_CHECKING:
    from gpud.model.cards.card import Card
    from gpud.replay.playback import Run
    from gpud.replay.trace import Row

_MAX_CAUSES = 3
_HEADERS = ("USER", "JOBS", "CARD HOURS", "MEAN DELAY", "MEDIAN", "WORST")


def replay(
    trace: Annotated[Path, typer.Argument(metavar="TRACE.csv", hidden=True)],
    gpus: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=256, help="Use N cards (default 8)."),
    ] = None,
    simulate: Annotated[
        str | None,
        options.option("--simulate", metavar="CARDS", help="Use these cards, like 2xA100."),
    ] = None,
    config: Annotated[
        Path | None, options.option("--config", metavar="FILE", help="Use this config file.")
    ] = None,
    schedule: Annotated[
        Path | None,
        options.option("--schedule", metavar="OUT.csv", help="Write when and where each job ran."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Simulate the queue for a list of past jobs.

    This prints how long each user would have waited. It needs no daemon, and uses the default
    settings unless you give --config. The list, or trace, is a CSV file such as `gpud report
    --trace` prints. It has the columns job, user, submit_s, duration_s and gpus, and may have name,
    time_limit_s, mig, shared_mib and pausable. Without --simulate, slices and shares count as
    whole cards.

    \b
    Examples:
      gpud replay jobs.csv --gpus 8
      gpud replay jobs.csv --gpus 10 --config trial.toml --schedule out.csv
      gpud replay jobs.csv --simulate 2xA100 --config on-demand.toml
    """
    from gpud.gpus.simulated import catalog
    from gpud.replay import results
    from gpud.replay.playback import plain_cards
    from gpud.replay.trace import read_trace

    if schedule is not None:
        _check_target(schedule, [trace, config])
    if gpus is not None and simulate is not None:
        raise BadInput("give either --gpus or --simulate")
    cards = plain_cards(gpus or 8) if simulate is None else catalog.parse(simulate)
    rows = read_trace(trace, len(cards))
    if simulate is None and (parts := sum(bool(row.mig or row.share) for row in rows)):
        console.say(
            f"A slice or a share counts as a whole card here, for {count(parts, 'job')}: "
            "to keep them, name the cards with --simulate."
        )
    if not (runs := _play(rows, cards, config)):
        raise Refused(f"those cards, caps and limits refuse every job of {trace}")
    if schedule is not None:
        with schedule.open("w", encoding="utf-8", newline="") as file:
            results.write_schedule(runs, file)
    summary = results.summary(runs, len(cards), refused=len(rows) - len(runs))
    if as_json:
        console.print_json(summary)
    else:
        _print(summary)


def _check_target(schedule: Path, inputs: list[Path | None]) -> None:
    if schedule.exists() and any(f and f.exists() and schedule.samefile(f) for f in inputs):
        raise Refused(f"--schedule would overwrite {schedule}, which is being read: name another")
    if schedule.is_dir() or not schedule.parent.is_dir():
        raise Refused(f"--schedule {schedule}: name a file in a folder that exists")


def _play(rows: "list[Row]", cards: "list[Card]", config: Path | None) -> "list[Run]":
    from rich.console import Console
    from rich.progress import track

    from gpud.config import Config, load
    from gpud.config.fit import misfits
    from gpud.config.policy import look_up_groups, policy_of
    from gpud.replay.playback import play

    settings = Config() if config is None else load(config)
    users = {row.user for row in rows}
    groups = look_up_groups(settings, users)
    policy = policy_of(settings, groups)
    for name in sorted(settings.users.keys() - users):
        console.say(f"[users.{name}] does nothing, as the trace has no such user.")
    for name in sorted(set(settings.groups).difference(*groups.values())):
        console.say(
            f"[groups.{name}] does nothing, as on this box it has none of the trace's users."
        )
    for misfit in misfits(cards, policy) if cards[0].simulated else ():
        console.say(f"In the config: {misfit.detail}.")
    causes: dict[str, Row] = {}
    terminal = Console(stderr=True)
    runs = play(rows, cards, policy, lambda row, cause: causes.setdefault(cause, row))
    hidden = not terminal.is_terminal
    played = list(
        track(runs, "Replaying", len(rows), console=terminal, transient=True, disable=hidden)
    )
    for cause, row in list(causes.items())[:_MAX_CAUSES]:
        console.say(f"Job {row.job} and similar jobs are refused: {'. '.join(cause.splitlines())}.")
    return played


def _print(summary: Json) -> None:
    rows = [_row(user["user"], user) for user in summary["users"]]
    rows.append(_row(("all", "bold"), summary))
    print_table(_HEADERS, rows, right=_HEADERS[1:], shrink=["USER"])
    note = (
        f"{count(summary['gpus'], 'card')}, {summary['utilization']:.0%} busy. Light users, who "
        "used no more than an equal share, had a mean delay of "
        f"{format_duration(summary['light_users_delay'])}."
    )
    if summary["pauses"]:
        pausable = count(summary["pausable"], "pausable job")
        note += (
            f" To lend their cards, {summary['paused_jobs']:,} of {pausable} "
            f"had {count(summary['pauses'], 'pause')}, of "
            f"{format_duration(summary['paused_seconds'] / summary['pauses'])} on average."
        )
    if summary["cut_short"]:
        note += f" A time limit cut {count(summary['cut_short'], 'job')} short."
    if summary["refused"]:
        note += f" This leaves out {count(summary['refused'], 'job')} that gpud would refuse."
    print()
    print_paragraph(note)


def _row(who: Cell, figures: Json) -> list[Cell]:
    delays = (format_duration(figures[f"{name}_delay"]) for name in ("mean", "median", "worst"))
    return [who, f"{figures['jobs']:,}", f"{figures['card_seconds'] / HOUR:,.1f}", *delays]
