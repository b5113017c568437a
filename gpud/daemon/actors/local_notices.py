"""This actor tells people things on their terminals, in their logs and at their next command."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from gpud.daemon.actors.remote_notices import RemoteNotices
from gpud.daemon.state.actor_state import ActorState
from gpud.daemon.state.database import Database
from gpud.daemon.state.settings import Settings
from gpud.daemon.tasks import Tasks, only_logging_faults
from gpud.model.errors import StorageError
from gpud.model.jobs import events
from gpud.model.jobs.job import Change, Job, JobEvent, Kind
from gpud.model.jobs.notice import Event, Notice
from gpud.model.planning.action import Warn, WarnOfMemory
from gpud.notices import job_events, messages
from gpud.notices.inbox import Inbox
from gpud.notices.logs import append_to_log
from gpud.notices.terminals import write_to_terminals

log = logging.getLogger(__name__)


class LocalNotices:
    """This delivers notices on the box itself, and remembers which warnings it has given."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        tasks: Tasks,
        state: ActorState,
        remote: RemoteNotices,
    ) -> None:
        self._database = database
        self._active = database.ledger.active
        self._settings = settings
        self._tasks = tasks
        self._state = state
        self._remote = remote
        self.inbox = Inbox(database.unread_notices)
        self._warned_of_memory: set[int] = set()
        self._warned_of_end: set[int] = set()
        self._unreported: dict[JobEvent, defaultdict[str, list[Job]]] = {}
        """By owner, the jobs so far of each event whose report waits for more transactions."""

    def warn_of_idle_cards(self, warning: Warn, now: float) -> None:
        if job := self._active.get(warning.job_id):
            self._state.idle_warnings[job.id] = now
            self._warn(Event.IDLE, job, messages.idle_warning(job, warning))

    def keep_idle_warnings(self, ids: Collection[int]) -> None:
        warned = self._state.idle_warnings
        self._state.idle_warnings = {job_id: at for job_id, at in warned.items() if job_id in ids}

    def warn_of_memory(self, warning: WarnOfMemory) -> None:
        """Warn once for each job, but not if the job is being stopped for it."""
        job = self._active.get(warning.job_id)
        if job is not None and job.ending is None and job.id not in self._warned_of_memory:
            self._warned_of_memory = {job.id, *(self._warned_of_memory & self._active.keys())}
            self._warn(Event.OVERDRAWN, job, messages.memory_warning(job, warning))

    def warn_of_ending_reservations(self, now: float) -> None:
        """Warn once for each reservation, and again if it is extended and nears its new end."""
        lead, already_warned = self._settings.current.notices.lapse_warning, self._warned_of_end
        self._warned_of_end = set()
        for job in self._active.values():
            left = (job.deadline or 0) - now if job.kind is Kind.RESERVATION else 0
            if 0 < left <= lead < (job.request.time_limit or 0) and job.ending is None:
                self._warned_of_end.add(job.id)
                if job.id not in already_warned:
                    self._warn(Event.LAPSING, job, messages.lapse_warning(job, left))

    def observe(self, changes: Collection[Change]) -> None:
        """Tell owners of changes. Those of a whole sweep have one text, which is sent once."""
        told = {
            text: change.after for change in changes if (text := messages.unexpected_change(change))
        }
        for text, job in told.items():
            self.tell(job, text)
        for change in changes:
            if turn := messages.notebooks_turn(change):
                self.tell(change.after, turn)
                self._remote.send_to_owner(change.after, turn)

    def report_events(self, changes: Iterable[Change]) -> None:
        """Log who made these changes, and give the owner the note of a cancel."""
        for event, jobs in events.new_in(changes):
            if event in self._unreported:
                self._unreported[event][jobs[0].user] += jobs
            else:
                self._report(event, jobs)

    @contextlib.contextmanager
    def reporting_once(self, event: JobEvent) -> Iterator[None]:
        """Report the event at the end of the block, for the jobs of all of its transactions."""
        self._unreported[event] = defaultdict(list)
        try:
            yield
        finally:
            with only_logging_faults("reporting who changed a job"):
                for jobs in self._unreported.pop(event).values():
                    self._report(event, sorted(jobs, key=lambda job: job.id))

    def follow_mirror(self, jobs: Sequence[Job], changes: Sequence[Change], whole: bool) -> None:
        """Report the events of jobs that were sent from this box. This is a listener of `Sync`."""
        host = self._database.host
        self.report_events(
            change
            for change in changes
            if (away := change.after.away) and away.origin == host and away.host != host
        )

    def keep(self, job: Job, text: str) -> None:
        """Keep a notice for the owner's next command."""
        log.info("to %s: %s", job.user, text)
        self.inbox.add(Notice(job.user, self._database.now(), job.id, text))
        self._tasks.spawn_for(f"saving the notices of {job.user}", self.save_inbox(job.user))

    def retract(self, user: str, texts: Collection[str]) -> None:
        """Remove those of these notices that the user has not read yet, as they no longer hold."""
        self.inbox.remove(user, texts)
        self._tasks.spawn_for(f"saving the notices of {user}", self.save_inbox(user))

    def tell(self, job: Job, text: str) -> None:
        self.keep(job, text)
        if self._settings.current.idle.terminals:
            write_to_terminals(job.uid, text)
        inside = (child for child in self._active.values() if child.parent == job.id)
        for path in {each.log for each in (job, *inside) if each.log and each.attempt}:
            self._tasks.spawn_for(f"a notice for job {job.id}", append_to_log(job.uid, path, text))

    async def save_inbox(self, user: str) -> None:
        with contextlib.suppress(StorageError):  # The notices are still in memory.
            await self._database.save_notices(user, self.inbox.of(user))

    def _report(self, event: JobEvent, jobs: Sequence[Job]) -> None:
        log.info("%s", job_events.log_line(event, jobs))
        if note := job_events.note_to_owner(event, jobs):
            # Only the box that runs a job writes to its log.
            self.tell(replace(jobs[0], log=None) if jobs[0].away else jobs[0], note)
            if any(job.options.notify for job in jobs):
                self._remote.send_to_owner(jobs[0], note)

    def _warn(self, event: Event, job: Job, text: str) -> None:
        self.tell(job, text)
        self._remote.announce(event, job, text)
