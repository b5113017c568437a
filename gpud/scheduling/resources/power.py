"""The power budget is the most that the power limits of the busy cards may add up to."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from gpud.model.cards.card import Card, Device
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Job
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.wait import Shortage, Wait
from gpud.model.reason import Reason
from gpud.scheduling.preemption import card_order
from gpud.scheduling.resources.gaps import Gap
from gpud.scheduling.resources.run_times import RunTimes


class _SetAsidePower(NamedTuple):
    """Describes the power that is set aside for one job, and how large that job is in cards."""

    gap: Gap
    watts: float
    cards: float
    draining: Collection[str]
    """The busy cards that are expected to fall idle first."""


class Power:
    """Counts the busy cards' power limits during one pass.

    A card is busy while any of it is granted or in outside use, and then it counts in full.
    """

    def __init__(self, snapshot: Snapshot, run_times: RunTimes) -> None:
        self._budget = snapshot.policy.budget_watts or inf
        self._run_times = run_times
        self._watts = {card.uuid: card.watts for card in snapshot.cards}
        self._outside = {use.device.card_uuid for use in snapshot.outside_uses}
        self._holders: defaultdict[str, list[Job]] = defaultdict(list)
        self._soon_booked: set[str] = set()
        self._set_aside: list[_SetAsidePower] = []
        if self._budget < inf:
            for job in snapshot.active.values():
                self.take(job, job.grants)

    def watts(self, cards: Iterable[str]) -> float:
        return sum(self._watts.get(uuid, 0) for uuid in cards)

    def take(self, job: Job, grants: Iterable[Grant]) -> None:
        if job.parent is None:
            for grant in grants:
                self._holders[grant.device.card_uuid].append(job)

    def least_first(self, job: Job, devices: Iterable[Device]) -> list[Device]:
        """Return the devices, sorted by the power that the job would add on each."""
        return sorted(devices, key=lambda device: self._need(job, [device]))

    def _need(self, job: Job, devices: Iterable[Device]) -> float:
        """Return the watts that the job would add on these devices."""
        return self.watts({device.card_uuid for device in devices} - self._busy(job))

    def busy_at(self, moment: float) -> set[str]:
        """Return the cards that are not sure to be idle by then."""
        return self._outside | {
            uuid
            for uuid, jobs in self._holders.items()
            if any(not job.preemptible and self._run_times.latest_end(job) > moment for job in jobs)
        }

    def refusal(self, job: Job, grants: Sequence[Grant]) -> Wait | None:
        """Return a refusal if the grants would pass the budget, or take power that is set aside."""
        if self._budget == inf or job.parent is not None:
            return None
        busy = self.watts(self._busy(job))
        need = self._need(job, (grant.device for grant in grants))
        if busy + need > self._budget:
            text = (
                f"the power budget is {self._budget:,.0f} W: "
                f"the busy cards may draw {busy:,.0f} W, and it would add {need:,.0f} W"
            )
            return Wait(Reason("power_budget", text), Shortage.POWER, grants=grants)
        if job.preemptible:
            return None
        for kept in self._set_aside:
            smaller = need < kept.watts or sum(grant.fraction for grant in grants) < kept.cards
            harms = need or any(grant.device.card_uuid in kept.draining for grant in grants)
            crowds = smaller and harms and busy + need + kept.watts > self._budget
            if crowds and kept.gap.job.id != job.id and not kept.gap.admits(job, self._run_times):
                return kept.gap.refusal
        return None

    def set_aside(self, gap: Gap, grants: Sequence[Grant], *, within: float = inf) -> None:
        """Set aside the power for these grants, if it is expected to be free soon enough.

        Otherwise smaller jobs would take each watt as it became free.
        """
        if self._budget == inf or gap.job.parent is not None:
            return
        devices = [grant.device for grant in grants]
        length, draining = self._time_to_power(gap.job, devices)
        if length < inf and length <= within:
            if gap.protected:
                # No estimate may decide which cards must fall idle.
                length, draining = 0, set(self._watts)
            gap = replace(gap, length=length, what="power is")
            cards = sum(grant.fraction for grant in grants)
            self._set_aside.append(
                _SetAsidePower(gap, self._need(gap.job, devices), cards, draining)
            )

    def withhold_from_preemptible(self, devices: Sequence[Device]) -> None:
        """Keep the power of a coming booking's devices from preemptible jobs."""
        self._soon_booked |= {device.card_uuid for device in devices}

    def victims(self, job: Job, devices: Sequence[Device]) -> list[Job]:
        """Return the preemptible jobs whose cards must fall idle to supply power to this job."""
        if self._budget == inf or job.parent is not None:
            return []
        staying = self._busy(job) | self._soon_booked | {device.card_uuid for device in devices}
        preemptible = sorted(self._holders.keys() - staying)
        preemptible.sort(key=lambda uuid: card_order(self._holders[uuid]))
        found: list[Job] = []
        while preemptible and self.watts({*staying, *preemptible}) > self._budget:
            found += self._holders[preemptible.pop(0)]
        return found

    def holders_by_card(self) -> Iterable[Sequence[Job]]:
        """Return the holders of each card that would fall idle if they all ended."""
        return (jobs for uuid, jobs in self._holders.items() if uuid not in self._outside)

    def _busy(self, job: Job) -> set[str]:
        """Return the cards that are busy, leaving out those that the job could preempt."""
        if job.preemptible:
            return {*self._outside, *self._holders, *self._soon_booked}
        held = self._holders.items()
        return self._outside | {uuid for uuid, jobs in held if any(not j.preemptible for j in jobs)}

    def _time_to_power(self, job: Job, devices: Sequence[Device]) -> tuple[float, set[str]]:
        """Return the expected time until the job has its power, and the cards it waits for."""
        own, busy = {device.card_uuid for device in devices}, self._busy(job)
        ends = {
            uuid: max(map(self._run_times.time_left, self._holders[uuid]))
            for uuid in busy - own - self._outside
        }
        draining: set[str] = set()
        for uuid in sorted(ends, key=lambda uuid: (ends[uuid], uuid)):
            if self.watts((busy | own) - draining) > self._budget:
                draining.add(uuid)
        fits = self.watts((busy | own) - draining) <= self._budget
        return max((ends[uuid] for uuid in draining), default=0) if fits else inf, draining


def committed(snapshot: Snapshot) -> float:
    """Return the sum of the busy cards' power limits."""
    busy = {grant.device.card_uuid for job in snapshot.active.values() for grant in job.grants}
    busy |= {use.device.card_uuid for use in snapshot.outside_uses}
    return sum(card.watts for card in snapshot.cards if card.uuid in busy)


def least_watts(cards: Iterable[Card], group: Iterable[Device], wanted: int) -> float:
    """Return the least that `wanted` cards of the group may draw."""
    own = {device.card_uuid for device in group}
    return sum(sorted(card.watts for card in cards if card.uuid in own)[:wanted])
