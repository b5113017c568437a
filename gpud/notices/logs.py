"""Add a line to a job's log. The path is the user's choice, so it is opened as the user."""

import asyncio
import contextlib
import subprocess

from gpud.model.text import from_wire, printable
from gpud.notices.identity import as_user

_PATIENCE = 10.0
_APPEND = 'test -f "$1" && printf "\\ngpud: %s\\n" "$2" >> "$1"'


async def append_to_log(uid: int, path: str, text: str) -> None:
    """Gives up quietly, as the notice has other ways to arrive."""
    with contextlib.suppress(OSError, KeyError, subprocess.SubprocessError):
        await asyncio.to_thread(_append, uid, from_wire(path), printable(text).encode())


def _append(uid: int, path: bytes, text: bytes) -> None:
    subprocess.run(
        [b"/bin/sh", b"-c", _APPEND.encode(), b"gpud", path, text],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={},
        timeout=_PATIENCE,
        check=False,
        **as_user(uid),
    )
