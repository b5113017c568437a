"""This answers questions about the past, from stored spans and from those still in memory."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path

from gpud.accounting import report
from gpud.accounting.report import Window
from gpud.config.policy import report_groups
from gpud.daemon.lab.remote_jobs import RemoteJobs
from gpud.daemon.services.queries import JobQueries
from gpud.daemon.state.database import Database
from gpud.daemon.state.local_box import LocalBox
from gpud.model.errors import BadInput, StorageError
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import DAY, HOUR
from gpud.model.usage.span import Span, merge_spans
from gpud.model.usage.totals import Totals
from gpud.presentation.fields import stamp
from gpud.presentation.timeline import timeline
from gpud.store.archive import Archive

_USUAL_WINDOW = 30 * DAY
_FIRST_ADDING_UP = 60.0


@dataclass(frozen=True)
class Reports:
    """This makes usage reports, traces, and the page's timeline."""

    box: LocalBox
    remote: RemoteJobs
    queries: JobQueries
    database: Database

    def window(self, since: float | None, until: float | None) -> Window:
        """Return the time that a report covers, which by default is the last 30 days."""
        now = self.box.now()
        until = now if until is None else min(until, now)
        since = until - _USUAL_WINDOW if since is None else since
        if since >= until:
            raise BadInput("a report must begin in the past, and before it ends")
        return Window(since, until)

    async def report(self, window: Window, by: str, *, before_join: bool) -> Json:
        await self.remote.catch_up()
        config, prices = self.box.settings.current, self.box.settings.policy.prices
        unsaved = [] if before_join else self._unsaved_spans(window)

        @cache
        def row_names(user: str, model: str | None, host: str) -> Iterable[str]:
            if by == "group":
                return report_groups(config, user)
            return [{"user": user, "host": host}.get(by) or model or "no card"]

        def add_up(archive: Archive) -> Json:
            stored = archive.totals_between(self._folder, *window, [span.id for span in unsaved])
            periods = chain(stored, [Totals(other_spans=unsaved)])
            return report.report(periods, window, row_names, prices)

        totals = await self.queries.archive(before_join=before_join)(add_up)
        hosts = () if before_join else self.remote.mirror.contacts
        return {
            "host": self.box.host,
            "hosts": sorted(hosts or [self.box.host]),
            "more_before_join": self.queries.has_records_before_join and not before_join,
            "since": stamp(window.since),
            "until": stamp(window.until),
            "by": by,
            **totals,
        }

    async def trace(self, window: Window, *, before_join: bool) -> list[Json]:
        await self.remote.catch_up()
        read = self.queries.archive(before_join=before_join)
        return await read(lambda archive: report.trace(archive.running_between(*window), window))

    async def timeline(self, window: Window) -> Json:
        """Return who was on each card in a window that ends now."""
        mirror = self.remote.mirror
        read = self.remote.read if mirror.error is None else self.database.read
        unsaved, running = self._unsaved_spans(window), list(mirror.running_spans(window.until))

        def draw(archive: Archive) -> Json:
            spans = merge_spans(archive.spans_between(*window), unsaved)
            return timeline([*spans, *running], *window)

        return await read(draw)

    async def add_up_regularly(self) -> None:
        """Add up the past before anyone asks. The daemon's first minute is left to its start."""
        await asyncio.sleep(_FIRST_ADDING_UP)
        while True:
            with contextlib.suppress(StorageError):
                await self.add_up_the_past()
            await asyncio.sleep(HOUR)

    async def add_up_the_past(self) -> None:
        """Keep the totals that the usual report needs. Other reads can come between the periods."""
        window, read = self.window(None, None), self.remote.read
        for period in await read(lambda archive: archive.whole_periods(*window)):
            await read(partial(Archive.keep_totals, folder=self._folder, period=period))

    @property
    def _folder(self) -> Path:
        return self.database.folder / "report-totals"

    def _unsaved_spans(self, window: Window) -> list[Span]:
        """Return a copy of the spans that are in memory, for another thread."""
        in_memory = self.database.meter.unsaved
        return [replace(span, host=self.box.host) for span in in_memory if window.part_of(span)]
