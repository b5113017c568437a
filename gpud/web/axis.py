"""The timeline's axis has the past in its left half, and the future in its right half.

Each half has a scale of its own, so that the next ten minutes can be seen beside a whole day.
"""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count, takewhile
from typing import NamedTuple

from gpud.model.formats.quantities import DAY, HOUR, MINUTE


class Scale(NamedTuple):
    """A Scale is the length of one half, and the time between its labels."""

    name: str
    length: float
    step: float


_SCALES = (
    Scale("2 minutes", 2 * MINUTE, MINUTE),
    Scale("15 minutes", 15 * MINUTE, 5 * MINUTE),
    Scale("hour", HOUR, 15 * MINUTE),
    Scale("3 hours", 3 * HOUR, HOUR),
    Scale("8 hours", 8 * HOUR, 2 * HOUR),
    Scale("day", DAY, 6 * HOUR),
    Scale("3 days", 3 * DAY, DAY),
    Scale("week", 7 * DAY, 2 * DAY),
)
# A label that is nearer than this percentage to an end of its half would not have room.
_MARGIN = 4


class Axis(NamedTuple):
    """An Axis says where in a band each moment lies."""

    past: Scale
    now: float
    ahead: Scale

    @classmethod
    def covering(cls, first: float, now: float, last: float) -> "Axis":
        def scale_for(seconds: float) -> Scale:
            return next((it for it in _SCALES if it.length >= round(seconds)), _SCALES[-1])

        return cls(scale_for(now - first), now, scale_for(last - now))

    def percent(self, moment: float) -> float:
        part = (moment - self.now) / (self.past if moment < self.now else self.ahead).length
        return round(50 + 50 * min(max(part, -1), 1), 2)

    def ticks(self) -> Iterator[tuple[float, str]]:
        """Yield the places and labels of some round local times."""
        for scale, start in (self.past, self.now - self.past.length), (self.ahead, self.now):
            form = "%a %-d" if scale.step >= DAY else "%H:%M"
            for moment in _round_times(start, start + scale.length, scale.step):
                if _MARGIN <= self.percent(moment) % 50 <= 50 - _MARGIN:
                    yield self.percent(moment), time.strftime(form, time.localtime(moment))


def _round_times(start: float, end: float, step: float) -> Iterator[float]:
    """Yield local times that are multiples of `step`. They stay round when the clocks change."""
    local, length = datetime.fromtimestamp(start), timedelta(seconds=step)
    first = local + (datetime.min - local) % length
    moments = ((first + n * length).timestamp() for n in count())
    return takewhile(lambda moment: moment < end, moments)
