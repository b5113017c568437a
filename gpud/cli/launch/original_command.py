"""A job's command is shown as its owner typed it, without what gpud has wrapped around it."""

import shlex

from gpud.cli.launch import containers, scripts, snapshot
from gpud.cli.launch.notebook import await_kernel


def as_typed(command: list[str]) -> str:
    command = await_kernel.unwrap(snapshot.unwrap(command))
    if path := scripts.copied_by(command):
        return f"{shlex.join(command[command.index(path) :])} (as it was when submitted)"
    return shlex.join(containers.unwrap(command) or command)
