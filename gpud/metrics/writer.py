"""Most metrics are the same from one scrape to the next, so their text is kept."""

from collections.abc import Iterable
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import Metric

# The library's CONTENT_TYPE_LATEST names a newer version of the format than older servers read.
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class _Alone:
    """This is a collector of one metric, since the library writes only collectors."""

    metric: Metric

    def collect(self) -> list[Metric]:
        return [self.metric]


class Writer:
    """A writer gives metrics in Prometheus's text format.

    It uses a metric's last text again only if all its labels and values are the same.
    """

    def __init__(self) -> None:
        self._last: dict[str, tuple[Metric, bytes]] = {}

    def text(self, metrics: Iterable[Metric]) -> bytes:
        return b"".join(map(self._text_of, metrics))

    def _text_of(self, metric: Metric) -> bytes:
        last, text = self._last.get(metric.name, (None, b""))
        if metric != last:
            text = generate_latest(_Alone(metric))
            self._last[metric.name] = metric, text
        return text
