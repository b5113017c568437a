"""These mistakes make a sweep with other jobs than its owner meant."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from gpud.model.sweep import Spread, placeholders

_WHOLE = r"(0|[1-9][0-9]{0,8})"
_RANGE = rf"\{{?{_WHOLE}(?:-|\.\.\.?|:){_WHOLE}(?::[1-9][0-9]*)?\}}?"
_NUMBER = r"-?[0-9.]+(e-?[0-9]+)?"
_MAX_SHOWN = 60


def warnings(sweep: Spread, command: list[str], typed: Mapping[str, str]) -> Iterator[str]:
    """Yield the warnings for a sweep. `typed` holds the variables set before the command."""
    used = {name for text in (*command, *typed.values()) for name in placeholders(text)}
    for name, values in sweep.grid.items():
        if warning := _split_value(name, values) or _range(name, values) or _list(name, values):
            yield warning
        if name not in used:
            yield f"The command has no {{{name}}}, so it is the same for every {name}."
    for name, value in typed.items():
        if name in sweep.grid and not placeholders(value):
            # This is what a shell makes of --grid seed={1,2}.
            yield (
                f"{name}=... sets a variable, and is not a value of --grid {name}. Write the "
                f"values in one word with no braces, like {name}=1,2."
            )
        elif sweep.grid and name in used - sweep.names and "," in value:
            yield f"{name}=... sets a variable. To fill in {{{name}}}, put --grid before it."
    if len(sweep.array) == 1 and (index := sweep.array[0]) > 1:
        yield f"--array {index} queues only one job. For {index} jobs, write 0-{index - 1}."


def _split_value(name: str, values: Sequence[str]) -> str | None:
    """Warn if a comma inside brackets or quotes has split what was meant as one value."""
    meant: list[list[str]] = []
    depth = quotes = 0
    for value in values:
        if depth <= 0 and quotes % 2 == 0:
            meant.append([])
        meant[-1].append(value)
        depth += sum(map(value.count, "([{")) - sum(map(value.count, ")]}"))
        quotes += value.count('"')
    if depth or quotes % 2 or len(meant) == len(values):
        return None
    fixed = ",".join(",".join(parts).replace(",", "\\,") for parts in meant)
    example = f": --grid {shlex.quote(f'{name}={fixed}')}" if len(fixed) <= _MAX_SHOWN else "."
    piece = next(parts[0] for parts in meant if len(parts) > 1)
    advice = f"To keep a comma in a value, put \\ before it{example}"
    if len(meant) == 1:
        advice = f"A list of values needs nothing around it. {advice}"
    return (
        f"--grid {name} is split at every comma, into {len(values)} values such as "
        f"{piece[:_MAX_SHOWN]!r}. {advice}"
    )


def _range(name: str, values: Sequence[str]) -> str | None:
    """Warn of a range that stands alone, or among single numbers that are outside it."""
    ranges = [found for value in values if (found := re.fullmatch(_RANGE, value))]
    # A list of nothing but ranges, like 0-99,100-199, is for the program to read.
    if len(ranges) != 1 or (first := int(ranges[0][1])) >= (last := int(ranges[0][2])):
        return None
    others = (value for value in values if value != ranges[0][0])
    if not all(re.fullmatch(_WHOLE, each) and not first <= int(each) <= last for each in others):
        return None
    return (
        f"--grid {name} takes {ranges[0][0]} as one value, which makes one job. For a job for "
        f"each number, use --array {first}-{last} with {{task}}, or list the numbers with commas."
    )


def _list(name: str, values: Sequence[str]) -> str | None:
    """Warn of numbers that have something other than commas between them."""
    parts = re.split(r"[\s;]+", values[0])
    if len(values) > 1 or len(parts) < 2 or not all(re.fullmatch(_NUMBER, p) for p in parts):
        return None
    return (
        f"--grid {name} has only one value. Put commas between its values, as in "
        f"{name}={parts[0]},{parts[1]}."
    )
