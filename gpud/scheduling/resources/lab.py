"""These functions tell a box's planner what it must know of the rest of its lab."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from gpud.model.cards.card import Card
from gpud.model.jobs.job import Job
from gpud.model.jobs.state import State
from gpud.model.planning.snapshot import RemoteUsage, Snapshot
from gpud.model.reason import Reason
from gpud.scheduling.resources.limits import counts_for_caps, has_lab_wide_limit

CANNOT_CLAIM = Reason("lab_unreachable", "waiting until the lab's database can be reached again")


def elsewhere(jobs: Iterable[Job], *, known: bool) -> RemoteUsage:
    """Add up the jobs that hold cards on other boxes, or are about to."""
    charge: defaultdict[str, float] = defaultdict(float)
    cards: defaultdict[str, float] = defaultdict(float)
    preemptible: defaultdict[str, float] = defaultdict(float)
    sweeps: Counter[int] = Counter()
    for job in jobs:
        claimed = job.away.claim or 0 if job.away and not job.state.in_progress else 0
        charge[job.user] += job.charge + claimed
        if counts_for_caps(job):
            held = preemptible if job.preemptible else cards
            held[job.user] += sum(grant.fraction for grant in job.grants) + claimed
        if job.sweep is not None:
            sweeps[job.sweep.first] += 1
    return RemoteUsage(dict(charge), dict(cards), sweeps, known, preemptible=dict(preemptible))


def needs_claim(snapshot: Snapshot, job: Job) -> bool:
    """Return whether another box could start the same job, or use the same part of a cap."""
    return snapshot.elsewhere is not None and (
        job.offered or has_lab_wide_limit(snapshot.policy, job)
    )


def could_move(job: Job) -> bool:
    """Return whether the job waits for something that another box might have."""
    tied = job.parent is not None or job.booking is not None or job.request.cards or job.blocked
    return job.state is State.PENDING and job.request.gpus > 0 and not tied


def is_packed(cards: Iterable[Card], active: Iterable[Job]) -> bool:
    """Return whether every card is wholly granted and cannot be preempted, which saves a pass."""
    grants = (grant for job in active if not job.preemptible for grant in job.grants)
    taken = {grant.device.uuid for grant in grants if not grant.partial}
    return all(card.uuid in taken for card in cards)


def with_newcomer(snapshot: Snapshot, job: Job, now: float) -> Snapshot:
    """Return the snapshot as it would be if the job were submitted to that box now."""
    backlog = snapshot.backlog.copy()
    if job.id in backlog.jobs:
        backlog.remove(job.id)
    backlog.add(replace(job, away=None, queued_at=now))
    return replace(snapshot, backlog=backlog)
