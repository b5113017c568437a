"""A gap is what is free but set aside for a larger job. Short jobs may use it meanwhile."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from gpud.model.cards.card import Device
from gpud.model.formats.quantities import HOUR
from gpud.model.jobs.job import Job
from gpud.model.planning.wait import Group, Shortage, Wait
from gpud.model.reason import Reason
from gpud.scheduling.resources.pool import Pool
from gpud.scheduling.resources.run_times import RunTimes

# The most by which a job with a time limit can delay a protected job.
_MAX_PROTECTED_GAP = HOUR
# Until a job has run this long, its estimated end opens no gap beside it.
_SETTLED_AGE = HOUR

_Size = tuple[int, float]
"""What a job takes of a device: its memory, and then its part of the card's compute."""


@dataclass(frozen=True)
class Gap:
    """Stands for cards, room or power that is set aside for a job, and that short jobs may use."""

    job: Job
    """The larger job, or a booking that is due."""
    why: str
    """The end of the reason that other jobs are given, such as `which has waited 3d`."""
    protected: bool = False
    """Whether only a job with a time limit may use it, so that no estimate can delay the job."""
    length: float = 0
    """The time until the job is expected to have all that it needs."""
    what: str = "free cards are"

    def admits(self, job: Job, run_times: RunTimes) -> bool:
        """Return whether another job is short enough to use the gap."""
        grace = job.options.grace or 0
        if self.protected:
            limit = job.request.time_limit
            return limit is not None and limit + grace <= min(self.length, _MAX_PROTECTED_GAP)
        return run_times.length(job) + grace <= self.length

    @cached_property
    def refusal(self) -> Wait:
        """Return the answer for a job that the gap does not admit."""
        if self.job.booking is not None:
            text = f"{self.what} set aside for booking {self.job.id}, {self.why}"
            return Wait(Reason("booked", text), Shortage.BOOKING, too_long=True)
        text = f"{self.what} set aside for job {self.job.id}, {self.why}"
        return Wait(Reason("behind", text), Shortage.GAP, too_long=True)


class Gaps:
    """Holds the cards, and the room on cards, that are set aside in one pool."""

    def __init__(self, pool: Pool, run_times: RunTimes, now: float) -> None:
        self._pool = pool
        self._run_times = run_times
        self._now = now
        self._cards: dict[str, Gap] = {}
        self._rooms: defaultdict[str, list[tuple[_Size, Gap]]] = defaultdict(list)
        """By device. Room is kept only from jobs that would take less than its size."""
        self._jobs_with_room: set[int] = set()
        self._promises: list[tuple[Job, Group]] = []
        """Each job for which something is set aside, with the devices that it is to come from."""

    def over(self, job: Job, device: Device) -> list[Gap]:
        """Return the gaps that the job would be using if it ran on that device."""
        found = [self._cards[device.uuid]] if device.uuid in self._cards else []
        for size, gap in self._rooms.get(device.uuid, ()):
            if self._size(job, device) < size:
                found.append(gap)
        return found

    def longest_stays(self, holder: Job) -> Iterator[tuple[float, Job]]:
        """Yield each job that the holder could delay, and how long it can stay without doing so."""
        for job, group in self._promises:
            others = [d for d in group if not self._must_leave(holder, job, d)]
            length = self._time_to_group(job, group)
            in_time = sum(self._time_to_device(job, device) <= length for device in others)
            if in_time < job.request.gpus and len(others) < len(group):
                yield length, job

    def _must_leave(self, holder: Job, job: Job, device: Device) -> bool:
        leaving = self._pool.in_the_way(job, device, self._run_times.time_left)
        return any(each.job.id == holder.id for each in leaving)

    def set_aside_soonest(self, gap: Gap, groups: Sequence[Group], *, within: float) -> None:
        """Set aside the group that is expected to be free first, if that is soon enough.

        Otherwise lower-ranked jobs would take the cards one by one as they became free.
        """
        job = gap.job
        if groups := [group for group in groups if self._has_open_device(job, group)]:
            times = ((self._time_to_group(job, group), group) for group in groups)
            length, group = min(times, key=lambda pair: pair[0])
            if length <= within:
                self._cover(group, replace(gap, length=length))

    def set_aside_cards(self, gap: Gap, groups: Sequence[Group], protected_at: float) -> bool:
        """Set aside the first group that can ever be free, and return whether that was done.

        It is always the same group, so that a changed estimate cannot waste the cards that are free
        so far. Nothing is set aside if an earlier job has part of the group.
        """
        job = gap.job
        # Most long waits are behind an earlier one, and this saves estimating their times.
        if all(map(self._is_covered, groups)):
            return False
        # A service never leaves, so it would be useless to set aside cards beside one.
        group = next((group for group in groups if self._time_to_group(job, group) < inf), None)
        if group is None or self._is_covered(group):
            return False
        length = self._time_to_group(job, group)
        held = sum(self._is_held_since(job, device, protected_at) for device in group)
        if gap.protected and held <= len(group) - job.request.gpus:
            # The job waits only for jobs that were let into the gap, so no more may follow them.
            length = 0
        self._cover(group, replace(gap, length=length))
        return True

    def set_aside_room(self, gap: Gap, groups: Sequence[Group]) -> None:
        """Set aside one place for a one-card job, which smaller slices and shares would refill."""
        job, pool = gap.job, self._pool
        devices = (d for group in groups for d in group if not self._is_set_aside(job, d))
        times = {d: time for d in devices if (time := self._time_to_device(job, d)) < inf}
        if not times or job.id in self._jobs_with_room:
            return

        def to_clear(device: Device) -> int:
            holders = pool.in_the_way(job, device)
            return sum(holder.memory for holder in holders if not holder.job.preemptible)

        # What is left to clear can only shrink where no job enters, so the choice is stable.
        device = min(times, key=to_clear if gap.protected else times.__getitem__)
        length = 0 if gap.protected else self._time_to_device(job, device, settled_only=True)
        gap = replace(gap, length=length, what=f"room on card {device.index} is")
        self._jobs_with_room.add(job.id)
        self._promises.append((job, [device]))
        for covered in pool.overlapping(device):
            self._rooms[covered.uuid].append((self._size(job, device), gap))

    def _is_set_aside(self, job: Job, device: Device) -> bool:
        """Return whether the device is set aside already, for a job that is at least as large."""
        rooms, size = self._rooms.get(device.uuid, ()), self._size(job, device)
        return device.uuid in self._cards or any(kept >= size for kept, _ in rooms)

    def _size(self, job: Job, device: Device) -> _Size:
        return self._pool.memory_for(job, device), device.fraction

    def _is_held_since(self, job: Job, device: Device, moment: float) -> bool:
        """Return whether a job in the way started by then, or is too long to have used the gap."""
        holders = (holder.job for holder in self._pool.in_the_way(job, device))
        return any(
            (holder.request.time_limit or inf) > _MAX_PROTECTED_GAP
            or (holder.attempt is not None and holder.attempt.started_at <= moment)
            for holder in holders
            if not holder.preemptible
        )

    def _has_open_device(self, job: Job, group: Group) -> bool:
        # A card that is shared has room for more shares, though it is not free for this job.
        shared = [d for d in group if any(h.grant.partial for h in self._pool.holders_of(d))]
        available = (*self._pool.free(job, group), *self._pool.preemptible(job, group), *shared)
        return any(device.uuid not in self._cards for device in available)

    def _is_covered(self, group: Group) -> bool:
        return any(device.uuid in self._cards for device in group)

    def _cover(self, group: Group, gap: Gap) -> None:
        self._promises.append((gap.job, group))
        for device in group:
            for covered in self._pool.overlapping(device):
                self._cards.setdefault(covered.uuid, gap)

    def _time_to_group(self, job: Job, group: Group) -> float:
        """Return the time until enough of the group is expected to be free for the job."""
        return sorted(self._time_to_device(job, device) for device in group)[job.request.gpus - 1]

    def _time_to_device(self, job: Job, device: Device, *, settled_only: bool = False) -> float:
        """Return the time until the device is expected to have room for the job.

        With `settled_only`, a job that was let into a gap cannot at once make the gap longer.
        """
        time_left = self._run_times.time_left
        blockers = self._pool.in_the_way(job, device, time_left)
        counted = (h.job for h in blockers if not settled_only or self._is_settled(h.job))
        return max(map(time_left, counted), default=0)

    def _is_settled(self, job: Job) -> bool:
        return job.request.time_limit is not None or job.running_time(self._now) >= _SETTLED_AGE
