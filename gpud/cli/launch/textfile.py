"""Scripts and lists of commands are read here, as editors on any system save them."""

import re
import sys

from gpud.model.errors import Refused
from gpud.model.formats.quantities import MIB, format_size
from gpud.model.formats.text import to_text
from gpud.system.decode import decode_text

_MAX_LIST_BYTES = 3 * MIB


def shell_text(data: bytes) -> str:
    """Return a file's text with Unix line ends.

    A shell needs no particular encoding, so bytes that are not text are passed on unchanged.
    """
    # Importing the decoder would add a fifth to the time of a submit.
    is_plain = data.isascii() and b"\0" not in data
    text = (data.decode() if is_plain else decode_text(data) or to_text(data)).removeprefix(
        "\ufeff"
    )
    text = text.replace("\r\n", "\n")
    return text if "\n" in text else text.replace("\r", "\n")


def command_lines(path: str) -> tuple[str, ...]:
    """Return the commands in a file, or on standard input if the path is `-`.

    Blank lines and comments are left out, and a backslash continues a line.
    """
    try:
        with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
            data = file.read(_MAX_LIST_BYTES + 1)
    except OSError as error:
        raise Refused(f"--from: cannot read {path}: {error.strerror}") from None
    if len(data) > _MAX_LIST_BYTES:
        raise Refused(f"--from: {path} is larger than {format_size(_MAX_LIST_BYTES)}: split it")
    text = shell_text(data)
    if "\0" in text:
        raise Refused(f"--from: {path} is not plain text: save it as UTF-8")
    uncommented = re.sub(r"(?m)^[ \t]*#.*\n?", "", text)
    joined = re.sub(r"\\[ \t]*\n", "", uncommented)
    if not (lines := tuple(filter(None, map(str.strip, joined.split("\n"))))):
        raise Refused(f"--from: {path} has no commands")
    if detached := next((line for line in lines if re.search(r"(?<![&\\])&$", line)), None):
        raise Refused(f"--from: remove the last & from {detached[:60]!r}, or its job ends at once")
    return lines
