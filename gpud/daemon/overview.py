"""The box and the front of its queue, for `gpud top` and the web page. Nothing here is private."""

from collections.abc import Iterator
from itertools import islice
from math import inf

from gpud.accounting.report import Window
from gpud.daemon.loop import Daemon
from gpud.documents import Json, box, parts
from gpud.documents.timeline import timeline
from gpud.model.backlog import Backlog
from gpud.model.job import Job
from gpud.model.quantities import DAY

_MOST_ROWS = 30
_ROWS_OF_A_LINE = 3


async def overview(daemon: Daemon) -> Json:
    view = daemon.view()
    status, fronts = box.overview(view), list(_fronts(view.snapshot.backlog))
    reasons = {job.id: daemon.reason(job) for job, _ in fronts}
    starts = await daemon.forecasts.starts(job for job, _ in fronts)
    fronts.sort(key=lambda it: (start.at if (start := starts.get(it[0].id)) else inf, it[0].id))
    rows = [
        parts.holder(job)
        | {"jobs": number, "request": parts.request(job), "queued_at": parts.stamp(job.queued_at)}
        | {"reason": reason and reason.text, "reason_code": reason and reason.code}
        | parts.estimate(starts.get(job.id))
        for job, number in fronts[:_MOST_ROWS]
        for reason in [reasons[job.id]]
    ]
    return status | {"queue": rows}


async def last_day(daemon: Daemon) -> Json:
    window = Window((now := daemon.books.now()) - DAY, now)
    return timeline(await daemon.recorder.spans(window), *window)


def _fronts(backlog: Backlog) -> Iterator[tuple[Job, int]]:
    """The first few of each line, with how many jobs each stands for. A sweep is one."""
    for line, jobs in (*backlog.lines.items(), *((None, it) for it in backlog.blocked.values())):
        sweep = line is None or line.own is not None
        *single, last = islice(jobs.values(), 1 if sweep else _ROWS_OF_A_LINE)
        yield from ((job, 1) for job in single)
        yield last, len(jobs) - len(single)
