"""This actor sends notices off the box, to the admin's targets and to those of --notify."""

import contextlib
import logging
import os
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial

from gpud.daemon.state.database import Database, Reader
from gpud.daemon.state.settings import Settings
from gpud.daemon.tasks import Tasks
from gpud.metrics.events import Events
from gpud.model.cards.card import Card
from gpud.model.errors import Refused, StorageError
from gpud.model.jobs.job import Change, Job, User
from gpud.model.jobs.notice import Event
from gpud.model.sweep import Sweep
from gpud.notices import messages
from gpud.notices.late_starts import LateStarts
from gpud.notices.outbox import Outbox, Target
from gpud.notices.targets import Targets
from gpud.scheduling.upkeep.dependencies import any_in

log = logging.getLogger(__name__)

NO_TARGET = "you have no target to which notices could be sent: set one with `gpud notify set`"


class RemoteNotices:
    """This decides who should get a message about a job or a card, and queues it for them."""

    def __init__(
        self, database: Database, settings: Settings, tasks: Tasks, events: Events
    ) -> None:
        self._database = database
        self._settings = settings
        self._tasks = tasks
        spawn = partial(tasks.spawn_for, "sending a notice")
        self._outbox = Outbox(f"gpud on {database.host}", spawn, events.count_notice)
        self.targets = Targets(database.folder / "targets")
        self._late_starts = LateStarts(database.now())

    def announce(self, event: Event, job: Job, text: str) -> None:
        self._tell_admins(event, f"{job.user}: {text}")
        if job.options.tells_of(event):
            self._tell_owner(job, text)

    def send_to_owner(self, job: Job, text: str) -> None:
        """Send a notice to the owner's target, if they have one, even without --notify."""
        if self.targets.of(job.uid):
            self._outbox.post(self._target_of(job.uid, job.user), text)

    def tells_of_start(self, job: Job) -> bool:
        """Return whether anyone is told when this job starts after a wait."""
        for_admins = Event.STARTED in self._settings.current.notices.events
        return job.options.notify or (for_admins and bool(self._settings.secrets.targets))

    def note_wait(self, job: Job) -> None:
        """Note that a new job, or the first of a new sweep, could not start at once."""
        if self.tells_of_start(job):
            self._late_starts.expect(job)

    def observe(self, changes: Iterable[Change]) -> None:
        own = (change for change in changes if change.after.options.host is None)
        self._observe(own, self._database.ledger.jobs, self._database.read)

    def observe_sent(
        self, changes: Iterable[Change], unfinished: Container[int], read: Reader
    ) -> None:
        """Report on --host jobs submitted here, since this box has the owner's target."""
        sent = (change for change in changes if change.after.options.host is not None)
        self._observe(sent, unfinished, read)

    def _observe(self, changes: Iterable[Change], unfinished: Container[int], read: Reader) -> None:
        admins = self._settings.secrets.targets
        wanted = [change for change in changes if admins or change.after.options.notify]
        for job in self._late_starts.among(wanted):
            self.announce(Event.STARTED, job, messages.late_start(job))
        milestones = {messages.milestone(change): change.after for change in wanted}
        for milestone, job in milestones.items():
            if milestone is not None:
                event, text = milestone
                self.announce(event, job, text)
        ended = {change.after.sweep: change.after for change in wanted if change.after.state.final}
        for sweep, job in ended.items():
            if sweep and not any_in(unfinished, ((sweep.first, sweep.last),)):
                self._late_starts.forget(job)
                self._tasks.spawn_for(
                    f"a notice for job {job.id}", self._summarize(read, sweep, job)
                )

    def report_health(self, changed: Sequence[Card]) -> None:
        for text, cards in messages.health_changes(changed):
            self._tell_admins(Event.SICK, text)
            uuids, running = {card.uuid for card in cards}, self._database.ledger.active.values()
            hit = (job for job in running if uuids & {each.device.card_uuid for each in job.grants})
            for job in {job.uid: job for job in hit if job.options.notify}.values():
                self._tell_owner(job, f"{text} Your {job.kind} {job.id} is affected.")

    def report_fault(self, text: str) -> None:
        self._tell_admins(Event.SICK, text)

    async def check_admins_targets(self) -> None:
        """Log each of the admin's targets that Apprise does not understand. Nothing is sent."""
        for target, url in zip(self._admins_targets(), self._settings.secrets.targets, strict=True):
            try:
                await self._outbox.send(target, url, None)
            except Refused as error:
                log.warning("%s will not work: %s", target.describe(url), error)

    async def send_now(self, user: User, url: str, body: str | None) -> None:
        """Send a message as the user. With no `body`, only check that the URL is understood."""
        try:
            await self._outbox.send(self._target_of(user.uid, user.name), url, body)
        except Refused as error:
            raise Refused(f"that target does not work: {error}") from None

    def _tell_admins(self, event: Event, text: str) -> None:
        if event in self._settings.current.notices.events:
            for target in self._admins_targets():
                self._outbox.post(target, text)

    def _tell_owner(self, job: Job, text: str) -> None:
        if job.options.notify:
            self.send_to_owner(job, text)

    def _target_of(self, uid: int, user: str) -> Target:
        return Target(uid, user, partial(self.targets.of, uid))

    def _admins_targets(self) -> Iterator[Target]:
        def url(number: int) -> str | None:
            return next(iter(self._settings.secrets.targets[number - 1 :]), None)

        for number in range(1, len(self._settings.secrets.targets) + 1):
            yield Target(os.geteuid(), "the admin", partial(url, number), number)

    async def _summarize(self, read: Reader, sweep: Sweep, member: Job) -> None:
        with contextlib.suppress(StorageError):
            states = await read(lambda archive: archive.states_of(sweep.first, sweep.last))
            event, text = messages.sweep_summary(sweep, states)
            self.announce(event, member, text)
