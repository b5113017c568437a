"""Both ends of --snapshot: the submit, and the hidden verb that is then the job's command."""

import contextlib
import os
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

import typer

from gpud.cli import console, invocation, options
from gpud.model.errors import BadInput, GpudError, Unreachable

VERB = "in-snapshot"


@contextlib.contextmanager
def taken(command: list[str], *, keep: bool) -> Iterator[list[str]]:
    """Gives the command to submit. The copy is removed if that fails, or is not to be kept."""
    from gpud.snapshots import copies

    copy = copies.take(Path.cwd())
    project = f"{copy.parent.parent}/"
    if any(project in word[1:] and " " in word for word in command):
        console.say(f"Paths that begin {project} reach the live files: make them relative.")
    try:
        yield [*invocation.own_command(), VERB, str(copy), *command]
    except Unreachable:
        raise  # It may have been queued.
    except GpudError:
        shutil.rmtree(copy)
        raise
    if not keep:
        shutil.rmtree(copy)
    with contextlib.suppress(GpudError, OSError):
        copies.tidy(copy.parent, _named_by_live_jobs)


def unwrapped(command: list[str]) -> list[str]:
    return command[command.index(VERB) + 2 :] if VERB in command[1:4] else command


def _named_by_live_jobs() -> set[str]:
    return {word for job in console.connect().queue(mine=True) for word in job["command"][:5]}


def in_snapshot(words: options.Command = None) -> None:
    from gpud.snapshots.launch import run_in

    if not words or len(words) < 2:
        raise BadInput("this is for gpud's own use: see `gpud submit --snapshot`")
    status = run_in(Path(words[0]), words[1:], invocation.environment())
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    raise typer.Exit(status)
