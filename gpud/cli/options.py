"""Several verbs share the options and arguments that are declared and parsed here."""

import re
import time
from collections.abc import Callable, Iterator
from typing import Annotated, TypeVar

from gpud.cli.flags import Flag
from gpud.client import Client
from gpud.model.errors import BadInput, GpudError
from gpud.model.formats.quantities import (
    Ranges,
    format_ids,
    parse_ids,
    to_ranges,
)

T = TypeVar("T")

# These are the titles of groups in the help. The everyday options have no group, and come first.
CARDS = "Choosing cards"
ORDER = "When it starts"
NONE = "none"
"""In `gpud edit` and `gpud rerun`, this value takes a flag away."""
LAST = "last"


def option(name: str, metavar: str | None, help: str, group: str | None = None) -> Flag:
    """Declare an option. `metavar` names its value in the help, and is None if it takes none."""
    return Flag(name, metavar=metavar, help=help, show_default=False, rich_help_panel=group)


def id_option(name: str, help: str, group: str | None = None) -> Flag:
    """Declare an option whose value is one id, or `last`."""

    def parse(word: str) -> int:
        import typer  # Only typer calls this.

        try:
            return one_id(word)
        except BadInput as error:
            raise typer.BadParameter(str(error)) from None

    return Flag(name, **option(name, "ID", help, group).settings, parser=parse)


def _complete_id(incomplete: str) -> Iterator[tuple[str, str]]:
    """Yield the user's unfinished jobs whose ids begin with what has been typed."""
    try:
        jobs = Client().queue(mine=True)
    except GpudError:
        return
    for job in jobs:
        if str(job["id"]).startswith(incomplete):
            # Shells evaluate parts of a description, so it holds nothing that a user wrote.
            yield str(job["id"]), f"{job['kind']}, {job['state']}"


Name = Annotated[str | None, option("--name", "NAME", "Give it a name, which everyone can see.")]
Reservation = Annotated[int | None, id_option("--in", "Use this reservation's cards.", CARDS)]
ShellLine = Annotated[str | None, option("-c", "LINE", "Run this quoted line with your shell.")]
Command = Annotated[list[str] | None, Flag(metavar="[NAME=value]... COMMAND [ARG]...", hidden=True)]
DryRun = Annotated[bool, Flag("--dry-run", help="Say when it would start, and queue nothing.")]
Notify = Annotated[
    bool,
    Flag("--notify", help="Get a message when it ends, or starts after a wait. See `gpud notify`."),
]
Priority = Annotated[
    int | None, option("--priority", "N", "Among your own jobs, the highest N starts first.", ORDER)
]
After = Annotated[
    list[str] | None, option("--after", "ID", "Start only after these jobs succeed.", ORDER)
]
AfterAny = Annotated[
    list[str] | None, option("--after-any", "ID", "Start after these jobs end, in any way.", ORDER)
]
Start = Annotated[
    str | None, option("--start", "WHEN", "Start no earlier than this, like 22:00.", ORDER)
]
BeforeJoin = Annotated[
    bool, Flag("--before-join", help="Use the records from before this box joined its lab.")
]
AsJson = Annotated[bool, Flag("--json", help="Print JSON.")]
Whole = Annotated[bool, option("--no-shared", None, "Use a whole card again.", CARDS)]
AllOwn = Annotated[bool, Flag("--all", help="Do this to all of your own jobs.")]
Id = Annotated[str, Flag(metavar="ID", hidden=True, autocompletion=_complete_id)]
Ids = Annotated[list[str] | None, Flag(metavar="ID...", hidden=True, autocompletion=_complete_id)]


def job_ids(words: list[str] | None, *, before_join: bool = False) -> list[int]:
    """Return the ids that the words name. `last` is the user's latest submit, with its sweep."""
    parts = [part.strip() for word in words or () for part in word.split(",")]
    for part in parts:
        if part[:1].isalpha() and part != LAST:
            raise BadInput(
                f"{part[:80]!r} is not an id: write a number, a range like 12-61, or `{LAST}`\n"
                "To find a job by its name, run `gpud queue --all --name NAME`"
            )
    if LAST in parts:
        if before_join:
            raise BadInput(f"`{LAST}` cannot be used with --before-join: give the id")
        job = Client().last()
        sweep = job["sweep"] or {"first": job["id"], "last": job["id"]}
        parts = [f"{sweep['first']}-{sweep['last']}" if part == LAST else part for part in parts]
    return parse_ids(parts)


def names_one_job(words: list[str], ids: list[int]) -> bool:
    """Return whether the words are one id. A range that has one job still counts as a range."""
    return len(ids) == len(words) == 1 and not {"-", ","}.intersection(words[0])


def awaited_jobs(flag: str, words: list[str] | None) -> Ranges:
    """Return the jobs that were named with --after or --after-any."""
    typed = ",".join(words) if words else None
    return to_ranges(parsed(flag, lambda text: job_ids([text]), typed) or ())


def parse_start(text: str) -> float:
    from gpud.model.formats.times import parse_when  # Most submits have no --start.

    return parse_when(text, time.time())


def one_id(word: str, advice: str = "To list those jobs, run `gpud queue {ids}`") -> int:
    """Return the one id that the word names. If it names several, the error gives the advice."""
    ids = job_ids([word])
    if len(ids) != 1:
        typed = format_ids(ids)
        raise BadInput(f"this command takes one id, not {typed}\n{advice.format(ids=typed)}")
    return ids[0]


def is_id(word: str) -> bool:
    """Return whether the word has the form of an id, a range or a list of them."""
    return word == LAST or bool(re.fullmatch(r"[0-9][0-9,-]*", word))


def ids_or_all(verb: str, ids: list[str] | None, everything: bool) -> list[int] | None:
    """Return the ids that were given, or None for --all, which means all of the user's own."""
    if everything == bool(ids):
        raise BadInput(f"give either ids, as in `gpud {verb} 12`, or --all")
    return None if everything else job_ids(ids)


def card_indices(words: list[str] | None) -> list[int]:
    try:
        return parse_ids(words or ())
    except BadInput:
        raise BadInput("name cards by their numbers in `gpud status`, like 2 or 0,1") from None


def parsed(flag: str, parse: Callable[[str], T], text: str | None) -> T | None:
    """Return the flag's parsed value, or None if it was not given. An error names the flag."""
    try:
        return None if text is None else parse(text)
    except BadInput as error:
        raise BadInput(f"{flag}: {error}") from None
