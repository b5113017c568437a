"""Programs read what Slurm's commands print to stderr, so no line of it is broken or coloured."""

import sys
from collections.abc import Iterable
from typing import NoReturn

from gpud.model.errors import BadInput
from gpud.model.formats.text import printable


def say(message: str) -> None:
    sys.stderr.write("".join(f"{printable(line)}\n" for line in message.split("\n")))
    sys.stderr.flush()


def name_ignored(command: str, options: Iterable[str]) -> None:
    if names := ", ".join(dict.fromkeys(options)):
        say(f"{command}: gpud ignores {names}.")


def unsupported(what: str, instead: str = "") -> BadInput:
    return BadInput(f"gpud does not support {what}" + (f": {instead}" if instead else ""))


def show_usage(usage: str) -> NoReturn:
    print(f"Usage: {usage}\n\nThis is gpud's version of the command: see docs/slurm.md.")
    raise SystemExit(0)
