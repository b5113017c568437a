"""This module turns the bytes of a file that a person saved into text."""

import contextlib
from collections.abc import Sequence

UNICODE = ("utf_8", "utf_16")
"""UTF-8, and UTF-16 with a byte-order mark. A longer list would misread names and tokens."""
SPREADSHEET = (*UNICODE, "utf_16_le", "utf_16_be", "cp1252")
"""What spreadsheets save. Excel's plain "CSV" is cp1252 in Western Europe and the Americas."""

# The library's default of 0.2 is meant for prose, and refuses tables of short, accented names.
_MAX_CHAOS = 0.5


def decode_text(data: bytes, *, encodings: Sequence[str] = UNICODE) -> str | None:
    """Return the text without its byte-order mark, or None if it is in none of the encodings.

    UTF-16 with no mark can also be valid UTF-8, so the text may contain NUL characters.
    """
    if b"\0" not in data:
        with contextlib.suppress(UnicodeDecodeError):
            return data.decode("utf_8_sig")
    # The import is slow and takes memory, and nearly every file is UTF-8.
    from charset_normalizer import from_bytes

    # A comment such as `coding: latin-1` in the file must not choose the encoding.
    match = from_bytes(
        data, cp_isolation=list(encodings), threshold=_MAX_CHAOS, preemptive_behaviour=False
    ).best()
    return None if match is None else str(match)
