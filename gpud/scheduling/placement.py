"""The devices of the box or of one reservation: which could serve a job, and who has them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from gpud.model.card import Device, sold_as
from gpud.model.job import Job, Kind
from gpud.model.process import Process
from gpud.model.quantities import MIB, format_size
from gpud.model.reason import Reason
from gpud.model.request import Request
from gpud.model.snapshot import Role, Snapshot
from gpud.model.state import State
from gpud.scheduling.matching import candidates, suits

Group = Sequence[Device]
"""Equal devices, enough of them for the job in hand."""

# A display server keeps a few MiB on every card, which must not stop a 24G card from meeting 24G.
_NEGLIGIBLE = 64 * MIB


class Pool:
    """It is kept current while a plan hands its devices out."""

    def __init__(self, snapshot: Snapshot, reservation: Job | None = None) -> None:
        self._parent = reservation.id if reservation else None
        self._cards = {card.uuid: card for card in snapshot.cards}
        self._present = {device.uuid: device for c in snapshot.cards for device in c.devices}
        self._devices = list(self._present.values())
        if reservation is not None:
            self._devices = [grant.device for grant in reservation.grants]
        self._outside: defaultdict[str, list[Process]] = defaultdict(list)
        self._background: Counter[str] = Counter()
        for use in snapshot.uses:
            if use.role is Role.OUTSIDE:
                self._outside[use.device.uuid].append(use.process)
            elif use.role is Role.BACKGROUND:
                self._background[use.device.uuid] += use.process.memory or 0
        self.holders = {
            grant.device.uuid: job
            for job in snapshot.active.values()
            for grant in job.grants
            if grant.parent == self._parent
        }
        self._lends = any(job.preemptible for job in self.holders.values())
        self._withheld = self._withheld_devices(snapshot)
        self._usable: dict[Request, list[Group] | Reason] = {}
        self._asked_for: set[Request] = set()

    def usable(self, job: Job) -> list[Group] | Reason:
        """Whoever holds them. The smallest come first, so that large ones stay free."""
        if job.kind is Kind.RESERVATION and (job.request.cards or job.booking):
            return self._find_usable(job)
        if (found := self._usable.get(shape := job.request.shape)) is None:
            found = self._usable[shape] = self._find_usable(job)
        return found

    def offers(self, groups: Sequence[Group]) -> list[list[Device]]:
        """What a job could have, best first: each group's free devices, then its lent ones too."""
        free = [self.free(group) for group in groups]
        if not self._lends:
            return free
        return [*free, *(own + self.lent(group) for own, group in zip(free, groups, strict=True))]

    def free(self, group: Group) -> list[Device]:
        return [d for d in group if d.uuid not in self.holders and d.uuid not in self._withheld]

    def lent(self, group: Group) -> list[Device]:
        """Those of spare-time jobs: first any that are leaving, then the least work to lose."""
        found = [
            (job.state is State.RUNNING, -job.attempt.started_at, device.index, device)
            for device in group
            if (job := self.holders.get(device.uuid)) and job.preemptible and job.attempt
        ]
        return [entry[-1] for entry in sorted(found, key=lambda entry: entry[:-1])]

    def take(self, devices: Iterable[Device], job: Job) -> None:
        self.holders.update({device.uuid: job for device in devices})

    def note_waiting(self, job: Job) -> None:
        if self._outside:
            self._asked_for.add(job.request.shape)

    def _find_usable(self, job: Job) -> list[Group] | Reason:
        devices = self._devices
        if job.booking is not None:
            devices = [device for device in devices if device.uuid in job.booking.pool]
        groups = candidates(devices, job.request, reserved=self._parent is not None)
        if not groups:
            return Reason("no_such_card", f"this box no longer has {job.request.describe()}")
        vetoes = {device.uuid: self._veto(device, job) for group in groups for device in group}
        sound = ([device for device in group if not vetoes[device.uuid]] for group in groups)
        usable: list[Group] = [group for group in sound if len(group) >= job.request.gpus]
        usable.sort(key=lambda group: (group[0].memory, group[0].index))
        return usable or next(veto for veto in vetoes.values() if veto)

    def _withheld_devices(self, snapshot: Snapshot) -> set[str]:
        # If a granted device is gone, the card was cut anew under its holder, and the new
        # devices may overlap it.
        recut = {
            grant.device.card_uuid
            for job in self.holders.values()
            for grant in job.grants
            if grant.device.uuid not in self._present
        }
        return {
            device.uuid
            for device in self._devices
            if device.card_uuid in recut or device.card_uuid in snapshot.unconfirmed
        }

    def _veto(self, device: Device, job: Job) -> Reason | None:
        """What telemetry has against a device, whatever the ledger says."""
        card = self._cards.get(device.card_uuid)
        if card is not None and (fault := card.out_of_service):
            return Reason(
                "card_out_of_service", f"card {card.index} is out of service: {fault.text}"
            )
        if device.uuid not in self._present:
            return Reason("no_such_card", f"{device.describe()} is no longer there")
        if (outside := self._outside.get(device.uuid)) and not self._adopts(job, device, outside):
            who = f"{outside[0].user or 'an unknown user'} (pid {outside[0].pid})"
            return Reason("outside_use", f"{device.describe()} is used outside the queue by {who}")
        background = self._background[device.uuid]
        if background > _NEGLIGIBLE and (job.request.gpu_mem or 0) > (
            left := sold_as(device.memory) - background
        ):
            return Reason("gpu_mem", f"{device.describe()} has only {format_size(left)} free")
        return None

    def _adopts(self, job: Job, device: Device, outside: Sequence[Process]) -> bool:
        """`reserve --card N` may take over one's own processes, if nobody ahead wants the card."""
        return (
            job.kind is Kind.RESERVATION
            and bool(job.request.cards)
            and not any(suits(device, request) for request in self._asked_for)
            and all(process.uid == job.uid for process in outside)
        )
