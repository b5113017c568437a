"""This tells a lender's owner about its pauses, and the admin about what goes wrong in them."""

import asyncio
import logging
from weakref import WeakValueDictionary

from gpud.daemon.actors.local_notices import LocalNotices
from gpud.daemon.actors.remote_notices import RemoteNotices
from gpud.daemon.state.move_checks import MoveChecks
from gpud.daemon.tasks import Tasks
from gpud.model.jobs.job import Change, Job
from gpud.notices import loans as messages
from gpud.notices.logs import append_to_log

log = logging.getLogger(__name__)


class LoanNotices:
    """This writes the lines in a lender's log, and reports each failed call to the driver once."""

    def __init__(
        self, local: LocalNotices, remote: RemoteNotices, moves: MoveChecks, tasks: Tasks
    ) -> None:
        self._local = local
        self._remote = remote
        self._moves = moves
        self._tasks = tasks
        self._failed: set[tuple[int, int]] = set()
        self._turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    def observe(self, change: Change) -> None:
        job = change.after
        if job.log and (line := messages.log_line(change)):
            self._tasks.spawn_for(f"a notice for job {job.id}", self._write(job, line))

    def call_failed(self, job: Job, detail: str | None) -> None:
        """Tell the owner and the admin, and move no more jobs out until the self-test passes."""
        if (job.id, job.restarts) in self._failed:
            return
        self._failed.add((job.id, job.restarts))
        failure = messages.failure(job, detail)
        self._moves.note_failure(failure)
        self._tell(
            job, messages.failure_for_owner(job, failure), messages.failure_for_admin(failure)
        )

    def no_room(self, job: Job, why: str) -> None:
        text = messages.no_room(job, why)
        self._tell(job, text, text)

    def _tell(self, job: Job, for_owner: str, for_admin: str) -> None:
        log.error("%s", for_admin)
        self._remote.report_fault(for_admin)
        self._local.tell(job, for_owner)
        self._remote.send_to_owner(job, for_owner)

    async def _write(self, job: Job, line: str) -> None:
        async with self._turns.setdefault(job.id, asyncio.Lock()):
            await append_to_log(job.uid, job.log or "", line)
