"""This draws a job's use of its cards over its life, for `gpud show`."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import fsum

from gpud.cli.output.sparkline import sparkline
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import format_duration, format_size

# With a label before it and a scale after it, a line this wide fits in 80 columns.
WIDTH = 56


def rows(history: Json, size: int | None, *, ascii_only: bool) -> Iterator[tuple[str, str]]:
    """Yield the label and text of each line. `size` is the memory that the job was given."""
    columns = _columns(history)
    rates = [_mean([history["utilization"][index] for index in own]) for own in columns]
    peaks = [_peak([history["memory"][index] for index in own]) for own in columns]
    top = max(size or 0, _peak(peaks) or 0)
    lines = {
        ("GPU use", "100%"): rates,
        ("GPU memory", format_size(top)): [peak and peak / top for peak in peaks],
    }
    drawn = {key: ratios for key, ratios in lines.items() if set(ratios) != {None}}
    for (label, scale), ratios in drawn.items():
        yield label, f"{sparkline(ratios, ascii_only=ascii_only)} 0 to {scale}"
    if not drawn:
        return
    yield "", "0" + format_duration(history["seconds"]).rjust(WIDTH - 1)
    if history["restarts"]:
        marked = {_first_column(columns, index) for index in history["restarts"]}
        yield "", "".join("^" if at in marked else " " for at in range(WIDTH)) + " restarted"
    if any(None in ratios for ratios in drawn.values()):
        yield "", "In a gap, gpud was not running or could not read the card."


def _columns(history: Json) -> list[range]:
    """Return the indices of the points in each column. No point is left out."""
    count = len(history["utilization"])
    edges = [column * count // WIDTH for column in range(WIDTH + 1)]
    return [range(first, max(after, first + 1)) for first, after in pairwise(edges)]


def _first_column(columns: Sequence[range], index: int) -> int:
    return next(at for at, own in enumerate(columns) if index in own)


def _mean(rates: Sequence[float | None]) -> float | None:
    known = [rate for rate in rates if rate is not None]
    return fsum(known) / len(known) if len(known) == len(rates) else None


def _peak(sizes: Sequence[int | None]) -> int | None:
    return max((size for size in sizes if size is not None), default=None)
