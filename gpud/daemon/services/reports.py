"""This answers questions about the past, from stored spans and from those still in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

from gpud.accounting import report
from gpud.accounting.report import Window
from gpud.config.policy import report_groups
from gpud.daemon.lab.remote_jobs import RemoteJobs
from gpud.daemon.services.queries import JobQueries
from gpud.daemon.state.database import Database
from gpud.daemon.state.local_box import LocalBox
from gpud.model.errors import BadInput
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import DAY
from gpud.model.usage.span import Span, merge_spans
from gpud.presentation.fields import stamp
from gpud.presentation.timeline import timeline
from gpud.store.archive import Archive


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
        since = until - 30 * DAY if since is None else since
        if since >= until:
            raise BadInput("a report must begin in the past, and before it ends")
        return Window(since, until)

    async def report(self, window: Window, by: str, *, before_join: bool) -> Json:
        await self.remote.catch_up()
        config, prices = self.box.settings.current, self.box.settings.policy.prices
        read_spans = self._span_reader(window)

        @cache
        def row_names(user: str, model: str | None, host: str) -> Iterable[str]:
            if by == "group":
                return report_groups(config, user)
            return [{"user": user, "host": host}.get(by) or model or "no card"]

        def add_up(archive: Archive) -> Json:
            spans = archive.spans_between(*window) if before_join else read_spans(archive)
            return report.report(spans, archive.started_between(*window), window, row_names, prices)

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
        read_spans, running = self._span_reader(window), list(mirror.running_spans(window.until))
        return await read(lambda archive: timeline([*read_spans(archive), *running], *window))

    def _span_reader(self, window: Window) -> Callable[[Archive], Iterator[Span]]:
        """Return a function for another thread. It has a copy of the spans that are in memory."""
        in_memory = self.database.meter.unsaved
        unsaved = [replace(span, host=self.box.host) for span in in_memory if window.part_of(span)]
        return lambda archive: merge_spans(archive.spans_between(*window), unsaved)
