"""The past that the page's timeline shows is read again only when that would make a difference."""

from gpud.accounting.report import Window
from gpud.daemon.services.reports import Reports
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import DAY

# This fraction of a timeline is about one pixel of a large screen.
_PIXEL = 1 / 2000


class Timelines:
    """This keeps the latest timeline of each length, as a week can have very many spans."""

    def __init__(self, reports: Reports) -> None:
        self._reports = reports
        self._kept: dict[int, Json] = {}

    async def read(self, days: int, now: float) -> Json:
        kept = self._kept.get(days)
        if not kept or not 0 <= now - kept["until"] < _PIXEL * (kept["until"] - kept["since"]):
            kept = self._kept[days] = await self._reports.timeline(Window(now - days * DAY, now))
        # The future has a scale of its own, on which a pixel of the past could be very long.
        return kept | {"days": days, "since": max(kept["since"], now - days * DAY), "until": now}
