"""With --snapshot, a submit copies the source and wraps the command in `gpud in-snapshot`.

Every `gpud show` imports this module, so all that only a snapshot needs is imported late.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpud.cli.output import console
from gpud.model.errors import BadInput, GpudError, Refused, Unreachable

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

_VERB = "in-snapshot"


@contextlib.contextmanager
def take(command: list[str], *, keep: bool) -> Iterator[list[str]]:
    """Copy the source, and yield the wrapped command to submit.

    The copy is removed if the submit is refused, or if `keep` is false.
    """
    import shutil
    from pathlib import Path

    from gpud.cli.launch import invocation
    from gpud.code_snapshots import copies

    copy = copies.take(Path.cwd())
    try:
        yield [*invocation.own_command(), _VERB, str(copy), *command]
    except (BadInput, Refused):
        # After any other error, the job may have been queued.
        shutil.rmtree(copy)
        raise
    if not keep:
        shutil.rmtree(copy)
    with contextlib.suppress(GpudError, OSError):
        for old in copies.remove_unused(copy.parent, _snapshots_in_use):
            console.say(f"Jobs wrote files into the old snapshot {old}. Move them, then delete it.")


def unwrap(command: list[str]) -> list[str]:
    return command[command.index(_VERB) + 2 :] if _VERB in command[1:4] else command


def stray_output(job: JobJson) -> str | None:
    """Return a warning if the job wrote files into its snapshot, beside the copied code."""
    command = job["command"] or []
    if not job["snapshot"] or _VERB not in command:
        return None
    from pathlib import Path

    from gpud.code_snapshots import copies

    with contextlib.suppress(OSError, ValueError):
        copy = Path(command[command.index(_VERB) + 1])
        if first := next(copies.outputs(copy), None):
            return f"Files were written into the snapshot and not the project, such as {first}"
    return None


def _snapshots_in_use() -> set[str]:
    """Return the first words of the user's unfinished commands, which include their snapshots."""
    client = console.connect()
    jobs = client.queue(mine=True)
    if client.cut_off:
        raise Unreachable("the jobs on the lab's other boxes are not known")
    return {word for job in jobs for word in (job["command"] or [])[:5]}
