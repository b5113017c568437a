"""This package finds likely mistakes in a submit. They get only a warning, as they may be meant.

A warning about a right command teaches people to ignore warnings, so each check is silent when in
doubt. A check is imported only if the submit could fail it. Start at `find_mistakes`.
"""

import os
from collections.abc import Iterator
from itertools import islice

from gpud.cli.launch import containers
from gpud.cli.launch.batch import BatchFlags
from gpud.cli.launch.invocation import Invocation
from gpud.cli.launch.scripts import Script
from gpud.model.sweep import Spread, is_template

_MAX_LINES = 200
_MAX_OF_A_KIND = 3
# Many programs have a --gpus or a --time of their own, but only a queue has these flags.
_OWN_FLAGS = ("--gpu-mem", "--array", "--at-once", "--after-any", "--requeue")
_QUEUES = ("gpud", "sbatch", "srun")


def find_mistakes(
    program: Invocation,
    sweep: Spread | None,
    batch: BatchFlags,
    script: Script | None = None,
    *,
    by_sbatch: bool = False,
) -> Iterator[str]:
    """Yield a warning for each mistake in a submit. sbatch has no placeholders or gpud flags."""
    command = containers.unwrap(program.command) or program.command
    typed = {name: text for name, text in program.typed_values().items() if is_template(name)}
    lines = sweep.lines[:_MAX_LINES] if sweep else ()
    commands = [[*command, line] for line in lines] or [command]
    if by_sbatch:
        sweep = None
    else:
        yield from _late_flags(command)
    if sweep:
        from gpud.cli.launch.mistakes import grids

        yield from grids.warnings(sweep, command, typed)
    texts = (*command, *lines, *typed.values(), batch.name or "", batch.output or "")
    if not by_sbatch and any("{" in text for text in texts):
        from gpud.cli.launch.mistakes import braces

        unfilled = braces.warnings(commands, typed, batch.name, batch.output, sweep)
        yield from islice(unfilled, _MAX_OF_A_KIND)
    if script and script.is_shell:
        # A sweep fills in nothing inside a script.
        commands, sweep = [["sh", "-c", script.text]], None
    # An earlier job may make the file, and another box has files of its own.
    if not (batch.after or batch.after_any or batch.host or _is_plainly_there(commands[0])):
        from gpud.cli.launch.mistakes import missing_files

        yield from islice(missing_files.warnings(commands, sweep), _MAX_OF_A_KIND)


def _late_flags(command: list[str]) -> Iterator[str]:
    late = [flag for word in command if (flag := word.partition("=")[0]) in _OWN_FLAGS]
    if late and not any(os.path.basename(word) in _QUEUES for word in command):
        yield (
            f"{late[0]} comes after the command, so your program gets it and gpud does not. "
            "Put gpud's flags before the command."
        )


def _is_plainly_there(command: list[str]) -> bool:
    """Return whether the command names no file, or is like `python train.py` and names one."""
    return len(command) < 2 or os.path.isfile(command[1])
