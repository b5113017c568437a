"""The words after `submit` or `run` become a command and its environment, and are checked here.

The checks run as the user, so a mistake is reported at once and not when the job starts.
"""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from typing import NamedTuple

from gpud.cli import options
from gpud.cli.launch import containers, scripts, submit_warnings
from gpud.cli.output import console
from gpud.model.cards.shares import without_share
from gpud.model.errors import BadInput, Refused
from gpud.model.formats.text import from_wire
from gpud.model.jobs.naming import default_name
from gpud.model.sweep import Spread, variants

_ASSIGNMENT = r"[A-Za-z_][A-Za-z0-9_]*="
_MAX_LINKS = 8
_SHELL_WORDS = ("cd", "source", ".", "export", "for", "if", "while")


class CannotExecute(Refused):
    """The job's program is missing or cannot be run."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status
        """The exit status that a shell would give for this error."""


class Invocation(NamedTuple):
    """An invocation is a checked command, with the environment to run it in."""

    command: list[str]
    env: dict[bytes, bytes]
    variables: tuple[str, ...]
    """The names of the variables that were set before the command."""

    @property
    def name(self) -> str:
        return default_name(tuple(containers.unwrap(self.command) or self.command))

    def typed_values(self) -> dict[str, str]:
        return {name: os.fsdecode(self.env[name.encode()]) for name in self.variables}

    def with_variables(self, more: Mapping[str, str]) -> "Invocation":
        env = self.env | {name.encode(): from_wire(value) for name, value in more.items()}
        return Invocation(self.command, env, tuple(dict.fromkeys([*self.variables, *more])))


def prepare(
    words: list[str] | None,
    shell_line: str | None,
    sweep: Spread | None = None,
    script: scripts.Script | None = None,
    *,
    terminal: bool = False,
    env: dict[bytes, bytes] | None = None,
) -> Invocation:
    """Return the invocation for the words, or for the line of -c, or for the lines of --from."""
    command, env, typed = list(words or ()), environment() if env is None else dict(env), []
    while command and re.match(_ASSIGNMENT, command[0]):
        name, _, value = os.fsencode(command.pop(0)).partition(b"=")
        env[name] = value
        if name == b"CUDA_VISIBLE_DEVICES":
            console.say("gpud sets CUDA_VISIBLE_DEVICES itself: to choose a card, use --card.")
        else:
            typed.append(name.decode())
    if script is not None:
        command = script.command(command[1:])
    if sweep is not None and sweep.lines:
        if command or shell_line is not None:
            raise BadInput("--from reads the commands from a file, so give no other command")
        command = [_shell(env), "-c"]
    if shell_line is not None:
        if command:
            raise BadInput("-c takes the whole line as one argument: put it in quotes")
        if not shell_line.strip():
            raise BadInput("-c was given an empty line")
        command = [_shell(env), "-c", shell_line]
    if not command:
        raise BadInput("no command was given: put one after the options, like `python train.py`")
    if command[0].startswith("-"):
        raise BadInput(f"{command[0]} is not a program: options go before any NAME=value")
    _check_directory()
    for program in variants(command[0], sweep):
        _check_program([program, *command[1:]], os.fsdecode(env.get(b"PATH", b"/usr/bin:/bin")))
    texts = [*(sweep.lines if sweep else ()), *([script.text] if script else ())]
    command = containers.wrap(command, terminal=terminal)
    if not containers.unwrap(command):
        submit_warnings.warn_of_unwrapped_container(command, texts)
    submit_warnings.warn_of_own_choice_of_cards(command, texts)
    return Invocation(command, env, tuple(dict.fromkeys(typed)))


def script_in(words: list[str] | None) -> scripts.Script | None:
    """Return the script that the words would run, if their program is one."""
    program = next((word for word in words or () if not re.match(_ASSIGNMENT, word)), None)
    return None if program is None else scripts.find(program)


def own_command() -> list[str]:
    """Return the words that run gpud later. The installed command outlasts a release's Python."""
    if os.path.basename(sys.argv[0]) == "gpud":
        return [os.path.abspath(sys.argv[0])]
    return [sys.executable, "-m", "gpud"]


def gpud_program() -> str | None:
    """Return the path of the `gpud` command, also if a link like `sbatch` started this process."""
    path = os.path.abspath(sys.argv[0])
    for _ in range(_MAX_LINKS):
        if os.path.basename(path) != "gpud" and os.path.islink(path):
            path = os.path.join(os.path.dirname(path), os.readlink(path))
    beside_python = os.path.join(os.path.dirname(sys.executable), "gpud")
    found = (each for each in (path, beside_python) if os.path.basename(each) == "gpud")
    return next((each for each in found if os.access(each, os.X_OK)), None)


def environment() -> dict[bytes, bytes]:
    """Return the environment as this process got it. In the C locale, Python adds to os.environ."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return without_share(os.environb)
    return without_share({name: value for name, equals, value in entries if name and equals})


def _shell(env: dict[bytes, bytes]) -> str:
    chosen = os.fsdecode(env.get(b"SHELL", b""))
    usable = (s for s in (chosen, "/bin/bash") if s.endswith("sh") and os.access(s, os.X_OK))
    return next(usable, "/bin/sh")


def _check_directory() -> None:
    try:
        os.getcwdb()
    except FileNotFoundError:
        raise Refused("the current directory has been deleted: cd to one that exists") from None


def _check_program(command: list[str], search_path: str) -> None:
    program = command[0]
    folders = [""] if "/" in program else search_path.split(":")
    found = [path for f in folders if os.path.isfile(path := os.path.join(f, program))]
    if runnable := next((path for path in found if os.access(path, os.X_OK)), None):
        _check_interpreter(runnable)
        return
    if "/" in program and os.path.isdir(program):
        raise CannotExecute(f"{program!r} is a folder, not a program", 126)
    if found:
        raise CannotExecute(f"{program!r} is not executable: {_how_to_run(found[0])}", 126)
    message = f"there is no program {program!r}" + ("" if "/" in program else " on your PATH")
    if os.path.isfile(program):
        message += f": {_how_to_run(f'./{program}')}"
    elif options.is_id(program):
        message += "\nIf it is a job's id, write it as in --after 12,13 or `gpud run --in 12 bash`"
    elif program in _SHELL_WORDS or re.search(r"[\s|&;<>$*]", program):
        message += f"\nTo run a line with your shell, use -c {shlex.quote(' '.join(command))}"
    raise CannotExecute(message, 127)


def _check_interpreter(path: str) -> None:
    """Refuse a script with a bad #! line, which Linux would report as a missing script."""
    try:
        with open(path, "rb") as file:
            first = file.readline(256)
    except OSError:
        return
    if not first.startswith(b"#!") or not (words := first[2:].split()):
        return
    if first.endswith(b"\r\n"):
        raise CannotExecute(scripts.windows_line_ends_message(path), 126)
    if not os.path.exists(words[0]):
        raise CannotExecute(f"{path!r} needs {os.fsdecode(words[0])}, which is missing", 127)


def _how_to_run(path: str) -> str:
    if os.access(path, os.X_OK):
        return f"write {shlex.quote(path)}"
    return f"write `{'python' if path.endswith('.py') else 'bash'} {shlex.quote(path)}`"
