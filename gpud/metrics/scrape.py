"""One scrape, from the daemon's last view. It never touches the driver or the database."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from gpud.metrics import cards, queue
from gpud.metrics.events import Events
from gpud.model.view import View

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass
class Scrape(Collector):
    view: View
    events: Events

    def collect(self) -> Iterator[Metric]:
        yield from cards.collect(self.view)
        yield from queue.collect(self.view)
        yield from self.events.collect()

    def text(self) -> bytes:
        return generate_latest(self)
