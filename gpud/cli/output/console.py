"""Results are printed to stdout, and messages for people to stderr.

A message can quote what other users wrote, so its control characters are escaped here.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sys
from typing import TYPE_CHECKING, TextIO

from gpud.client import Client
from gpud.model.errors import GpudError
from gpud.model.formats.text import printable
from gpud.presentation import job_text

# Importing these types would slow down every submit.
if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

_STYLES = {"bold": 1, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


@functools.cache
def connect() -> Client:
    """Return the command's one client, which remembers the headers of the daemon's last answer."""
    return Client()


def reconnect() -> Client:
    """Return a new client, which fails at once if the daemon is not running."""
    connect.cache_clear()
    return connect()


def note_cut_off() -> None:
    if connect.cache_info().currsize and connect().cut_off:
        say("(This box is cut off from its lab, so what it says of the others is old or missing.)")


def deliver_notices() -> None:
    """Print the user's unread notices, if the daemon said that there are any."""
    if connect.cache_info().currsize and connect().has_notices:
        with contextlib.suppress(GpudError, OSError):
            notices = connect().notices()
            for notice in notices:
                label = paint(f"gpud, {job_text.clock(notice['at'])}:", "yellow", sys.stderr)
                print(label, file=sys.stderr)
                say(notice["text"])
            if notices:
                connect().mark_read(notices[-1])


def say(message: str) -> None:
    """Print a message to stderr."""
    print(_wrapped(message), file=sys.stderr, flush=True)


def _wrapped(message: str) -> str:
    """Escape a message and, on a terminal, break it between words if it is long."""
    text = printable(message)
    if len(text) > 60 and sys.stderr.isatty():
        import textwrap

        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        # A command stays on one line, so that it can be copied. `printable` has left no NUL.
        text = re.sub("`gpud [^`]*`", lambda command: command[0].replace(" ", "\0"), text)
        text = textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
        text = text.replace("\0", " ")
    return text


def error(message: str) -> None:
    first, *rest = message.split("\n")
    first = _wrapped(f"gpud: {first}").removeprefix("gpud:")
    print(paint("gpud:", "red", sys.stderr) + first, file=sys.stderr)
    for line in rest:
        say(line)


def paint(text: str, colour: str | None, stream: TextIO | None = None) -> str:
    """Return the text in that colour, if the stream (by default stdout) can show colours."""
    if colour is None or not (stream or sys.stdout).isatty():
        return text
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return f"\x1b[{_STYLES[colour]}m{text}\x1b[0m"


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_id(job: JobJson) -> None:
    try:
        print(job_text.ids(job), flush=True)
    except OSError as failure:
        raise OSError(
            f"{job_text.ids(job)} was queued, but its id could not be printed: {failure}"
        ) from None


def note_simulation(client: Client) -> None:
    if client.simulated:
        say("(The cards are simulated.)")
