"""A job's page plots its utilisation and its memory. This works out the shapes and the words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import ceil
from statistics import fmean

from gpud.model.formats.json import Json
from gpud.model.formats.quantities import format_duration, format_size
from gpud.presentation.box_text import percent

_MAX_PARTS = 10

_Values = Sequence[float | None]


@dataclass(frozen=True)
class Plot:
    """A Plot is one series. It is drawn in a box that is 100 wide and 100 high."""

    title: str
    top: str
    """The value at the top of the box."""
    summary: str
    outline: str
    """An SVG path, which leaves a gap wherever nothing was read."""
    parts: list[str]
    """The value in each part of the job's time, for those who cannot see the plot."""


@dataclass(frozen=True)
class Figure:
    """A Figure is a job's plots, with what they have in common."""

    plots: list[Plot]
    parts: list[str]
    restarts: list[float]
    has_gaps: bool


def figure(measured: Json | None) -> Figure | None:
    """Return the figure for the `measured` of a job's JSON, or None if nothing was read."""
    history = measured and measured["history"]
    if not (measured and history and history["seconds"]):
        return None
    rates, sizes, seconds = history["utilization"], history["memory"], history["seconds"]
    times = [min(index * history["step"], seconds) for index in range(len(rates) + 1)]
    edges = [round(100 * moment / seconds, 2) for moment in times]
    length = ceil(len(rates) / _MAX_PARTS)
    parts = [slice(at, min(at + length, len(rates))) for at in range(0, len(rates), length)]

    def plot(
        title: str,
        values: _Values,
        top: float,
        words: Callable[[float], str],
        sum_up: Callable[[list[float]], float],
    ) -> Plot | None:
        if not (known := _known(values)):
            return None
        low, high, last = words(min(known)), words(max(known)), words(known[-1])
        summary = f"between {low} and {high}, and {last} at the last reading"
        if low == high:
            summary = f"always {low}"
        in_parts = (_known(values[part]) for part in parts)
        texts = [words(sum_up(own)) if own else "not read" for own in in_parts]
        return Plot(title, words(top), summary, _outline(values, top, edges), texts)

    given = measured["memory_given"]["size"] if measured["memory_given"] else 0
    most = max(given, *_known(sizes), 1)
    both = (
        (rates, plot("Mean utilisation", rates, 1, percent, fmean)),
        (sizes, plot("Peak memory", sizes, most, lambda size: format_size(int(size)), max)),
    )
    drawn = [(values, each) for values, each in both if each]
    if not drawn:
        return None
    return Figure(
        [each for _, each in drawn],
        [" to ".join(format_duration(times[at]) for at in (p.start, p.stop)) for p in parts],
        [edges[index] for index in history["restarts"]],
        any(None in values for values, _ in drawn),
    )


def _known(values: _Values) -> list[float]:
    return [value for value in values if value is not None]


def _outline(values: _Values, top: float, edges: Sequence[float]) -> str:
    """Return a path with one flat step for each value, which begins and ends on the floor."""
    paths = []
    for is_gap, run in groupby(range(len(values)), lambda index: values[index] is None):
        if not is_gap:
            indices = list(run)
            steps = (
                f"V{100 - 100 * (values[at] or 0) / top:.1f}H{edges[at + 1]}" for at in indices
            )
            paths.append(f"M{edges[indices[0]]} 100{''.join(steps)}V100")
    return "".join(paths)
