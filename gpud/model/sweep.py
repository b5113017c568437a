"""A sweep is many jobs from one submit: an array, a grid, both, or a list of commands."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from gpud.model.errors import BadInput
from gpud.model.formats import arguments
from gpud.model.formats.quantities import MAX_IDS, parse_array

_NAME = r"[A-Za-z_][A-Za-z0-9_.-]{0,63}"
# ${name} belongs to the shell.
PLACEHOLDER = rf"(?<!\$)\{{({_NAME})\}}"
FAIL_FAST = "--fail-fast"
"""The `held_by` of a job that is held for its sweep's failures. It is stored and compared."""
_MAX_NAMES, _MAX_VALUE = 16, 1000


@dataclass(frozen=True, slots=True)
class Sweep:
    """A Sweep is the range of ids that one submit made, and the limits that those jobs share."""

    first: int
    last: int
    at_once: int | None = None
    fail_fast: int | None = None
    """Its waiting jobs are held each time that this many more have failed."""


@dataclass(frozen=True, slots=True)
class Task:
    """A Task is the index and the grid values that set one job of a sweep apart."""

    index: int
    values: tuple[tuple[str, str], ...] = ()

    def fill(self, template: str) -> str:
        """Return the template with each known `{name}` replaced by this task's value."""
        if "{" not in template:
            return template
        values = dict(self.values)
        return re.sub(PLACEHOLDER, lambda found: values.get(found[1], found[0]), template)


@dataclass(frozen=True, slots=True)
class Spread:
    """A Spread is a sweep as it is asked for, before its jobs have ids."""

    array: tuple[int, ...] = ()
    grid: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    at_once: int | None = None
    fail_fast: int | None = None
    lines: tuple[str, ...] = ()
    """The commands of --from. Each becomes one job's last argument."""

    def __post_init__(self) -> None:
        number = arguments.optional(arguments.whole_number)
        arguments.convert(self, array=_array, grid=_grid, at_once=number, fail_fast=number)
        if not (self.array or self.grid or self.lines):
            raise BadInput(
                "--at-once and --fail-fast are for a sweep: add --array, --grid or --from"
            )
        if self.lines and (self.array or self.grid):
            raise BadInput("--from lists the whole sweep: remove --array and --grid")
        for flag, value in (("--at-once", self.at_once), ("--fail-fast", self.fail_fast)):
            if value is not None and not 1 <= value <= MAX_IDS:
                raise BadInput(f"{flag} must be from 1 to {MAX_IDS:,}")
        if not all(0 <= index < 2**31 for index in self.array):
            raise BadInput("--array takes indices from 0 to 2147483647")
        self._check_grid()
        if self.size > MAX_IDS:
            raise BadInput(f"that is {self.size:,} jobs, and a sweep has at most {MAX_IDS:,}")

    def _check_grid(self) -> None:
        if len(self.grid) > _MAX_NAMES:
            raise BadInput(f"a grid has at most {_MAX_NAMES} names")
        if self.array and "task" in self.grid:
            raise BadInput("{task} is the index of --array: give the grid another name")
        for name, values in self.grid.items():
            if not re.fullmatch(_NAME, name):
                raise BadInput(f"{name[:80]!r} cannot be a grid's name: write it like lr=0.1,0.01")
            if not values or not all(0 < len(value) <= _MAX_VALUE for value in values):
                raise BadInput(
                    f"each value of --grid {name} must have 1 to {_MAX_VALUE} characters: "
                    "look for an extra comma"
                )

    @property
    def size(self) -> int:
        return len(self.array or self.lines or [0]) * math.prod(map(len, self.grid.values()))

    @property
    def names(self) -> set[str]:
        """Return the names that are filled in wherever a command has them in braces."""
        return {*self.grid, "task"} if self.array else set(self.grid)

    def longest_fill(self, template: str) -> int:
        """Return an upper bound on the template's length once grid values are filled in."""
        longest = {name: max(map(len, values)) for name, values in self.grid.items()}
        return len(template) + sum(longest.get(name, 0) for name in placeholders(template))

    def tasks(self) -> Iterator[Task]:
        """Yield the tasks in the order of nested loops, with the array innermost."""
        if self.lines:
            yield from map(Task, range(len(self.lines)))
            return
        axes = [[(name, value) for value in values] for name, values in self.grid.items()]
        for number, point in enumerate(itertools.product(*axes)):
            if self.array:
                yield from (Task(index, (*point, ("task", str(index)))) for index in self.array)
            else:
                yield Task(number, point)


def is_template(variable: str) -> bool:
    """Return whether a variable typed before the command is filled in. gpud's own are not."""
    return not variable.startswith("GPUD_")


def placeholders(template: str) -> list[str]:
    return re.findall(PLACEHOLDER, template)


def variants(template: str, sweep: Spread | None) -> list[str]:
    """Return each text that the template becomes in the jobs of the sweep."""
    if sweep is None or not placeholders(template):
        return [template]
    return list(dict.fromkeys(task.fill(template) for task in sweep.tasks()))


def parse_grid(words: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the grid in words like `lr=0.1,0.01`. A comma inside a value is written `\\,`."""
    grid: dict[str, tuple[str, ...]] = {}
    for word in words:
        name, equals, values = word.partition("=")
        if not equals:
            raise BadInput(f"--grid {word!r} has no values: write it like lr=0.1,0.01")
        if (name := name.strip()) in grid:
            raise BadInput(f"--grid {name} is given twice: put its values together")
        grid[name] = tuple(v.strip().replace("\\,", ",") for v in re.split(r"(?<!\\),", values))
    return grid


def _array(name: str, value: object) -> tuple[int, ...]:
    return parse_array(value) if isinstance(value, str) else arguments.numbers(name, value)


def _grid(name: str, value: object) -> dict[str, tuple[str, ...]]:
    """Return a Python program's grid with each value as text."""
    if not isinstance(value, Mapping):
        raise arguments.wrong_type(name, 'a dict like {"lr": [0.1, 0.01]}', value)
    for key, values in value.items():
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise arguments.wrong_type(f"{name}[{key!r}]", "a list of values", values)
    return {str(key): tuple(map(str, values)) for key, values in value.items()}
