"""A scrape is made from the last view, so it never touches the driver or the database."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import Metric

from gpud.metrics import cards, dcgm, holders, jobs, loans, process, queue, slices, upkeep, users
from gpud.metrics.events import Events
from gpud.model.planning.view import View


@dataclass
class Scrape:
    """A scrape holds every metric that one request for /metrics is answered with."""

    view: View
    events: Events | None
    """This is None in an exporter that has no queue."""
    dcgm_names: bool
    per_job: bool

    def collect(self) -> Iterator[Metric]:
        for subject in (cards, slices, holders, users, process):
            yield from subject.collect(self.view)
        if self.events is not None:
            for subject in (queue, loans, upkeep):
                yield from subject.collect(self.view)
            yield from self.events.collect(standing.user for standing in self.view.standings)
            if self.per_job:
                yield from jobs.collect(self.view)
        if self.dcgm_names:
            yield from dcgm.collect(self.view)
