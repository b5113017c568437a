"""This actor tells owners and admins about the maintenance window, and removes it when it ends."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from math import inf

from gpud.daemon.actors.local_notices import LocalNotices
from gpud.daemon.actors.remote_notices import RemoteNotices
from gpud.daemon.state.local_box import LocalBox
from gpud.model.errors import StorageError
from gpud.model.jobs.job import Change, Job
from gpud.model.planning.window import USUAL_LENGTH, Window
from gpud.notices import messages
from gpud.runner.processes import boot_id
from gpud.scheduling.resources import maintenance

log = logging.getLogger(__name__)


class Windows:
    """This changes the box's window, and remembers what it has said about the present one."""

    def __init__(self, box: LocalBox, local: LocalNotices, remote: RemoteNotices) -> None:
        self._box = box
        self._local = local
        self._remote = remote
        self._said: set[str | int] = set()
        """The admin's reminders, and the first ids of the sweeps whose owners know of the risk."""
        self._warnings: defaultdict[str, set[str]] = defaultdict(set)
        """By user, the warnings of the present window."""

    def change(self, window: Window | None, by: str) -> None:
        """Announce, replace or withdraw the window, and tell those whom that concerns."""
        if window == self._box.window:
            return
        before = self._overrunning()
        self._box.window_file.set(window)
        self._said.clear()
        while self._warnings:
            self._local.retract(*self._warnings.popitem())
        log.info("%s %s", by, messages.window_change(window))
        after = self._overrunning()
        for job in (job for job in before if job not in after):
            self._tell(job, messages.window_lifted(job))
        for job in after:
            assert window is not None
            self._tell(job, self._warning(job, window))

    def observe(self, changes: Sequence[Change]) -> None:
        """Tell the owner of each job that was let start only because of an estimate."""
        if (window := self._box.window) is None:
            return
        new = {c.after.id for c in changes if c.after.attempt and not c.before.attempt}
        for job in self._overrunning() if new else ():
            is_at_risk = job.id in new and not job.survives_window
            if is_at_risk and not (job.sweep and job.sweep.first in self._said):
                self._said.update([job.sweep.first] if job.sweep else ())
                # The owner has often just been told at the submit, so no terminal is written to.
                text = self._warning(job, window)
                self._local.keep(job, text)
                if job.options.notify:
                    self._remote.send_to_owner(job, text)

    def review(self, now: float) -> None:
        """Remove a window that is over, and remind the admin of a reboot that is early or late."""
        file = self._box.window_file
        if file.announced is None:
            return
        if (window := file.current(now)) is None:
            self._remove()
        elif window.until_reboot and file.has_rebooted and now < window.start:
            self._remind(messages.early_reboot(window))
        elif window.until_reboot and window.start + USUAL_LENGTH <= now < (window.end or inf):
            self._remind(messages.late_reboot(window))

    def _remove(self) -> None:
        # A job that the reboot stopped is queued again only while the window is on record.
        jobs = (job for job in self._box.active.values() if job.survives_window)
        if all(job.attempt is None or job.attempt.boot_id == boot_id() for job in jobs):
            with contextlib.suppress(StorageError):  # It is tried again after the next pass.
                self._box.window_file.set(None)
                log.info("the maintenance window is over, and the queue goes on")

    def _overrunning(self) -> list[Job]:
        now = self._box.now()
        snapshot = self._box.snapshot(now)
        jobs = {**snapshot.active, **snapshot.backlog.bookings}
        return [jobs[job_id] for job_id in maintenance.overrunning(snapshot, now)]

    def _warning(self, job: Job, window: Window) -> str:
        """Return the warning, and note it so that it can be retracted if the window changes."""
        text = messages.window_warning(job, window)
        self._warnings[job.user].add(text)
        return text

    def _tell(self, job: Job, text: str) -> None:
        self._local.tell(job, text)
        self._remote.send_to_owner(job, text)

    def _remind(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            log.warning("%s", text)
            self._remote.report_fault(text)
