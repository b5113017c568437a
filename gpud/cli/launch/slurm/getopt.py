"""Slurm's commands read their options with the C library's getopt_long, and so does this.

Python's getopt has no optional values before 3.14, and does not give a letter its long name.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gpud.model.errors import BadInput

Option = tuple[str, str | None]
"""This is an option's long name, and its value if it has one."""
_NEEDED = "="


class Table(NamedTuple):
    """A Table has the options of one command."""

    values: dict[str, str]
    """For each long name, this says whether it takes a value."""
    letters: dict[str, str]


def table(spec: str) -> Table:
    """Return the table for a text like `job-name,J= hold,H nice=?`.

    `=` means that the option needs a value, and `=?` that it may have one in the same word.
    """
    found = Table({}, {})
    for entry in spec.split():
        names, equals, mark = entry.partition("=")
        name, _, letter = names.partition(",")
        found.values[name] = equals + mark
        if letter:
            found.letters[letter] = name
    return found


def read(
    words: Sequence[str], known: Table, *, permute: bool = False
) -> tuple[list[Option], list[str]]:
    """Return the options and the other words. Unless `permute`, the first of those ends options."""
    options: list[Option] = []
    plain, stack = [], list(reversed(words))
    while stack:
        if stack[-1] == "--":
            stack.pop()
            break
        if is_option(stack[-1]):
            options += take(stack, known)
        elif permute:
            plain.append(stack.pop())
        else:
            break
    return options, [*plain, *reversed(stack)]


def is_option(word: str) -> bool:
    return word.startswith("-") and word not in ("-", "--")


def take(stack: list[str], known: Table) -> list[Option]:
    """Remove the last word of the stack and any value, and return the options in that word."""
    word = stack.pop()
    if word.startswith("--"):
        typed, equals, value = word[2:].partition("=")
        name = _long_name(typed, known)
        if equals and not known.values[name]:
            raise BadInput(f"--{name} takes no value")
        return [(name, value if equals else _next_value(name, stack, known))]
    options: list[Option] = []
    for position, letter in enumerate(word[1:], start=2):
        if letter not in known.letters:
            raise BadInput(f"there is no option -{letter}")
        name = known.letters[letter]
        if known.values[name]:
            return [*options, (name, word[position:] or _next_value(name, stack, known))]
        options.append((name, None))
    return options


def _long_name(typed: str, known: Table) -> str:
    if typed in known.values:
        return typed
    matches = sorted(name for name in known.values if typed and name.startswith(typed))
    if not matches:
        raise BadInput(f"there is no option --{typed[:80]}")
    if len(matches) > 1:
        raise BadInput(f"--{typed} could be any of --{', --'.join(matches)}")
    return matches[0]


def _next_value(name: str, stack: list[str], known: Table) -> str | None:
    if known.values[name] != _NEEDED:
        return None
    if not stack:
        raise BadInput(f"--{name} needs a value")
    return stack.pop()
