"""A pool has the devices of the box or of one reservation, and knows who holds each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gpud.model.cards.card import Card, Device, describe_unlisted, nominal_memory
from gpud.model.cards.process import Process
from gpud.model.formats.quantities import format_size
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Job, Kind
from gpud.model.planning.action import Cut
from gpud.model.planning.snapshot import Role, Snapshot
from gpud.model.planning.wait import Group, Wait
from gpud.model.reason import Reason
from gpud.model.request import Request
from gpud.scheduling.preemption import device_order
from gpud.scheduling.quick.kept import kept_cards, without_kept
from gpud.scheduling.resources import holders, slices
from gpud.scheduling.resources.holders import NEGLIGIBLE, DeviceHolder
from gpud.scheduling.resources.matching import candidates, inside, suits


class Pool:
    """Says which devices could run a job, and is kept current while a pass hands them out."""

    def __init__(self, snapshot: Snapshot, reservation: Job | None = None) -> None:
        self._snapshot = snapshot
        self._reservation = reservation
        self.cards = {card.uuid: card for card in snapshot.cards}
        self._present = {device.uuid: device for device in slices.all_devices(snapshot)}
        self._on_demand: defaultdict[str, list[Device]] = defaultdict(list)
        for device in self._present.values():
            if device.on_demand and reservation is None:
                self._on_demand[device.card_uuid].append(device)
        reserved = reservation.grants if reservation else ()
        self._reserved = {grant.device.uuid: grant.memory for grant in reserved}
        self._outside: defaultdict[str, list[Process]] = defaultdict(list)
        for use in snapshot.outside_uses:
            self._outside[use.device.uuid].append(use.process)
        self._background = holders.background_memory(snapshot)
        self._blocked = snapshot.blocked_by_memory
        self._holders: dict[str, list[DeviceHolder]] = {}
        """By device, its holders and those of all the devices that it overlaps."""
        self._overlaps: dict[str, list[Device]] = {}
        # A job whose slice is being cut must still see that card, or it would have another cut.
        cutting = set(snapshot.cutting if reservation is None else ())
        self._withheld = {*snapshot.unconfirmed, *cutting} - (cutting & self._on_demand.keys())
        self._has_preemptible = False
        lost_slice = slices.lost_slice(snapshot)
        parent = reservation.id if reservation else None
        for uuid, found in holders.by_device(snapshot, parent).items():
            if uuid not in self._present and not all(holder.job in lost_slice for holder in found):
                # The card was cut anew under its holder, and the new devices may overlap it.
                self._withheld.add(found[0].grant.device.card_uuid)
            for holder in found:
                self._add(holder)
        self._usable: dict[tuple[Request, bool], list[Group] | Wait] = {}
        self.kept = kept_cards(snapshot) if reservation is None else []
        self._asked_for: set[Request] = set()

    def usable(self, job: Job, *, quick: bool = False) -> list[Group] | Wait:
        """Return the groups of devices that could run the job, busy or not, or why there is none.

        The smallest come first, so that large ones stay free. Kept cards are left out, unless the
        job needs them or is being served as a `quick` job. A booking has its own pool of cards.
        """
        with_kept = not self.kept or quick or job.preemptible or job.booking is not None
        if job.kind is Kind.RESERVATION and (job.request.cards or job.booking):
            return self._find_usable(job, with_kept)
        if (found := self._usable.get(key := (job.request.shape, with_kept))) is None:
            found = self._usable[key] = self._find_usable(job, with_kept)
        return found

    def holders_of(self, device: Device) -> Sequence[DeviceHolder]:
        return self._holders.get(device.uuid, ())

    def overlapping(self, device: Device) -> Sequence[Device]:
        """Return the devices that take some of the same place on the card, this one included."""
        device = self._present.get(device.uuid, device)
        if not device.on_demand or self._reservation is not None:
            return (device,)
        if device.uuid not in self._overlaps:
            near = self._on_demand[device.card_uuid]
            self._overlaps[device.uuid] = [other for other in near if _overlap(device, other)]
        return self._overlaps[device.uuid]

    def time_slices(self, job: Job, device: Device) -> bool:
        """Return whether the job would share the device. Only a reserved slice is shared."""
        if not job.request.shared:
            return False
        card = self.cards.get(device.card_uuid)
        exclusive = card is not None and card.exclusive
        return not exclusive and (device.profile is None or self._reservation is not None)

    def memory_for(self, job: Job, device: Device) -> int:
        """Return the memory that the job would be granted on the device."""
        whole = self._reserved.get(device.uuid, device.memory)
        return min(job.request.gpu_mem or 0, whole) if self.time_slices(job, device) else whole

    def memory_left(self, device: Device) -> int:
        """Return the memory that one more share could have on the device."""
        return self._capacity(device) - sum(holder.memory for holder in self.holders_of(device))

    def in_the_way(
        self, job: Job, device: Device, order: Callable[[Job], Any] = device_order
    ) -> Sequence[DeviceHolder]:
        """Return the holders that must end before the job fits, if they end in the given order."""
        if not (found := self._holders.get(device.uuid)):
            return ()
        ordered = sorted(found, key=lambda holder: order(holder.job))
        if not self.time_slices(job, device):
            return ordered
        short, gone = self.memory_for(job, device) - self.memory_left(device), 0
        while short > 0 and gone < len(ordered):
            short -= ordered[gone].memory
            gone += 1
        return ordered[:gone]

    def is_free(self, device: Device) -> bool:
        return device.uuid not in self._holders and device.card_uuid not in self._withheld

    def is_whole_and_free(self, card: Card) -> bool:
        busy = any(card.uuid in uuids for uuids in (self._holders, self._outside, self._blocked))
        return not (busy or card.mig_mode or card.out_of_service)

    def free(self, job: Job, group: Group) -> list[Device]:
        """Return the devices of the group that the job could have without any other job ending."""
        if not job.request.shared:
            return list(filter(self.is_free, group))
        open_devices = (device for device in group if device.card_uuid not in self._withheld)
        return [device for device in open_devices if not self.in_the_way(job, device)]

    def has_room(self, job: Job, *, quick: bool = False) -> bool:
        """Return whether enough usable devices are free for the job, whatever is set aside."""
        groups = self.usable(job, quick=quick)
        if isinstance(groups, Wait):
            return False
        return any(len(self.free(job, group)) >= job.request.gpus for group in groups)

    def preemptible(self, job: Job, group: Group) -> list[Device]:
        """Return the devices that preemption would free for the job, the cheapest first."""
        if not self._has_preemptible:
            return []
        costs = {}
        for device in group:
            blockers = [holder.job for holder in self.in_the_way(job, device)]
            if blockers and all(blocker.preemptible for blocker in blockers):
                costs[device] = device_order(blockers[-1]), len(blockers), device.index
        return sorted(costs, key=costs.__getitem__)

    def victims(self, job: Job, devices: Iterable[Device]) -> list[Job]:
        """Return the preemptible jobs that are in the job's way on these devices."""
        blockers = (holder.job for device in devices for holder in self.in_the_way(job, device))
        return [blocker for blocker in blockers if blocker.preemptible]

    def take(self, job: Job, grants: Iterable[Grant]) -> None:
        for grant in grants:
            self._add(DeviceHolder(job, grant))

    def update(self, job: Job) -> None:
        """Replace a holder's job with its new state."""
        for holder in (holder for grant in job.grants for holder in self.holders_of(grant.device)):
            if holder.job.id == job.id:
                holder.job = job

    def note_waiting(self, job: Job) -> None:
        """Remember that the job waits, so that no later reservation adopts a card that it wants."""
        if self._outside:
            self._asked_for.add(job.request.shape)

    def _add(self, holder: DeviceHolder) -> None:
        self._has_preemptible |= holder.job.preemptible
        for device in self.overlapping(holder.grant.device):
            self._holders.setdefault(device.uuid, []).append(holder)

    def _capacity(self, device: Device) -> int:
        card = self.cards.get(device.card_uuid)
        most = holders.capacity(device, card, self._background[device.uuid])
        return min(most, self._reserved.get(device.uuid, most))

    def _find_usable(self, job: Job, with_kept: bool) -> list[Group] | Wait:
        if self._reservation is not None:
            groups = inside(self._reservation.grants, job.request)
        else:
            pool = job.booking.pool if job.booking else None
            devices = (d for d in self._present.values() if pool is None or d.booked_as in pool)
            groups = candidates(devices, job.request)
        if not groups:
            return Wait(slices.why_missing(self._snapshot, job.request))
        if not with_kept:
            groups = without_kept(self._snapshot, groups, job.request.gpus, self.kept) or groups
        vetoes = {device.uuid: self._veto(device, job) for group in groups for device in group}
        healthy = ([device for device in group if not vetoes[device.uuid]] for group in groups)
        usable: list[Group] = [group for group in healthy if len(group) >= job.request.gpus]
        return usable or Wait(next(veto for veto in vetoes.values() if veto))

    def _veto(self, device: Device, job: Job) -> Reason | None:
        """Return what telemetry has against a device, whatever the ledger says."""
        card = self.cards.get(device.card_uuid)
        if card is not None and (fault := card.out_of_service):
            return Reason(
                "card_out_of_service", f"card {card.index} is out of service: {fault.text}"
            )
        if device.uuid not in self._present:
            return Reason("no_such_card", f"{device.describe()} is no longer there")
        if device.uncut:
            return self._veto_cut(device)
        if (outside := self._outside.get(device.uuid)) and not self._adopts(job, device, outside):
            return _used_outside(device, outside[0])
        if (memory := self._blocked.get(device.uuid)) and not self._joins_shares(job, device):
            return Reason("memory_in_use", f"{device.describe()} has {describe_unlisted(memory)}")
        background = self._background[device.uuid]
        left = nominal_memory(device.memory) - background
        if background > NEGLIGIBLE and (job.request.gpu_mem or 0) > left:
            return Reason("gpu_mem", f"{device.describe()} has only {format_size(left)} free")
        return None

    def _joins_shares(self, job: Job, device: Device) -> bool:
        """Return whether the job is a share that joins others, and so needs only its own memory."""
        return self.time_slices(job, device) and bool(self.holders_of(device))

    def _veto_cut(self, device: Device) -> Reason | None:
        """Return why a slice cannot be cut. Any process prevents it, even one that gpud ignores."""
        assert device.place is not None
        for use in self._snapshot.uses:
            unheld = use.role in (Role.OUTSIDE, Role.BACKGROUND)
            if unheld and use.device in self.overlapping(device):
                return _used_outside(use.device, use.process)
        for near in self.overlapping(device):
            if memory := self._blocked.get(near.uuid):
                return Reason("memory_in_use", f"{near.describe()} has {describe_unlisted(memory)}")
        if error := self._snapshot.failed_cuts.get(Cut(device.card_uuid, (device.place,))):
            text = f"{device.describe()} could not be created, and gpud will try again: {error}"
            return Reason("cut_failed", text)
        return None

    def _adopts(self, job: Job, device: Device, outside: Sequence[Process]) -> bool:
        """Return whether `reserve --card N` may take over its owner's processes on the device.

        It may only if no job ahead of it wants the card.
        """
        return (
            job.kind is Kind.RESERVATION
            and bool(job.request.cards)
            and not any(suits(device, request) for request in self._asked_for)
            and all(process.uid == job.uid for process in outside)
            and not self._would_overuse(job, device, outside)
        )

    def _would_overuse(self, job: Job, device: Device, processes: Sequence[Process]) -> bool:
        used = sum(process.memory or 0 for process in processes)
        return self.time_slices(job, device) and used > self.memory_for(job, device)


def _overlap(one: Device, other: Device) -> bool:
    """Return whether two slices overlap.

    Two that exist never do, though the compute instances of one GPU instance share a place.
    """
    assert one.place is not None
    assert other.place is not None
    return one is other or ((one.uncut or other.uncut) and one.place.overlaps(other.place))


def _used_outside(device: Device, process: Process) -> Reason:
    who = f"{process.user or 'an unknown user'} (pid {process.pid})"
    return Reason("outside_use", f"{device.describe()} is used outside the queue by {who}")
