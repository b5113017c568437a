"""A trace is a CSV file with a row for each job, perhaps saved from a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpud.model.errors import Refused
from gpud.model.formats.quantities import (
    END_OF_TIME,
    LARGEST_SIZE,
    MAX_DURATION,
    MIB,
    format_size,
)
from gpud.model.request import PROFILE_NAME, Request
from gpud.system.decode import SPREADSHEET, decode_text

_MAX_FILE_SIZE = 64 * MIB
_REQUIRED = ("job", "user", "submit_s", "duration_s", "gpus")
_OPTIONAL = ("name", "time_limit_s", "mig", "shared_mib", "pausable")


@dataclass(frozen=True, slots=True)
class Row:
    """A Row is one job of a trace. Its times are in seconds."""

    job: str
    user: str
    submit: float
    duration: float
    gpus: int
    name: str = ""
    time_limit: float | None = None
    mig: str | None = None
    share: int | None = None
    """The card memory of a --shared job."""
    pausable: bool = False

    @property
    def request(self) -> Request:
        limit, shared = self.time_limit or None, self.share is not None
        return Request(self.gpus, self.mig, self.share, time_limit=limit, shared=shared)


def read_trace(path: Path, cards: int) -> list[Row]:
    """Return the jobs of a trace for a box with this many cards, in order of submission."""
    rows: dict[str, Row] = {}
    for line, cells, decimal_comma in _records(path):
        try:
            row = _row(cells, cards, decimal_comma=decimal_comma)
            if rows.setdefault(row.job, row) is not row:
                raise ValueError(f"job {row.job[:40]!r} is listed twice")
        except ValueError as error:
            raise Refused(f"{path}, line {line}: {error}") from None
    if not rows:
        raise Refused(f"{path} has no jobs")
    return sorted(rows.values(), key=lambda row: row.submit)


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_SIZE + 1)
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MAX_FILE_SIZE:
        raise Refused(f"{path} is larger than the limit of {format_size(_MAX_FILE_SIZE)}")
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise Refused(f"{path} is a workbook or an archive: save it as plain CSV")
    text = decode_text(data, encodings=SPREADSHEET)
    if text is None:
        raise Refused(f"{path} is not text in UTF-8: save it as CSV UTF-8")
    return text


def _records(path: Path) -> Iterator[tuple[int, Mapping[str, str], bool]]:
    """Yield each row's line number, its cells, and whether a comma can be a decimal point."""
    text = _text(path)
    first = re.search(r"(?m)^.*[^\s,;].*", text[:65536].replace("\r", "\n"))
    delimiter = max(",;\t", key=(first[0] if first else "").count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = ([cell.strip() for cell in row] for row in reader)
    filled = (row for row in rows if any(row) and not row[0].lower().startswith("sep="))
    try:
        header = [name.lower() for name in next(filled, [])]
        _check_header(path, header)
        for row in filled:
            if any(row[len(header) :]):
                raise Refused(f"{path}, line {reader.line_num}: it has more cells than the header")
            yield reader.line_num, dict(zip(header, row, strict=False)), delimiter != ","
    except csv.Error as error:
        raise Refused(f"{path}, line {reader.line_num}: {error}") from None


def _check_header(path: Path, header: list[str]) -> None:
    if missing := [name for name in _REQUIRED if name not in header]:
        raise Refused(
            f"{path} has no column {', '.join(missing)}\n"
            f"Its first line must name the columns {', '.join(_REQUIRED)}"
        )
    if twice := [name for name in (*_REQUIRED, *_OPTIONAL) if header.count(name) > 1]:
        raise Refused(f"{path} has two columns named {twice[0]}")


def _row(cells: Mapping[str, str], cards: int, *, decimal_comma: bool) -> Row:
    if empty := [name for name in _REQUIRED if not cells.get(name)]:
        raise ValueError(f"{empty[0]} is empty")

    def number(name: str, maximum: float) -> float:
        return _number(name, cells[name], maximum, decimal_comma=decimal_comma)

    gpus = number("gpus", math.inf)
    if not gpus.is_integer() or gpus < 1:
        raise ValueError(f"gpus must be a whole number above 0, not {cells['gpus'][:40]!r}")
    if gpus > cards:
        raise ValueError(f"this job needs {gpus:.0f} cards, and the box has {cards}: raise --gpus")
    limit = number("time_limit_s", MAX_DURATION) if cells.get("time_limit_s") else None
    share = number("shared_mib", END_OF_TIME) * MIB if cells.get("shared_mib") else None
    row = Row(
        job=cells["job"],
        user=cells["user"],
        submit=number("submit_s", END_OF_TIME),
        duration=number("duration_s", MAX_DURATION),
        gpus=int(gpus),
        name=cells.get("name", ""),
        time_limit=limit and max(limit, 1),
        mig=cells.get("mig", "").lower()[:40] or None,
        share=int(share) if share else None,
        pausable=_flag("pausable", cells.get("pausable", "")),
    )
    if row.pausable and (row.gpus > 1 or row.mig or row.share):
        raise ValueError("only a job with one whole card can have 1 in pausable")
    if row.mig and not re.fullmatch(PROFILE_NAME, row.mig):
        raise ValueError(f"mig must be a profile like 1g.10gb, not {row.mig!r}")
    if row.mig and (row.share or row.gpus > 1):
        raise ValueError("a job with a mig profile must have 1 in gpus, and nothing in shared_mib")
    if row.share and not MIB <= row.share <= LARGEST_SIZE:
        raise ValueError("shared_mib must be from 1 to 1,000,000,000")
    return row


def _flag(name: str, text: str) -> bool:
    """Return the value of a cell with 1 or 0, which a spreadsheet may have saved in other ways."""
    if not (found := re.fullmatch(r"(1([.,]0+)?|true)|0([.,]0+)?|false|", text.lower())):
        raise ValueError(f"{name} must be 1 or 0, not {text[:40]!r}")
    return bool(found[1])


def _number(name: str, text: str, maximum: float, *, decimal_comma: bool) -> float:
    # Where commas are decimal points, 1,234 and 1.234 can each mean either.
    grouped = r"[1-9][0-9]{0,2}[,.][0-9]{3}" if decimal_comma else r"[1-9][0-9]{0,2}(,[0-9]{3})+.*"
    if re.fullmatch(grouped, text):
        raise ValueError(f"{name} {text!r} may have a thousands separator: save it without any")
    plain = text.replace(",", ".") if decimal_comma else text
    if not re.fullmatch(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", plain):
        raise ValueError(f"{name} must be a plain number, 0 or more, not {text[:40]!r}")
    if float(plain) > maximum:
        raise ValueError(f"{name} {text[:40]} is too large: it must be in seconds")
    return float(plain)
