"""This adds what is used and held on the other boxes to this box's snapshots and views."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from gpud.daemon.lab.mirror import Mirror
from gpud.daemon.state.settings import Settings
from gpud.model.jobs.job import Job
from gpud.model.planning.lab import BoxStatus
from gpud.model.planning.snapshot import RemoteUsage, Snapshot
from gpud.model.planning.view import View
from gpud.model.reason import Reason
from gpud.scheduling.resources import lab

_USAGE_CACHED_FOR = 1.0
_MAX_DECLINED = 500


class LabState:
    """This is the `LabPart` of a box that is in a lab. It is worked out from the mirror."""

    def __init__(self, mirror: Mirror, settings: Settings) -> None:
        self._mirror = mirror
        self._settings = settings
        self._decayed: Counter[str] = Counter()
        self._decayed_until = 0.0
        self.held = RemoteUsage(known=False)
        self.declined: dict[str, Reason] = {}
        self.unclaimable: dict[int, str] = {}
        """The jobs that this box skips for a while because it failed to claim them, and why."""

    def update(self, jobs: Sequence[Job], *, whole: bool) -> None:
        """Follow a change of these jobs in the mirror, or of the `whole` mirror."""
        known = self._mirror.error is None
        if jobs or whole or self.held.known != known:
            held = lab.elsewhere(self._mirror.holders(), known=known)
            self.held = replace(held, lasting=tuple(self._mirror.lasting.values()))
        if whole or any(job.state.final or job.user not in self._decayed for job in jobs):
            self._decayed_until = 0

    def add_to_snapshot(self, snapshot: Snapshot, now: float) -> Snapshot:
        if time.monotonic() >= self._decayed_until:
            self._decayed = self._mirror.usage(now, snapshot.policy.half_life)
            self._decayed_until = time.monotonic() + _USAGE_CACHED_FOR
        usage = self._decayed.copy()
        usage.update(snapshot.usage)
        stalled = {**self.unclaimable, **snapshot.stalled}
        return replace(snapshot, usage=usage, stalled=stalled, elsewhere=self.held)

    def add_to_view(self, view: View) -> View:
        return replace(
            view,
            in_lab=True,
            offers=+self._mirror.offered,
            lab_error=self._mirror.error,
            accepts_remote_jobs=self._settings.current.cluster.accept_remote_jobs,
        )

    def box_status(self, view: View) -> BoxStatus:
        """Return what this box tells the others about itself with each heartbeat."""
        snapshot = view.snapshot
        return BoxStatus(
            policy=snapshot.policy,
            box=snapshot.box,
            version=view.version,
            driver=view.driver,
            fenced=view.fenced,
            accepts_remote_jobs=view.accepts_remote_jobs,
            storage_error=view.storage_error,
            disks=view.disks,
            cards=snapshot.cards,
            uses=snapshot.uses,
            idle=dict(snapshot.idle),
            warned=dict(snapshot.warned),
            stalled=dict(snapshot.stalled),
            loads=view.metered.loads,
            history={uuid: list(polls) for uuid, polls in view.metered.history.items()},
            declined=dict(islice(self.declined.items(), _MAX_DECLINED)),
            pausing=snapshot.pausing,
            pause_failure=view.pause_failure,
            no_room=dict(view.no_room),
            window=snapshot.window,
            config_rejected=view.reload_failed,
        )
