"""A command like `python trian.py` would wait for its cards, only to fail at once."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile, pairwise

from gpud.cli.launch.mistakes.steps import SHELL, Step, steps_of
from gpud.model.sweep import Spread, variants

_PYTHON = r"(python|pypy)[0-9.]*"
_LAUNCHER = r"torchrun|accelerate|deepspeed|ipython3?|Rscript|julia"
_LAUNCHER_MODULE = r"torch\.distributed\.(run|launch)|accelerate\.commands\.launch|pdb|cProfile"
_SCRIPT = r"[^-=][^=]*\.(py|R|jl)"
# These run the command that follows them, in the same directory unless an option says otherwise.
_WRAPPER = r"env|exec|nice|nohup|time|timeout|stdbuf|uv|poetry|pixi|conda|mamba|micromamba|mpirun"
_ELSEWHERE = r"-[CH].*|--?(chdir|cwd|directory|wdir|wd|host|hosts|hostfile)(=.*)?"
# Between a wrapper and its command there are also options, with their values.
_WRAPPERS_WORD = r"run|[0-9.]+[smhd]?|\w+=.*"
# A shell may expand these, or take them for a redirection. A URL is no file either.
_NOT_A_PATH = r"[$`*?~\[{<>]|://|^[0-9]?$"
_NO_SCRIPT = r"-[mce]|--(module|no[-_]python|eval)"
# These steps make no file and change no directory.
_SETUP = (
    r"(export|set|module|ulimit) .*|(conda|mamba|micromamba) activate.*|(source|\.) \S*activate"
)


def warnings(commands: Iterable[list[str]], sweep: Spread | None) -> Iterator[str]:
    """Yield a warning for each script that a job would run first, and that does not exist."""
    found = (_first_script(steps_of(command)) for command in commands)
    for template in dict.fromkeys(filter(None, found)):
        for path in variants(template, sweep):
            if not (os.path.exists(path) or re.search(_NOT_A_PATH, path)):
                yield f"There is no file {path!r} for the job to run.{_suggestion(path)}"


def _first_script(steps: list[Step]) -> str | None:
    """Return the path of the script in the first step that does any work.

    A later step's script may be made by the steps before it.
    """
    folder = ""
    for step in steps:
        if len(step) == 2 and step[0] == "cd" and step[1] != "-":
            folder = os.path.join(folder, step[1])
        elif not (re.fullmatch(_SETUP, " ".join(step)) or all(map(_is_assignment, step))):
            script = _script_of(step)
            return script and os.path.join(folder, script)
    return None


def _is_assignment(word: str) -> bool:
    return bool(re.match(r"\w+=", word))


def _script_of(step: Step) -> str | None:
    """Return the script that the step runs, after any variables and wrappers like `uv run`."""
    step = list(dropwhile(_is_assignment, step))
    if not re.fullmatch(_WRAPPER, os.path.basename(step[0])):
        return _script_of_program(step)
    for index, (before, word) in enumerate(pairwise(step), start=1):
        if re.fullmatch(_ELSEWHERE, word):
            break
        if before == "run" and re.fullmatch(_SCRIPT, word):
            return word
        script = _script_of_program(step[index:])
        # What looks like a program may be an option's value, as in `--python python3 pytest`.
        if script and (re.fullmatch(_SCRIPT, script) or not before.startswith("-")):
            return script
        is_option = word.startswith("-") or (before.startswith("-") and before != "--")
        if not (is_option or re.fullmatch(f"{_WRAPPERS_WORD}|{_WRAPPER}", word)):
            break
    return None


def _script_of_program(words: list[str]) -> str | None:
    program = os.path.basename(words[0])
    if re.fullmatch(_PYTHON, program):
        return _script_of_python(words[1:])
    if re.fullmatch(_LAUNCHER, program):
        return _script_of_launcher(words[1:])
    return _script_of_shell(words[1:]) if re.fullmatch(SHELL, program) else None


def _script_of_python(arguments: list[str]) -> str | None:
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            return word
        if re.fullmatch(r"-[bBdEiIOPqsSuv]*m", word):
            is_launcher = re.fullmatch(_LAUNCHER_MODULE, next(words, ""))
            return _script_of_launcher(list(words)) if is_launcher else None
        if word in ("-W", "-X"):
            next(words, None)
        elif not re.fullmatch(r"-[bBdEiIOPqsSuv]+|-[WX].+", word):
            break
    return None


def _script_of_launcher(arguments: list[str]) -> str | None:
    """Return the first word that is named like a script, as a launcher has too many options."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        if re.fullmatch(_NO_SCRIPT, word):
            break
        if re.fullmatch(_SCRIPT, word):
            return word
        if not (word.startswith("-") or before.startswith("-") or word == "launch"):
            break  # This is a script with another kind of name.
    return None


def _script_of_shell(arguments: list[str]) -> str | None:
    script = next((word for word in arguments if not re.fullmatch("-[elux]+", word)), "-")
    # A shell also looks for a script on the PATH.
    on_path = (os.path.isfile(os.path.join(folder, script)) for folder in os.get_exec_path())
    return None if script.startswith(("-", "+")) or any(on_path) else script


def _suggestion(path: str) -> str:
    import difflib  # This is imported late, since a right command has no use for it.

    folder, name = os.path.split(path)
    try:
        close = difflib.get_close_matches(name, os.listdir(folder or "."), n=1, cutoff=0.8)
    except OSError:
        return ""
    return f" Did you mean {os.path.join(folder, close[0])!r}?" if close else ""
