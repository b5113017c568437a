"""Besides cards, a job may have to wait for a cap, for CPUs or for host memory."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from gpud.model.formats.quantities import count
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Job
from gpud.model.planning.policy import Policy
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.wait import Shortage, Wait
from gpud.model.reason import Reason
from gpud.model.request import Request
from gpud.scheduling import preemption

_HOST = {"cpus": "CPUs", "mem": "host memory"}
_CAPS = ("user_cap", "group_cap")
_BOX_MEMORY = "mem", None


class _Demand(NamedTuple):
    """Says how much a job needs of something that is limited."""

    name: str
    """What is limited. It is also the reason code of a job that waits for it."""
    source: Hashable
    """Whose limit it is: a user, a group, a sweep, a reservation, or None for the box.

    For a cap, this is paired with whether it is the cap on preemptible jobs.
    """
    amount: float
    limit: float

    @property
    def key(self) -> Hashable:
        return self.name, self.source


class Limits:
    """Counts what is taken of each limited amount during one pass.

    Only declared amounts count: a job without --cpus or --mem neither waits for them nor is
    limited.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._taken: defaultdict[Hashable, float] = defaultdict(float)
        self._preemptible: defaultdict[Hashable, dict[int, float]] = defaultdict(dict)
        """The CPUs and memory of preemptible jobs, by id, which others can take back."""
        self._set_aside: defaultdict[Hashable, float] = defaultdict(float)
        self._cardless: defaultdict[Hashable, float] = defaultdict(float)
        """What jobs with no card have taken."""
        self._kept_from_cardless: defaultdict[Hashable, float] = defaultdict(float)
        for job in snapshot.active.values():
            self.take(job, job.grants)
            if job.loan is not None:
                self.book_memory(job.loan.host_memory)
        if (elsewhere := snapshot.elsewhere) is not None:
            for held, preemptible in ((elsewhere.cards, False), (elsewhere.preemptible, True)):
                for user, cards in held.items():
                    for demand in _cap_demands(snapshot.policy, user, cards, preemptible):
                        self._taken[demand.key] += demand.amount
            for sweep, running in elsewhere.sweeps.items():
                self._taken["sweep_limit", sweep] += running

    def take(self, job: Job, grants: Sequence[Grant]) -> None:
        for demand in self._demands(job, grants):
            if job.preemptible and demand.name in _HOST:
                self._preemptible[demand.key][job.id] = demand.amount
            else:
                self._taken[demand.key] += demand.amount
            if job.request.gpus == 0:
                self._cardless[demand.key] += demand.amount

    def book_memory(self, amount: int) -> None:
        """Count the host memory that a moved-out job takes, beyond what it declared."""
        self._taken[_BOX_MEMORY] += amount

    def can_book_memory(self, amount: int) -> bool:
        """Return whether that much host memory is neither declared by a job nor set aside."""
        declared = self._taken[_BOX_MEMORY] + sum(self._preemptible[_BOX_MEMORY].values())
        return declared + self._set_aside[_BOX_MEMORY] + amount <= self._snapshot.box.memory

    def host_charge(self, job: Job) -> float:
        """Return what a job with no card is charged: half the CPUs or memory is half the cards."""
        if job.request.gpus:
            return 0.0
        shares = (d.amount / d.limit for d in self._host_demands(job) if d.source is None)
        return max(shares, default=0.0) * len(self._snapshot.cards)

    def set_aside_from_cardless(self, job: Job, users: Collection[str]) -> None:
        """If cardless jobs have what this job lacks, keep it from these users' next ones."""
        demands = self._host_demands(job)
        if all(self._excess(demand) <= self._cardless[demand.key] for demand in demands):
            for demand, user in product(demands, users):
                self._kept_from_cardless[user, demand.key] += demand.amount

    def set_aside(self, job: Job) -> None:
        """Set aside what a protected job needs.

        Jobs inside reservations may still take it, since the protected job may be waiting for them.
        """
        demands = list(self._demands(job))
        if all(demand.amount <= demand.limit for demand in demands):
            for demand in demands:
                self._set_aside[demand.key] += demand.amount

    def refusal(self, job: Job, grants: Sequence[Grant] = (), own_cards: int = 0) -> Wait | None:
        """Return the first limit that the job would pass. A share is counted by its `grants`.

        It borrows `own_cards` from its owner's other jobs, and the caps have counted those already.
        """
        for demand in self._demands(job, grants):
            counted = own_cards if demand.name in _CAPS else 0
            if counted and counted >= demand.amount:
                continue
            promised = self._set_aside[demand.key] if job.parent is None else 0
            if job.preemptible:
                promised = sum(self._preemptible[demand.key].values())
            elif job.request.gpus == 0 and job.parent is None:
                promised += self._kept_from_cardless[job.user, demand.key]
            if self._excess(demand) + promised > counted:
                return _wait_for(demand)
        return None

    def victims(self, job: Job) -> list[Job]:
        """Return the preemptible jobs whose CPUs or memory this job needs."""
        job_ids: set[int] = set()
        for demand in self._demands(job):
            amounts = self._preemptible[demand.key]
            excess = self._excess(demand) + sum(amounts.values())
            job_ids.update(preemption.enough_to_free(excess, amounts))
        return [self._snapshot.active[job_id] for job_id in job_ids]

    @cached_property
    def _fractions(self) -> dict[str | None, float]:
        """Return the part of a card that each MIG profile counts as."""
        cards = self._snapshot.cards
        existing = {device.profile: device.fraction for card in cards for device in card.devices}
        return existing | {p.name: p.fraction for card in cards for p in card.profiles}

    def _excess(self, demand: _Demand) -> float:
        # Rounded, so that seven sevenths are one card.
        return round(self._taken[demand.key] + demand.amount - demand.limit, 6)

    def _demands(self, job: Job, grants: Sequence[Grant] = ()) -> Iterator[_Demand]:
        policy, request = self._snapshot.policy, job.request
        if job.sweep is not None and job.sweep.at_once is not None:
            yield _Demand("sweep_limit", job.sweep.first, 1, job.sweep.at_once)
        if request.gpus == 0:
            yield _Demand("cardless_limit", job.user, 1, policy.cardless_jobs)
        elif counts_for_caps(job):
            cards = sum(grant.fraction for grant in grants)
            if not grants and not request.shared:
                cards = request.gpus * (self._fractions.get(request.mig, 1) if request.mig else 1)
            yield from _cap_demands(policy, job.user, cards, job.preemptible)
        if request.cpus:
            yield self._host_amount(job, "cpus", request.cpus, self._snapshot.box.cpus)
        if request.mem or request.gpu_mem:
            yield from self._memory_demands(job)

    def _host_demands(self, job: Job) -> list[_Demand]:
        return [demand for demand in self._demands(job) if demand.name in _HOST]

    def _memory_demands(self, job: Job) -> Iterator[_Demand]:
        """Yield the job's demands on host memory, with --gpu-mem where cards use that too."""
        in_box = self._snapshot.box.memory
        from_box = host_memory_for_cards(self._snapshot, job.request)
        parent = self._snapshot.active.get(job.parent or 0)
        if parent is not None and parent.request.gpu_mem:
            from_box = 0  # Its reservation has taken that already.
        if job.request.mem:
            demand = self._host_amount(job, "mem", job.request.mem, in_box)
            if demand.source is None:
                from_box += job.request.mem
            else:
                yield demand
        if from_box:
            yield _Demand("mem", None, from_box, in_box)

    def _host_amount(self, job: Job, name: str, amount: int, in_box: int) -> _Demand:
        """Return a demand on the job's reservation if that has the amount, or else on the box."""
        parent = None if job.parent is None else self._snapshot.active.get(job.parent)
        if parent is not None and (reserved := getattr(parent.request, name)):
            return _Demand(name, parent.id, amount, reserved)
        return _Demand(name, None, amount, in_box)


def host_memory_for_cards(snapshot: Snapshot, request: Request) -> int:
    """Return the host memory that --gpu-mem takes, where cards have no memory of their own."""
    if request.gpu_mem and any(card.uses_host_memory for card in snapshot.cards):
        return request.gpu_mem * request.gpus
    return 0


def counts_for_caps(job: Job) -> bool:
    """Return whether the job's cards count for caps.

    A job inside a reservation adds nothing to the cards held. Preemptible jobs have caps of their
    own.
    """
    return job.request.gpus > 0 and job.parent is None


def has_lab_wide_limit(policy: Policy, job: Job) -> bool:
    """Return whether a start on another box at the same moment could take the job past a limit."""
    if job.options.host is not None and job.sweep is not None and job.sweep.at_once is not None:
        return True
    caps = policy.quota(job.user).caps(preemptible=job.preemptible)
    return counts_for_caps(job) and job.booking is None and bool(caps)


def describe_cap(user: str, group: str | None, cap: int, *, preemptible: bool) -> str:
    who = user if group is None else f"the group {group}"
    cards = f"only {count(cap, 'card')}" if cap else "no card"
    return f"{who} may hold {cards} {'with --preemptible' if preemptible else 'at a time'}"


def _cap_demands(policy: Policy, user: str, cards: float, preemptible: bool) -> Iterator[_Demand]:
    for group, cap in policy.quota(user).caps(preemptible=preemptible):
        if group is None:
            yield _Demand("user_cap", (user, preemptible), cards, cap)
        else:
            yield _Demand("group_cap", (group, preemptible), cards, cap)


def _wait_for(demand: _Demand) -> Wait:
    most, shortage = int(demand.limit), Shortage.OTHER
    if demand.name == "sweep_limit":
        text = f"its sweep may run only {count(most, 'job')} at a time"
    elif demand.name == "cardless_limit":
        text = f"one user may run only {count(most, 'job')} with --gpus 0 at a time"
    elif demand.name in _HOST:
        text = f"waiting for other jobs to free {_HOST[demand.name]}"
        shortage = Shortage.HOST
    else:
        assert isinstance(demand.source, tuple)
        who, preemptible = demand.source
        group = who if demand.name == "group_cap" else None
        text = describe_cap(who, group, most, preemptible=preemptible)
        shortage = Shortage.CAP
    return Wait(Reason(demand.name, text), shortage)
