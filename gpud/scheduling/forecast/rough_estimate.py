"""Jobs beyond a forecast's reach get a rough start, from the card time that is ahead of them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import accumulate

from gpud.model.cards.card import Device
from gpud.model.formats.quantities import from_ranges
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Job
from gpud.model.jobs.state import State
from gpud.model.planning.backlog import QueueKey
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.wait import Wait
from gpud.scheduling.resources.limits import counts_for_caps
from gpud.scheduling.resources.pool import Pool
from gpud.scheduling.resources.run_times import RunTimes


class RoughEstimates:
    """Divides the card time ahead of a job by the cards that can do it.

    Fair share serves the lightest users until their scores are equal, so a job starts when the
    other users' scores have reached its owner's.
    """

    def __init__(
        self, snapshot: Snapshot, now: float, run_times: RunTimes, end_of: Callable[[Job], float]
    ) -> None:
        self._snapshot = snapshot
        self._now = now
        self._run_times = run_times
        self._end_of = end_of
        self._pool = Pool(snapshot)
        on_demand = filter(snapshot.policy.mig.cuts_on_demand, snapshot.cards)
        self._cut_on_demand = {card.uuid for card in on_demand}
        self._work: dict[QueueKey, float] = {}
        """By queue, the card-seconds of each of its jobs, all taken to be like the first."""
        self._queues: defaultdict[tuple[Hashable, bool], defaultdict[str, list[QueueKey]]]
        self._queues = defaultdict(lambda: defaultdict(list))
        self._demand: defaultdict[tuple[Hashable, bool], defaultdict[str, float]]
        self._demand = defaultdict(lambda: defaultdict(float))
        for queue, jobs in snapshot.backlog.queues.items():
            head = next(iter(jobs.values()))
            adds_no_work = head.options.service or snapshot.policy.bar(head)
            length = 0 if adds_no_work else run_times.length(head)
            self._work[queue] = self._size(head) * length
            key = self._competition(head), queue.preemptible
            self._queues[key][queue.user].append(queue)
            self._demand[key][queue.user] += len(jobs) * self._work[queue]
        self._running: defaultdict[Hashable, float] = defaultdict(float)
        for job in (job for job in snapshot.active.values() if not job.options.service):
            self._running[self._competition(job)] += self._size(job) * (self._end(job) - now)
        self._starts: dict[int, float | None] = {}
        self._ahead: dict[Hashable, Mapping[int, float]] = {}
        self._chain_ends: dict[Hashable, float | None] = {}

    def start_of(self, job_id: int) -> float | None:
        job = self._snapshot.backlog.jobs.get(job_id)
        if job is None or job.state is State.HELD or self._snapshot.policy.bar(job):
            return None
        if job.booking is not None:
            return max(job.booking.start, self._now)
        if job.blocked:
            after = self._after(job)
            return after and job.options.not_before(after)
        if job_id not in self._starts:
            self._starts |= self._starts_of(job, self._snapshot.backlog.queues[QueueKey.of(job)])
        return self._starts[job_id]

    def _starts_of(self, job: Job, queue: Iterable[int]) -> dict[int, float | None]:
        """Return the starts of a whole queue, which differ only in their owner's work ahead."""
        if (cards := self._cards(job)) is None:
            return dict.fromkeys(queue)
        own, others = self._own_ahead(job), self._others_ahead(job)
        running, most = self._running[self._competition(job)], self._most_held(job, cards)
        parent = self._snapshot.backlog.bookings.get(job.parent or 0)
        opens = max(self._now, parent.booking.start) if parent and parent.booking else self._now
        return {
            job_id: job.options.not_before(
                opens + max((work + others(work) + running) / cards, work / most)
            )
            for job_id in queue
            for work in [own[job_id]]
        }

    def _likely_grants(self, job: Job) -> Sequence[Grant]:
        if job.grants or job.request.gpus == 0 or job.parent is not None:
            return job.grants
        if isinstance(groups := self._pool.usable(job), Wait):
            return ()
        return [Grant(d, self._pool.memory_for(job, d)) for d in groups[0][: job.request.gpus]]

    def _competition(self, job: Job) -> Hashable:
        """Return a key shared by jobs that want the same kind of device from the same pool."""
        if job.parent is not None or not (grants := self._likely_grants(job)):
            return job.parent, job.request.gpus == 0 and job.user
        device = grants[0].device
        return "on demand" if device.card_uuid in self._cut_on_demand else device.profile

    def _size(self, job: Job) -> float:
        """Return how many cards the job counts as."""
        grants = () if job.parent is not None else self._likely_grants(job)
        return sum(grant.fraction for grant in grants) or max(job.request.gpus, 1)

    def _cards(self, job: Job) -> float | None:
        """Return how many cards could serve the job, or None if there are none."""
        if self._cap(job) == 0:
            return None
        if job.request.gpus == 0:
            return self._snapshot.policy.cardless_jobs
        if job.parent is not None:
            parent = self._job(job.parent)
            return parent.request.gpus if parent else None
        groups = self._pool.usable(job)
        if isinstance(groups, Wait):
            return None
        sizes: dict[str, float] = {}
        for group in groups:
            usable = [device for device in group if not self._is_lost_to_services(job, device)]
            if len(usable) >= job.request.gpus:
                sizes |= {d.booked_as: 1 if d.on_demand else d.fraction for d in usable}
        return sum(sizes.values()) or None

    def _is_lost_to_services(self, job: Job, device: Device) -> bool:
        blockers = self._pool.in_the_way(job, device, lambda holder: holder.options.service)
        return any(holder.job.options.service for holder in blockers)

    def _most_held(self, job: Job, cards: float) -> float:
        at_once = job.sweep.at_once if job.sweep else None
        return min(cards, self._cap(job) or cards, at_once * self._size(job) if at_once else cards)

    def _cap(self, job: Job) -> int | None:
        quota = self._snapshot.policy.quota(job.user)
        if job.preemptible:
            return quota.max_preemptible_gpus if counts_for_caps(job) else None
        return quota.max_gpus

    def _own_ahead(self, job: Job) -> Mapping[int, float]:
        """Return, for each of its owner's competing jobs, how much of their work goes first."""
        key = self._competition(job), job.preemptible
        if (key, job.user) not in self._ahead:
            queues = self._snapshot.backlog.queues
            ordered = sorted(
                (-queue.priority, job_id, work)
                for queue in self._queues[key][job.user]
                for work in [self._work[queue]]
                for job_id in queues[queue]
            )
            sums = accumulate((work for _, _, work in ordered), initial=0.0)
            self._ahead[key, job.user] = dict(
                zip((entry[1] for entry in ordered), sums, strict=False)
            )
        return self._ahead[key, job.user]

    def _others_ahead(self, job: Job) -> Callable[[float], float]:
        """Return a function from the owner's work done to the other users' work done by then."""
        usage, quota = self._snapshot.usage, self._snapshot.policy.quota
        competition = self._competition(job)
        rivals = [
            (quota(user).weight, usage.get(user, 0.0), demand)
            for user, demand in self._demand[competition, job.preemptible].items()
            if user != job.user
        ]
        first = sum(self._demand[competition, False].values()) if job.preemptible else 0
        own_use, own_weight = usage.get(job.user, 0.0), quota(job.user).weight

        def ahead(own: float) -> float:
            level, total = (own_use + own) / own_weight, first
            for weight, used, demand in rivals:
                if (due := level * weight - used) > 0:
                    total += demand if due > demand else due
            return total

        return ahead

    def _end(self, job: Job) -> float:
        return max(self._end_of(job), self._now)

    def _after(self, job: Job) -> float | None:
        """Return the start of a blocked job.

        Chains are followed in order of their last id, so that a long one needs no deep recursion.
        """
        if not self._chain_ends:
            for after in sorted(self._snapshot.backlog.blocked, key=lambda after: after.newest):
                # The newest of them stand for all, as they tend to be the last to end.
                newest = from_ranges(tuple((max(a, b - 7), b) for a, b in after.all))
                ends = [self._expected_end(other) for other in filter(None, map(self._job, newest))]
                known = [end for end in ends if end is not None]
                self._chain_ends[after] = max(known, default=self._now) if known == ends else None
        return self._chain_ends.get(job.options.dependencies)

    def _expected_end(self, job: Job) -> float | None:
        if job.state.in_progress:
            return self._end(job)
        start = (
            self._chain_ends.get(job.options.dependencies) if job.blocked else self.start_of(job.id)
        )
        return None if start is None else start + self._run_times.length(job)

    def _job(self, job_id: int) -> Job | None:
        return self._snapshot.active.get(job_id) or self._snapshot.backlog.jobs.get(job_id)
