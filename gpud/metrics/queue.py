"""The queue, by user."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpud.model.state import State
from gpud.model.view import View


def collect(view: View) -> Iterator[Metric]:
    jobs = GaugeMetricFamily("gpud_jobs", "Unfinished jobs.", labels=["user", "state"])
    seconds = CounterMetricFamily(
        "gpud_user_gpu_seconds_total", "Card-seconds charged, with no decay.", labels=["user"]
    )
    counts = Counter((job.user, job.state) for job in view.snapshot.active.values())
    counts.update(view.snapshot.backlog.counts)
    for user in sorted(standing.user for standing in view.standings):
        seconds.add_metric([user], view.card_seconds.get(user, 0.0))
        for state in (State.PENDING, State.HELD, State.RUNNING, State.STOPPING):
            jobs.add_metric([user, state.value], counts[user, state])
    yield from (jobs, seconds)
