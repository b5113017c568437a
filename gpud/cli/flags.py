"""Flags are declared and read here without typer, whose import takes longer than a command.

`read` accepts only the plainest command lines. Typer gets the rest, and so gives all help and all
errors. A verb's parameter is either one flag, or a dataclass that has a flag in each field.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, get_args


class Flag:
    """A flag holds the arguments of a `typer.Option`, or with no name of a `typer.Argument`."""

    def __init__(self, *names: str, **settings: Any) -> None:
        self.names, self.settings = names, settings


def is_group(hint: object) -> bool:
    """Return whether a parameter's annotation is a dataclass of flags, and not one flag."""
    return hasattr(hint, "__dataclass_fields__")


def _hints(verb: Any) -> dict[str, Any]:
    """Return the annotation of each parameter. `inspect` could too, but it is slow to import."""
    if is_group(verb):
        return {name: field.type for name, field in verb.__dataclass_fields__.items()}
    return {name: hint for name, hint in verb.__annotations__.items() if name != "return"}


def _flags(verb: Any) -> Iterator[tuple[str, Any, Flag]]:
    """Yield the parameter's name, the type of one value and the declaration, for each flag."""
    for name, hint in _hints(verb).items():
        if is_group(hint):
            yield from _flags(hint)
        else:
            kind, flag = get_args(hint)
            yield name, (get_args(kind) or [kind])[0], flag


def call(verb: Any, values: Mapping[str, Any]) -> Any:
    """Call the verb with values for its flags, gathering them into its dataclasses."""
    arguments = {}
    for name, hint in _hints(verb).items():
        if is_group(hint):
            arguments[name] = call(hint, values)
        elif name in values:
            arguments[name] = values[name]
    return verb(**arguments)


def read(verb: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    """Return the values that the words give to the verb's parameters, or None if typer is needed.

    If the verb takes a command, its flags end where that command begins.
    """
    flags: dict[str, tuple[str, Any, Flag]] = {}
    operands = None
    for name, kind, flag in _flags(verb):
        flags |= dict.fromkeys(flag.names, (name, kind, flag))
        operands = operands if flag.names else name
    values: dict[str, Any] = {}
    rest = list(words)
    while rest:
        if (word := rest.pop(0)) not in flags:
            if operands is None or word.startswith("-"):
                return None
            if operands == "command":
                return values | {operands: [word, *rest]}
            values.setdefault(operands, []).append(word)
            continue
        name, kind, flag = flags[word]
        if kind is bool:
            values[name] = True
        elif not rest or (kind is int and not _is_in_range(rest[0], flag)):
            return None
        elif kind == list[str]:
            values.setdefault(name, []).append(rest.pop(0))
        else:
            values[name] = kind(rest.pop(0))
    return values


def _is_in_range(word: str, flag: Flag) -> bool:
    plain = word.isascii() and word.isdecimal() and len(word) < 10
    return plain and flag.settings.get("min", 0) <= int(word) <= flag.settings.get("max", 10**9)
