"""This finds the options in a script's #SBATCH lines."""

import re
import shlex
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from gpud.cli.launch.scripts import Script
from gpud.cli.launch.slurm import getopt
from gpud.cli.launch.slurm.known import BASIC, SBATCH
from gpud.model.errors import BadInput

# Unlike in a shell, a # begins a comment inside a word, and a backslash works in any quotes.
_WORD = r"""\s*((?:\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s"'#\\])+)"""
_QUOTING = r"""\\(.)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'"""


class Directive(NamedTuple):
    """A Directive is one option of a script."""

    line: int
    is_basic: bool
    """Whether every release has read it. `gpud submit` refuses a script only for such an option."""
    name: str
    value: str | None


class Directives(NamedTuple):
    """These are the options of a script, and the parts of its #SBATCH lines that do not count."""

    flags: list[Directive]
    ignored: list[str]


def directives_of(script: Script) -> Directives:
    try:
        return read_directives(script.text, forgiving=not script.by_sbatch)
    except BadInput as error:
        raise BadInput(f"{script.path}, {error}") from None


def read_directives(script: str, *, forgiving: bool) -> Directives:
    """Read the lines as Slurm does, up to the first command, or raise BadInput as Slurm would.

    If `forgiving`, an unknown option is only named as ignored, and `-o=x` or `--time= 5` is read
    as it was meant.
    """
    found, in_header = Directives([], []), True
    words: list[tuple[int, str]] = []
    plain: set[int] = set()  # Earlier releases saw the same words in these lines.
    start = r"\s*#SBATCH(?=[\s-])" if forgiving else r"\s*#SBATCH"
    for number, line in enumerate(script.split("\n"), start=1):
        in_header = in_header and (not line.strip() or line.lstrip().startswith("#"))
        if not (marker := re.match(rf"{start}|#SLURM(?=\s+--?\w)", line)):
            continue
        rest = line[marker.end() :]
        if in_header and line.startswith("#"):
            is_usual = re.match(r"#SBATCH\s", line)
            as_before = _shell_words(rest) if is_usual else []
            try:
                own = list(_words(rest, number))
            except BadInput:
                if as_before is None or not forgiving:
                    raise
                own = as_before
            words += ((number, word) for word in own)
            plain.update([number] if as_before in (own, None) else [])
        elif late := re.match(r"\s*(--[\w-]+|-\w)", rest):
            found.ignored.append(f"{late[1]} (indented, or after the first command)")
    lines, stack = [number for number, _ in words][::-1], [word for _, word in words][::-1]
    while stack:
        line_number, word = lines[len(stack) - 1], stack[-1]
        typed = word.partition("=")[0] if word.startswith("--") else word[:2]
        try:
            if not getopt.is_option(word) and not (forgiving and word.startswith("-")):
                raise BadInput(f"{word[:80]!r} is not an option")
            options = _take_as_meant(stack, found) if forgiving else getopt.take(stack, SBATCH)
        except BadInput as error:
            if not forgiving or line_number in plain:
                raise BadInput(f"line {line_number}: {error}") from None
            found.ignored.append(f"{stack.pop()[:80]!r} in line {line_number}")
            continue
        for name, value in options:
            is_basic = line_number in plain and _is_basic(typed, value or "")
            found.flags.append(Directive(line_number, is_basic, name, value))
    return found


def _is_basic(typed: str, value: str) -> bool:
    if typed == "--gres":
        gpus = [part for part in value.split(",") if re.search(r"(?i)\bgpu\b", part)]
        return len(gpus) == 1 and gpus[0].startswith("gpu") and "=" not in gpus[0]
    return typed in BASIC and not ("," in value and typed.startswith(("-G", "--gpus")))


def _shell_words(text: str) -> list[str] | None:
    """Split a line as earlier releases did. Return None if they refused it."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(takewhile(lambda word: not word.startswith("#"), lexer))
    except ValueError:
        return None


def _words(text: str, number: int) -> Iterator[str]:
    pattern, end = re.compile(_WORD), 0
    while found := pattern.match(text, end):
        end = found.end()
        if text.startswith(("'", '"'), end):
            break
        # For Slurm, an empty word ends the line.
        if not (word := re.sub(_QUOTING, _unquoted, found[1])):
            return
        yield word
    if text[end:].lstrip().startswith(("'", '"')):
        raise BadInput(f"line {number}: a quotation mark is not closed")


def _unquoted(found: re.Match[str]) -> str:
    return found[1] or re.sub(r"\\(.)", r"\1", found[2] or found[3] or "")


def _take_as_meant(stack: list[str], found: Directives) -> list[getopt.Option]:
    """Remove an option and any plain word after it. What makes no sense is named as ignored."""
    word = re.sub(r"^(-\w)=", r"\1", stack.pop())
    own = [word]
    has_value = re.fullmatch(r"--[^=]*=.+|-[^-].+", word)
    is_unlimited = word in ("-t", "--time") and stack[-1:] == ["-1"]
    if not has_value and stack and (is_unlimited or not stack[-1].startswith("-")):
        own = [stack.pop(), word.removesuffix("=")]
    try:
        options = getopt.take(own, SBATCH)
    except BadInput as error:
        name = word.partition("=")[0]
        if str(error).endswith("needs a value"):
            return [(name, "") for name, _ in getopt.take(["", word], SBATCH)]
        found.ignored.append(f"{name[:80]} ({error})".replace(f"option {name})", "such option)"))
        return []
    found.ignored.extend(f"{extra[:80]!r} after {word}" for extra in own)
    return options
