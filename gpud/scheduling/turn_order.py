"""Fair share offers cards to the waiting jobs in the order that is kept here."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from gpud.model.jobs.job import Job
from gpud.model.planning.backlog import QueueKey
from gpud.scheduling.fairness.ranking import Ranking

_Head = tuple[int, int, Job, QueueKey, Iterator[Job]]
"""A queue's first job and the rest of it, after two numbers that sort by priority and then id."""


class TurnOrder:
    """Holds the first job of each queue, and knows whose turn is next."""

    def __init__(self, queues: Mapping[QueueKey, Iterable[Job]], ranking: Ranking) -> None:
        self._score = ranking.score
        self._heads: dict[bool, defaultdict[str, list[_Head]]]
        self._heads = {False: defaultdict(list), True: defaultdict(list)}
        """A heap for each user, with the queues of preemptible jobs apart from the others."""
        for queue, jobs in queues.items():
            self._advance(queue, iter(jobs))

    def ordinary_heads(self) -> list[Job]:
        """Return the first job of each queue that is not preemptible."""
        return [job for heads in self._heads[False].values() for _, _, job, _, _ in heads]

    def by_rank(self, jobs: Iterable[Job]) -> list[Job]:
        """Return jobs from `ordinary_heads` in the order in which their turns would come."""
        scores = {user: self._score(user) for user in self._heads[False]}
        return sorted(jobs, key=lambda job: (scores[job.user], -job.options.priority, job.id))

    def give_turns(self, take_turn: Callable[[Job, QueueKey], bool], *, preemptible: bool) -> None:
        """Call `take_turn` for the next job of the lightest user, until no queue is left.

        `take_turn` returns whether to go on to the next job of the same queue. The user's score is
        read again after each turn, because a grant raises it.
        """
        heads = self._heads[preemptible]
        turns = [self._next_turn(user, heads[user]) for user in heads]
        heapq.heapify(turns)
        while turns:
            _, _, user = heapq.heappop(turns)
            _, _, job, queue, rest = heapq.heappop(heads[user])
            if take_turn(job, queue):
                self._advance(queue, rest)
            if heads[user]:
                heapq.heappush(turns, self._next_turn(user, heads[user]))

    def _next_turn(self, user: str, heads: list[_Head]) -> tuple[float, int, str]:
        _, job_id, _, _, _ = heads[0]
        return self._score(user), job_id, user

    def _advance(self, queue: QueueKey, jobs: Iterator[Job]) -> None:
        if (job := next(jobs, None)) is not None:
            head = (-queue.priority, job.id, job, queue, jobs)
            heapq.heappush(self._heads[queue.preemptible][queue.user], head)
