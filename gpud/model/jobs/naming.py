"""This module names a job whose owner gave it no name, and writes commands for other boxes."""

import posixpath
import re

from gpud.model.errors import BadInput

MAX_NAME = 200
_MAX_LINE = 4096
_INTERPRETER = (
    r"(i?python|pypy)[\d.]*|(ba|z|da)?sh|torchrun|accelerate|deepspeed|mpirun|mpiexec"
    r"|uv|poetry|pixi|conda|mamba|micromamba|env|nice|nohup|time|julia|Rscript"
)
_SCRIPT = r"[^\s=-][^\s=]*\.(py|sh|bash|jl|R|ipynb)"


def default_name(command: tuple[str, ...]) -> str:
    """Return the name of the command's script or program.

    Everyone sees the name, so it contains no argument: those may be secrets.
    """
    program, arguments = posixpath.basename(command[0]), command[1:]
    if not re.fullmatch(_INTERPRETER, program):
        return program[:MAX_NAME]
    if program.endswith("sh") and arguments[:1] == ("-c",) and len(arguments) > 1:
        return _name_in_line(arguments[1][:_MAX_LINE]) or program
    for word, following in zip(arguments, (*arguments[1:], ""), strict=False):
        if word == "-c":
            break
        if word == "-m" and re.fullmatch(r"[\w.]+", following):
            return following[:MAX_NAME]
        if re.fullmatch(_SCRIPT, word):
            return posixpath.basename(word)[:MAX_NAME]
    return program


def check_name(name: str | None) -> None:
    if name is not None and not 0 < len(name) <= MAX_NAME:
        raise BadInput(f"a name must have 1 to {MAX_NAME} characters")


def _name_in_line(line: str) -> str | None:
    """Return the name of the first command in a shell line that is not setup, such as `cd`."""
    unquoted = re.sub(r"""'[^']*'|"[^"]*"|\\.""", "?", line)
    # Nothing from a substitution or a here-document on can be told from an argument.
    unquoted = re.split(r"[(`]|<<", unquoted)[0]
    for part in re.split(r"[;&|\n]+", unquoted):
        words = [word for word in part.split() if "=" not in word]
        is_setup = not words or words[0] in ("cd", "source", ".", "export", "set", "module")
        if not is_setup and "activate" not in words and re.fullmatch(r"[\w./+-]+", words[0]):
            return default_name(tuple(word for word in words if word != "-c"))
    return None


def matches_name(pattern: str, name: str) -> bool:
    """Return whether a job's name matches a --name, in which only * and ? are special."""
    from fnmatch import fnmatchcase  # A submit does not need it.

    return fnmatchcase(name, pattern.replace("[", "[[]"))


def ssh_line(host: str, *words: object) -> str:
    """Return an ssh command, for the user to paste, that runs gpud on another box.

    A name from the lab's database that is not a valid host name is left out of it.
    """
    safe = host if re.fullmatch(r"\w[\w.-]*", host, re.ASCII) else "HOST"
    return f"ssh {safe} gpud {' '.join(map(str, words))}"
