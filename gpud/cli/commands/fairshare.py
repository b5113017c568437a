"""This is `gpud fairshare`."""

from datetime import datetime

from gpud.cli import options
from gpud.cli.output import console
from gpud.cli.output.table import Cell, print_table
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import count, format_duration
from gpud.model.formats.text import printable

_HEADERS = ("TURN", "USER", "WEIGHT", "SHARE", "USED", "CARD TIME", "HOLDS", "WAITING")


def fairshare(as_json: options.AsJson = False) -> None:
    """Show whose turn is next, and why.

    The user who has used the cards least, for their weight, goes first. SHARE is the part of the
    card time that a user's weight entitles them to, and USED is the part that they used recently.
    CARD TIME is their recent use: older use counts for less and less. HOLDS is the number of cards
    that they have now, and each counts as one more hour of use. In CARD TIME and HOLDS, some card
    models may count for more than others, if the admin has set that, and a pausable job's card
    counts for less. Below the table are the users who are barred, and those whose settings last
    only until a date.

    \b
    Example:
      gpud fairshare
    """
    client = console.connect()
    standings = client.fairshare()
    if as_json:
        console.print_json(standings)
    elif standings:
        rows = [_row(standing) for standing in standings]
        print_table(_HEADERS, rows, right=set(_HEADERS) - {"USER"}, shrink=["USER"])
        for line in filter(None, map(_terms, standings)):
            print(printable(line))
        console.say("`gpud fairshare --help` explains the columns.")
    else:
        console.say("Nobody has used a card yet.")
    console.note_simulation(client)


def _terms(standing: Json) -> str | None:
    user, cap, until = standing["user"], standing.get("max_gpus"), standing.get("until")
    if until is None:
        return f"{user} is barred." if cap == 0 else None
    end = datetime.fromisoformat(until).astimezone()
    when = f"the end of {end:%F}" if f"{end:%T}" == "23:59:59" else f"{end:%F %H:%M}"
    if cap == 0:
        return f"{user} is barred until {when}."
    most = "" if cap is None else f" and at most {count(cap, 'card')}"
    return f"{user} has weight {standing['weight']:g}{most} until {when}."


def _row(standing: Json) -> list[Cell]:
    return [
        str(standing["rank"]),
        standing["user"],
        f"{standing['weight']:g}",
        f"{standing['fair_share']:.0%}",
        f"{standing['used_share']:.0%}",
        format_duration(standing["usage_seconds"]),
        f"{round(standing['cards_held'], 2):g}",
        f"{standing['waiting']:,}",
    ]
