"""This is `gpud report`."""

import sys
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

import typer

from gpud.cli import options
from gpud.cli.output import console
from gpud.cli.output.table import Cell, print_paragraph, print_table
from gpud.model.errors import BadInput
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import HOUR, count, format_duration, format_size
from gpud.model.formats.spreadsheet import write_csv
from gpud.model.formats.times import parse_past
from gpud.presentation import box_text

_TRACE_COLUMNS = "job user submit_s duration_s gpus name time_limit_s mig shared_mib pausable"
_BAR_WIDTH = 10


def report(
    since: Annotated[
        str | None,
        options.option("--since", metavar="WHEN", help="Begin at this time."),
    ] = None,
    until: Annotated[
        str | None,
        options.option("--until", metavar="WHEN", help="End at this time, and not now."),
    ] = None,
    by: Annotated[
        str, typer.Option(metavar="WHAT", help="Add up by user, group, model or host.")
    ] = "user",
    before_join: options.BeforeJoin = False,
    as_json: options.AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")] = False,
    trace: Annotated[
        bool, typer.Option("--trace", help="Print the jobs, for `gpud replay`.")
    ] = False,
) -> None:
    """Show who used the cards, and what that cost.

    By default, this covers the last 30 days. Write a time like 7d or 2027-01-15, where a date means
    the start of that day. HELD is the card-hours that jobs had, and IDLE is the part of those in
    which the cards did no work. The bar shows HELD, and is pale for IDLE. WAIT is the mean time in
    the queue. The costs, POWER and RENTED, appear if the config has a [prices] section.

    \b
    Examples:
      gpud report --since 30d --by model
      gpud report --since 2027-01-01 --until 2027-02-01 --csv > january.csv
      gpud report --trace > month.csv
      gpud replay month.csv --simulate 12xA100 --config lab.toml
    """
    if as_json + as_csv + trace > 1:
        raise BadInput("give only one of --json, --csv and --trace")
    if by not in ("user", "group", "model", "host"):
        raise BadInput("--by takes user, group, model or host")
    period = (
        options.parsed("--since", _parse_past_time, since),
        options.parsed("--until", _parse_past_time, until),
    )
    client = console.connect()
    if trace:
        jobs = client.trace(*period, before_join=before_join)
        columns = _TRACE_COLUMNS.split()
        write_csv(sys.stdout, columns, ([row[name] for name in columns] for row in jobs))
    else:
        show = console.print_json if as_json else _print_csv if as_csv else _print
        show(client.report(*period, by=by, before_join=before_join))
    console.note_simulation(client)


def _print_csv(found: Json) -> None:
    rows = ([row["name"], *(row[name] for name in found["total"])] for row in found["rows"])
    write_csv(sys.stdout, [found["by"], *found["total"]], rows)


def _parse_past_time(text: str) -> float:
    return parse_past(text, time.time())


def _print(found: Json) -> None:
    days = (
        f"{datetime.fromisoformat(found[end]).astimezone():%Y-%m-%d %H:%M}"
        for end in ("since", "until")
    )
    place = found["host"] if len(found["hosts"]) < 2 else f"The lab's {len(found['hosts'])} boxes"
    print(console.paint(f"{place}, from {' to '.join(days)}", "bold"), end="\n\n")
    if found["rows"]:
        _print_rows(found)
    else:
        print("Nobody used the cards.")
    print()
    for note in _notes(found):
        print_paragraph(note, indent=2)
    if steps := [step for step in found["peak_memory"] if step["jobs"]]:
        print()
        most = max(step["held_hours"] for step in steps)
        rows: list[list[Cell]] = [
            [
                f"up to {format_size(step['up_to'])}" if step["up_to"] else "more",
                f"{step['jobs']:,}",
                _figure(step["held_hours"]),
                (_bar(step["held_hours"], 0, most), "cyan"),
            ]
            for step in steps
        ]
        print_table(("PEAK MEMORY", "JOBS", "HELD", ""), rows, right=("JOBS", "HELD"))
        if sum(step["jobs"] for step in steps) < found["total"]["jobs"]:
            print("This leaves out jobs inside reservations, and jobs never seen on a card.")


def _print_rows(found: Json) -> None:
    most = max(row["held_hours"] for row in found["rows"])
    costs = {"POWER": "energy_cost", "RENTED": "rent_cost"}
    costs = {
        name: key for name, key in costs.items() if any(r[key] is not None for r in found["rows"])
    }

    def cells(name: Cell, row: Json, bar: str) -> list[Cell]:
        wait = "-" if row["mean_wait"] is None else format_duration(round(row["mean_wait"]))
        hours = _figure(row["held_hours"]), (bar, "cyan"), _figure(row["idle_hours"])
        jobs = f"{row['jobs']:,}", f"{row['failures']:,}", wait
        return [name, *hours, *jobs, *(_figure(row[key]) for key in ("kwh", *costs.values()))]

    rows = [
        cells(
            box_text.model(row["name"]) if found["by"] == "model" else row["name"],
            row,
            _bar(row["used_hours"], row["idle_hours"], most),
        )
        for row in found["rows"]
    ]
    headers = (found["by"].upper(), "HELD", "", "IDLE", "JOBS", "FAILED", "WAIT", "KWH", *costs)
    rows.append(cells(("all", "bold"), found["total"], ""))
    print_table(headers, rows, right=set(headers[1:]) - {""}, shrink=(headers[0], ""))


def _notes(found: Json) -> Iterator[str]:
    total, free, currency = found["total"], found["free"], found["currency"]
    if found["rows"]:
        yield "HELD and IDLE are in card-hours. `gpud report --help` explains the columns."
    if hours := total["held_hours"] + free["hours"]:
        yield (
            f"The cards were held for {total['held_hours'] / hours:.0%} of their time, and busy "
            f"for {total['used_hours'] / hours:.0%}. Free cards used {_figure(free['kwh'])} kWh."
        )
    if total["outside_hours"]:
        yield f"{_figure(total['outside_hours'])} of the hours held were used outside gpud."
    full = format_duration(round(found["full_hours"] * HOUR))
    if len(found["hosts"]) > 1 and (by_host := found["full_hours_by_host"]):
        full = ", ".join(f"{format_duration(round(n * HOUR))} on {h}" for h, n in by_host.items())
    yield f"Time in which a job waited and no card was wholly free: {full}."
    if round(total["p95_wait"] or 0) and total["jobs"] > 1:
        wait = format_duration(round(total["p95_wait"]))
        yield f"Of {count(total['jobs'], 'job')}, 95% started within {wait}."
    if total["energy_cost"] is not None:
        cost = _figure(total["energy_cost"] + free["energy_cost"])
        yield f"Power for the cards alone, free ones included, cost {cost} {currency}."
    if total["rent_cost"] is not None:
        yield f"The hours held would have cost {_figure(total['rent_cost'])} {currency} to rent."
    elif models := found["unpriced_models"]:
        names = ", ".join(map(box_text.model, models))
        yield f"To compare with renting, give [prices] rent_per_hour for: {names}."
    if found["more_before_join"]:
        yield "For this box's time before it joined the lab, add --before-join."


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    decimals = 0 if value >= 100 or not value else 1 if value >= 10 else 2
    return f"{value:,.{decimals}f}"


def _bar(used: float, idle: float, most: float) -> str:
    full, pale = "█░" if sys.stdout.encoding.lower().startswith("utf") else "#."
    solid, length = (round(_BAR_WIDTH * part / most) if most else 0 for part in (used, used + idle))
    return full * solid + pale * (length - solid)
