"""A cancel, hold or unhold of many jobs takes many short transactions, with others in between."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from gpud.daemon.actors.dispatch import Dispatch
from gpud.daemon.pacing import paced
from gpud.model.errors import StorageError
from gpud.model.jobs.job import Job, JobEvent
from gpud.notices.job_events import describe_ids

# Every other change, and every start, may have to wait for one batch.
_BATCH = 250


@contextmanager
def withholding(dispatch: Dispatch, jobs: Iterable[Job]) -> Iterator[None]:
    """Let this box start none of the jobs during the block. Other jobs may get the free cards."""
    withheld, ids = dispatch.database.ledger.withheld, {job.id for job in jobs}
    withheld.append(ids)
    try:
        yield
    finally:
        withheld.remove(ids)
        dispatch.trigger.wake()


async def change_in_batches(
    dispatch: Dispatch, event: JobEvent, jobs: Iterable[Job], change: Callable[[Job], Job]
) -> dict[int, Job]:
    """Change those of the jobs that are on this box and unfinished, and return what they became.

    `event` is the one that `change` adds to them. It is reported once, at the end.
    """
    ids = sorted({job.id for job in jobs if job.away is None})
    batches = [ids[at : at + _BATCH] for at in range(0, len(ids), _BATCH)]
    # If the daemon dies half-way, no job may start only because those ahead of it have left.
    if event.kind != "unhold":
        batches.reverse()
    changed: dict[int, Job] = {}
    try:
        with dispatch.local_notices.reporting_once(event):
            async for batch in paced(batches):
                async with dispatch.transaction() as ledger:
                    after = {i: change(ledger.jobs[i]) for i in batch if i in ledger.jobs}
                    for job in after.values():
                        ledger.put(job)
                changed |= after
    except StorageError as error:
        if not changed:
            raise
        done = describe_ids(list(changed.values()))
        raise StorageError(
            f"{error}\nOnly this part was done: {done}. For the rest, repeat the command"
        ) from None
    return changed
