"""The timeline is drawn as one band for each card. This works out where its bars go."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil

from gpud.model.formats.json import Json
from gpud.model.formats.quantities import HOUR, MINUTE
from gpud.presentation import job_text

_TICKS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 2 * HOUR, 6 * HOUR)
_MAX_TICKS = 5
_REMARKS = {"held": None, "outside": "outside gpud", "idle": "idle", "pause": "paused"}


@dataclass(frozen=True)
class Piece:
    """A Piece is a rectangle that shows all or part of a period, in percent of its band."""

    period: Json
    left: float
    width: float
    top: float
    height: float

    @property
    def has_room_for_name(self) -> bool:
        return self.period["kind"] != "idle" and self.width >= 8 and self.height >= 50


@dataclass(frozen=True)
class Band:
    """A Band has one card's periods in order of time, and their pieces in order of drawing."""

    host: str
    index: int
    periods: list[Json]
    pieces: list[Piece]


def band(box: Json, card: Json, timeline: Json) -> Band:
    def on_card(key: str, kind: str) -> list[Json]:
        here = (p for p in timeline[key] if (p["host"], p["uuid"]) == (box["host"], card["uuid"]))
        return [_period(p, "outside" if p["outside"] and kind == "held" else kind) for p in here]

    stays, idle = on_card("stays", "held"), on_card("idle", "idle")
    pauses = [*on_card("pauses", "pause"), *_present_pauses(card, timeline)]
    parts = list(_side_by_side(stays))
    parts += _over_their_users(idle, parts)
    parts += [(pause, pause["start"], pause["end"], 75, 25) for pause in pauses]
    pieces = []
    for period, start, end, top, height in parts:
        left, right = _percent(start, timeline), _percent(end, timeline)
        pieces.append(Piece(period, left, round(max(right - left, 0.2), 2), top, height))
    periods = sorted((*stays, *idle, *pauses), key=lambda period: period["start"])
    return Band(box["host"], card["index"], periods, pieces)


def ticks(timeline: Json) -> list[tuple[float, float]]:
    since, until = timeline["since"], timeline["until"]
    step = next((step for step in _TICKS if (until - since) / step <= _MAX_TICKS), _TICKS[-1])
    offset = time.localtime(until).tm_gmtoff
    moments = range(ceil((since + offset) / step) * step - offset, int(until), step)
    return [(at, moment) for moment in moments if 6 <= (at := _percent(moment, timeline)) <= 84]


_Part = tuple[Json, float, float, float, float]
"""A period, the start and end of a part of it, and that part's top and height."""


def _period(times: Json, kind: str) -> Json:
    return times | {"kind": kind, "remark": _REMARKS[kind]}


def _present_pauses(card: Json, timeline: Json) -> Iterator[Json]:
    """Yield the pauses that are not over, which the timeline does not know."""
    for job in card["holders"]:
        if job["loan"]:
            start = max(job_text.moment(job["loan"]["since"]), timeline["since"])
            yield _period({"user": job["user"], "start": start, "end": timeline["until"]}, "pause")


def _side_by_side(stays: Sequence[Json]) -> Iterator[_Part]:
    """Divide the band's height among those who were on the card at each moment."""
    starting = defaultdict(list)
    for stay in stays:
        starting[stay["start"]].append(stay)
    present: list[Json] = []
    for start, end in pairwise(sorted({*starting, *(stay["end"] for stay in stays)})):
        present = [stay for stay in (*present, *starting.get(start, ())) if stay["end"] > start]
        for place, stay in enumerate(present):
            height = round(100 / len(present), 2)
            yield stay, start, end, place * height, height


def _over_their_users(idle: Sequence[Json], parts: Sequence[_Part]) -> list[_Part]:
    """Return the parts of the idle periods, so that stripes cover only the user who was idle."""
    return [
        (period, max(start, period["start"]), min(end, period["end"]), top, height)
        for period in idle
        for stay, start, end, top, height in parts
        if start < period["end"] and period["start"] < end and stay["user"] == period["user"]
    ]


def _percent(moment: float, timeline: Json) -> float:
    since, until = timeline["since"], timeline["until"]
    return round(float(100 * (moment - since) / max(until - since, 1e-6)), 2)
