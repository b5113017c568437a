"""This module keeps each past period's totals in a file, so that they are added up only once.

A file is used only while the period's rows have the fingerprint that it was made from. So nothing
that writes, prunes or restores a database needs to know of the files, and they can be deleted.
"""

import contextlib
import inspect
import math
import operator
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from sqlalchemy import Connection, select

from gpud import __version__
from gpud.model.formats.quantities import HOUR
from gpud.model.usage import totals as model_totals
from gpud.model.usage.totals import Period, Totals
from gpud.store import totals
from gpud.store.jobs import batches
from gpud.store.tables import spans

# A report reads the rows of the two periods that it covers in part, and a file for each other one.
_LENGTH = 6 * HOUR
_METHOD = zlib.crc32(repr([__version__, *map(inspect.getsource, (totals, model_totals))]).encode())
"""Another release, or an edit to these modules, may add up differently, so it makes new files."""


def totals_between(
    db: Connection, folder: Path, since: float, until: float, without_spans: Sequence[str]
) -> Iterator[Totals]:
    """Yield all that a report needs. The sums lie in its time, and what is listed may not."""
    ends = select(spans.c.id, spans.c.ended_at)
    left_out = [
        row for ids in batches(without_spans) for row in db.execute(ends.where(spans.c.id.in_(ids)))
    ]
    beyond = math.nextafter(until, math.inf)
    for period in _periods(db, since, beyond):
        ids = [span_id for span_id, end in left_out if period.start <= end < period.end]
        if _is_whole(period) and not ids:
            found = kept(db, folder, period)
        else:
            found = totals.add_up(db, period, ids)
        if period.end > beyond:
            found = Totals(other_spans=found.other_spans, other_jobs=found.other_jobs)
        yield found
    yield totals.unfinished(db)


def whole_periods(db: Connection, since: float, until: float) -> list[Period]:
    return [it for it in _periods(db, since, until) if _is_whole(it) and it.end <= until]


def kept(db: Connection, folder: Path, period: Period) -> Totals:
    """Return a whole period's totals from its file, which is first made if need be."""
    # A box has a SQLite database and may have a lab's, and each has files of its own.
    path = folder / f"{db.dialect.name}-{period.start:.0f}"
    fingerprint = totals.fingerprint(db, period)

    def heading(content: bytes) -> bytes:
        # The checksum rejects a file that was only partly written, whatever the cause.
        return f"{_METHOD} {fingerprint} {zlib.crc32(content)}".encode()

    with contextlib.suppress(OSError, ValueError):
        first_line, _, content = path.read_bytes().partition(b"\n")
        if first_line == heading(content):
            return msgspec.msgpack.decode(content, type=Totals, dec_hook=operator.call)
    found = totals.add_up(db, period)
    content = msgspec.msgpack.encode(found, enc_hook=bytes)
    # A full disk makes a report slower, and must not make it fail.
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        path.write_bytes(heading(content) + b"\n" + content)
    return found


def _periods(db: Connection, start: float, cut: float) -> Iterator[Period]:
    """Yield each period in which anything ended, from `start` on. One is divided at `cut`."""
    while (first := totals.first_end(db, start)) is not None:
        boundary = first // _LENGTH * _LENGTH
        start, end = max(start, boundary), boundary + _LENGTH
        if start < cut < end:
            end = cut
        yield Period(start, end)
        start = end


def _is_whole(period: Period) -> bool:
    return period.end - period.start == _LENGTH
