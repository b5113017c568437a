"""Which devices a job gets, or why it gets none."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from gpud.model.card import Device, sold_as
from gpud.model.grant import Grant
from gpud.model.job import Job, Kind
from gpud.model.process import Process
from gpud.model.quantities import MIB, format_size
from gpud.model.reason import Reason
from gpud.model.snapshot import Role, Snapshot
from gpud.scheduling.matching import candidates

# A display server keeps a few MiB on every card, which must not stop a 24G card from meeting 24G.
_NEGLIGIBLE = 64 * MIB


class Pool:
    """The devices of the box or of one reservation, as a plan hands them out in order of rank."""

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
        self._taken = self._taken_devices(snapshot)
        self._kept_for: dict[str, int] = {}
        self._wanted: set[str] = set()

    def place(self, job: Job) -> tuple[Grant, ...] | Reason:
        need = job.request.gpus
        if need == 0:
            return ()
        groups = candidates(self._devices, job.request, reserved=self._parent is not None)
        if not groups:
            return Reason("no_such_card", f"this box no longer has {job.request.describe()}")
        vetoes = {device.uuid: self._veto(device, job) for group in groups for device in group}
        usable = [[device for device in group if not vetoes[device.uuid]] for group in groups]
        usable = [group for group in usable if len(group) >= need]
        # The smallest cards that will do, so that large ones stay free for jobs that need them.
        for group in sorted(usable, key=lambda group: (group[0].memory, group[0].index)):
            if len(free := self._free(group)) >= need:
                self._taken.update(device.uuid for device in free[:need])
                return tuple(Grant(device, device.memory, self._parent) for device in free[:need])
        self._wanted.update(vetoes)
        if not usable:
            return next(veto for veto in vetoes.values() if veto)
        return self._wait(job, usable)

    def _wait(self, job: Job, usable: Sequence[Sequence[Device]]) -> Reason:
        """Keep free cards for a wide job, or jobs of lower rank would take each as it came."""
        free = max(map(self._free, usable), key=len)
        self._kept_for.update({device.uuid: job.id for device in free})
        if free:
            return Reason("cards_busy", f"needs {job.request.gpus} cards, {len(free)} free so far")
        for device in (device for group in usable for device in group):
            if (ahead := self._kept_for.get(device.uuid)) is not None:
                return Reason("behind", f"free cards are kept for job {ahead}, whose turn it is")
        where = "" if self._parent is None else f" in reservation {self._parent}"
        return Reason("cards_busy", f"waiting for {job.request.describe()}{where}")

    def _free(self, group: Sequence[Device]) -> list[Device]:
        return [d for d in group if d.uuid not in self._taken and d.uuid not in self._kept_for]

    def _taken_devices(self, snapshot: Snapshot) -> set[str]:
        granted = [
            grant.device
            for job in snapshot.active.values()
            for grant in job.grants
            if grant.parent == self._parent
        ]
        # If a granted device is gone, the card was cut anew under its holder, and the new
        # devices may overlap it.
        recut = {device.card_uuid for device in granted if device.uuid not in self._present}
        return {device.uuid for device in granted} | {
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
            and device.uuid not in self._wanted
            and all(process.uid == job.uid for process in outside)
        )
