"""The timeline is drawn as one band for each card. This works out where its bars go."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from gpud.model.formats.json import Json
from gpud.model.formats.quantities import DAY
from gpud.model.planning.estimates import Estimate
from gpud.web import periods
from gpud.web.axis import Axis
from gpud.web.periods import Kind, Period

# These are drawn over the others, and take none of a band's height from them.
_ON_TOP = (Kind.IDLE, Kind.PAUSE, Kind.MAINTENANCE)
# A row that would be cut into more parts than this, beyond three for each period, gets lanes.
_SPARE_PARTS = 50


class Piece(NamedTuple):
    """A Piece is a rectangle that shows all or part of a period, in percent of its band."""

    period: Period
    left: float
    width: float
    top: float
    height: float

    @property
    def has_room_for_name(self) -> bool:
        return self.period.kind is not Kind.IDLE and self.width >= 8 and self.height >= 50


@dataclass(frozen=True)
class Band:
    """A Band has one row's periods in order of time, and their pieces in order of drawing."""

    host: str
    card: int | None
    """The card's index, or None for the row of the box's bookings."""
    periods: list[Period]
    pieces: list[Piece]


@dataclass(frozen=True)
class Chart:
    """A Chart is the whole timeline, ready to be drawn."""

    axis: Axis
    days: int
    bands: list[Band]
    users: list[str]
    kinds: set[Kind]


def chart(boxes: Sequence[Json], timeline: Json, ends: Mapping[int, Estimate]) -> Chart:
    now, horizon = timeline["until"], timeline["until"] + timeline["days"] * DAY
    rows: dict[tuple[str, int | None], list[Period]] = {}
    for box in boxes:
        found = {card["index"]: periods.of_card(box, card, timeline, ends) for card in box["cards"]}
        for card, row in (found | {None: periods.of_bookings(box)}).items():
            rows[box["host"], card] = [period for period in row if period.start < horizon]
        if not rows[box["host"], None]:
            del rows[box["host"], None]
    shown = [period for row in rows.values() for period in row]
    last = min(max((period.end for period in shown), default=now), horizon)
    axis = Axis.covering(timeline["since"], now, last)
    bands = [Band(*key, row, _pieces(row, axis)) for key, row in rows.items()]
    users = sorted({period.user for period in shown if period.user})
    return Chart(axis, timeline["days"], bands, users, {period.kind for period in shown})


_Part = tuple[Period, float, float, float, float]
"""A period, the start and end of a part of it, and that part's top and height."""


def _pieces(row: Sequence[Period], axis: Axis) -> list[Piece]:
    stays = [period for period in row if period.kind not in _ON_TOP]
    most = 3 * len(stays) + _SPARE_PARTS
    parts = list(islice(_side_by_side(stays), most + 1))
    if len(parts) > most:
        parts = _in_lanes(stays)
    parts += _over_their_users([period for period in row if period.kind is Kind.IDLE], parts)
    parts += [(p, p.start, p.end, 75, 25) for p in row if p.kind is Kind.PAUSE]
    parts += [(p, p.start, p.end, 0, 100) for p in row if p.kind is Kind.MAINTENANCE]
    pieces = []
    for period, start, end, top, height in parts:
        left, right = axis.percent(start), axis.percent(end)
        if left < 100:
            pieces.append(Piece(period, left, round(max(right - left, 0.2), 2), top, height))
    return pieces


def _side_by_side(stays: Sequence[Period]) -> Iterator[_Part]:
    """Divide the band's height among those who are on the card at each moment."""
    starting = defaultdict(list)
    for stay in stays:
        starting[stay.start].append(stay)
    present: list[Period] = []
    for start, end in pairwise(sorted({*starting, *(stay.end for stay in stays)})):
        present = [stay for stay in (*present, *starting.get(start, ())) if stay.end > start]
        # In this order, a user's bars stay at the same height from the past into the future.
        present.sort(key=lambda stay: stay.user or "")
        for place, stay in enumerate(present):
            height = round(100 / len(present), 2)
            yield stay, start, end, place * height, height


def _in_lanes(stays: Sequence[Period]) -> list[_Part]:
    """Give each user the same part of the band's height throughout, so that no period is cut."""
    users = sorted({stay.user or "" for stay in stays})
    height = round(100 / len(users), 2)
    return [(it, it.start, it.end, users.index(it.user or "") * height, height) for it in stays]


def _over_their_users(idle: Sequence[Period], parts: Sequence[_Part]) -> list[_Part]:
    """Return the parts of the idle periods, so that stripes cover only the user who was idle."""
    return [
        (period, max(start, period.start), min(end, period.end), top, height)
        for period in idle
        for stay, start, end, top, height in parts
        if start < period.end and period.start < end and stay.user == period.user
    ]
