"""Flags are declared and read here without typer, whose import takes a third of a submit's time.

`read` accepts only the plainest command lines. Typer gets the rest, and so gives all help and all
errors. A verb's parameter is either one flag, or a dataclass that has a flag in each field.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from inspect import Parameter, signature
from typing import Any, get_args


class Flag:
    """A flag holds the arguments of a `typer.Option`, or with no name of a `typer.Argument`."""

    def __init__(self, *names: str, **settings: Any) -> None:
        self.names, self.settings = names, settings


def parameters(verb: Any) -> Iterator[Parameter]:
    """Yield the verb's parameters, with the fields of each dataclass in its place."""
    for parameter in signature(verb).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from parameters(parameter.annotation)
        else:
            yield parameter.replace(kind=Parameter.KEYWORD_ONLY)


def call(verb: Any, values: Mapping[str, Any]) -> Any:
    """Call the verb with values for its `parameters`, gathering them into its dataclasses."""
    arguments = {}
    for name, parameter in signature(verb).parameters.items():
        if is_dataclass(parameter.annotation):
            arguments[name] = call(parameter.annotation, values)
        elif name in values:
            arguments[name] = values[name]
    return verb(**arguments)


def read(verb: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    """Return the values that the words give to the verb's parameters, or None if typer is needed.

    If the verb takes a command, its flags end where that command begins.
    """
    flags: dict[str, tuple[str, Any, Flag]] = {}
    command = None
    for parameter in parameters(verb):
        kind, flag = get_args(parameter.annotation)
        flags |= dict.fromkeys(flag.names, (parameter.name, (get_args(kind) or [kind])[0], flag))
        command = command if flag.names else parameter.name
    values: dict[str, Any] = {}
    rest = list(words)
    while rest and rest[0] in flags:
        name, kind, flag = flags[rest.pop(0)]
        if kind is bool:
            values[name] = True
        elif not rest or (kind is int and not _is_in_range(rest[0], flag)):
            return None
        elif kind in (int, str):
            values[name] = kind(rest.pop(0))
        else:
            values.setdefault(name, []).append(rest.pop(0))
    if not rest:
        return values
    # A command may have options of its own, but an option after ids is the verb's.
    operands = rest[:1] if command == "command" else rest
    if command is None or any(word.startswith("-") for word in operands):
        return None
    return values | {command: rest}


def _is_in_range(word: str, flag: Flag) -> bool:
    plain = word.isascii() and word.isdecimal() and len(word) < 10
    return plain and flag.settings.get("min", 0) <= int(word) <= flag.settings.get("max", 10**9)
