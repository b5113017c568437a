"""A command is divided into steps, so that a shell line is checked as the programs that it runs."""

import os
import re
import shlex

Step = list[str]
"""The words of one program's call."""

SHELL = r"(ba|z|da|k)?sh"
# shlex is slow, and a line that is longer than this was not typed by hand.
_MAX_LINE = 4096
_PUNCTUATION = "();<>|&\n"


def steps_of(command: list[str]) -> list[Step]:
    """Return the command as its one step, or the steps of its line if it is like `sh -c LINE`."""
    is_shell = re.fullmatch(SHELL, os.path.basename(command[0]))
    if not (is_shell and len(command) > 2 and re.fullmatch("-[a-z]*c", command[1])):
        return [command]
    # The words after the line are a script's name and its arguments.
    return list(filter(None, [*_split(command[2]), command[3:]]))


def _split(line: str) -> list[Step]:
    """Return the steps of a line up to any here-document, or none if it cannot be read."""
    if len(line) > _MAX_LINE:
        return []
    plain = re.sub(r"(?m)(^|\s)#.*", "", line.partition("<<")[0].replace("\\\n", ""))
    lexer = shlex.shlex(plain, posix=True, punctuation_chars=_PUNCTUATION)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    steps: list[Step] = [[]]
    try:
        for word in lexer:
            is_separator = word and not word.strip(_PUNCTUATION) and not re.search("[<>]", word)
            if is_separator:
                steps.append([])
            else:
                steps[-1].append(word)
    except ValueError:
        return []
    return steps
