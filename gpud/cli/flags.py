"""Flags that can be declared and read without typer, whose import is a third of a submit.

`read` takes only the plainest command lines. Typer gets the rest, and so gives all help and errors.
"""

from collections.abc import Callable, Sequence
from typing import Any, get_args


class Flag:
    """The arguments of a `typer.Option`, or with no name of a `typer.Argument`."""

    def __init__(self, *names: str, **settings: Any) -> None:
        self.names, self.settings = names, settings


def read(verb: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    """The verb's arguments. Its flags end where its command begins, if it takes one."""
    flags: dict[str, tuple[str, Any, Flag]] = {}
    command = None
    for parameter, hint in verb.__annotations__.items():
        if parameter != "return":
            kind, flag = get_args(hint)
            flags |= dict.fromkeys(flag.names, (parameter, (get_args(kind) or [kind])[0], flag))
            command = command if flag.names else parameter
    found: dict[str, Any] = {}
    rest = list(words)
    while rest and rest[0] in flags:
        parameter, kind, flag = flags[rest.pop(0)]
        if kind is bool:
            found[parameter] = True
        elif not rest or (kind is int and not _is_in_range(rest[0], flag)):
            return None
        elif kind in (int, str):
            found[parameter] = kind(rest.pop(0))
        else:
            found.setdefault(parameter, []).append(rest.pop(0))
    if not rest:
        return found
    return None if command is None or rest[0].startswith("-") else found | {command: rest}


def _is_in_range(word: str, flag: Flag) -> bool:
    plain = word.isascii() and word.isdecimal() and len(word) < 10
    return plain and flag.settings.get("min", 0) <= int(word) <= flag.settings.get("max", 10**9)
