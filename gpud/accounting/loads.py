"""This module divides one poll's readings among those who are on each device."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpud.model.cards.card import Card, Device
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Job, Kind
from gpud.model.planning.snapshot import Role, Snapshot, Use
from gpud.model.usage.span import HolderKind, Load


class _Gauges(NamedTuple):
    """These are the readings that belong to one holder of one device."""

    memory: int | None = None
    utilization: float | None = None
    idle: bool = False


def loads(snapshot: Snapshot) -> list[Load]:
    """Return a load for every grant, and for every user who is on a device without a grant.

    A paused job has none, and the memory that it leaves on its card counts for nobody.
    """
    cards = {card.uuid: card for card in snapshot.cards}
    paused = {job.id: job for job in snapshot.active.values() if job.loan}
    uses: defaultdict[str, list[Use]] = defaultdict(list)
    for use in snapshot.uses:
        if use.process.job_id not in paused:
            uses[use.device.uuid].append(use)
    running = (job for job in snapshot.active.values() if job.id not in paused)
    held = [(job, grant) for job in running for grant in job.grants]
    frozen = {g.device.uuid: g.memory for job in paused.values() for g in job.grants_in_use}
    found = []
    for job, grant in held:
        on_device = uses[grant.device.uuid]
        gauges = _of_device(cards.get(grant.device.card_uuid), grant.device, snapshot, on_device)
        if gauges.memory and grant.device.uuid in frozen:
            gauges = gauges._replace(memory=max(gauges.memory - frozen[grant.device.uuid], 0))
        if grant.partial:
            siblings = [
                (holder, other)
                for holder, other in held
                if (other.device, other.parent) == (grant.device, grant.parent)
            ]
            gauges = _of_share(job, grant, siblings, gauges, on_device, snapshot)
        found.append(held_load(job, grant, *gauges))
    for uuid, on_device in uses.items():
        granted = (grant for _, grant in held if grant.device.uuid == uuid and grant.parent is None)
        found += _outside(on_device, sum(grant.fraction for grant in granted))
    return found


def held_load(
    job: Job,
    grant: Grant,
    memory: int | None = None,
    utilization: float | None = None,
    idle: bool = False,
) -> Load:
    assert job.attempt is not None
    kind = HolderKind.GRANTED if grant.parent is None else HolderKind.INSIDE
    who = job.attempt.token, grant.device, grant.fraction, job.user, job.id
    return Load(kind, *who, memory, utilization, idle)


def _of_device(
    card: Card | None, device: Device, snapshot: Snapshot, uses: Sequence[Use]
) -> _Gauges:
    """Return the device's own readings, less the memory of processes that are not the holder's.

    They also cover a container's processes, which may not be visible.
    """
    if card is None or card.readings is None:
        return _Gauges()
    memory, utilization = card.readings.memory_used, card.readings.utilization
    if device.profile is not None:
        piece = next((piece for piece in card.slices if piece.uuid == device.uuid), None)
        memory, utilization = (piece.memory_used, piece.engines.graphics) if piece else (None, None)
    others = (use for use in uses if use.role in (Role.BACKGROUND, Role.OUTSIDE))
    foreign = sum(use.process.memory or 0 for use in others)
    idle = snapshot.idle.get(device.uuid, 0) > 0
    return _Gauges(memory and max(memory - foreign, 0), utilization, idle)


def _of_share(
    job: Job,
    grant: Grant,
    siblings: Sequence[tuple[Job, Grant]],
    whole: _Gauges,
    uses: Sequence[Use],
    snapshot: Snapshot,
) -> _Gauges:
    """Return the readings of a job's own processes on a shared device.

    What a user starts by hand counts for the first of their shares. If no holder's process is
    visible, the device's readings are divided by the size of each share.
    """
    if not any(use.role in (Role.JOB, Role.HOLDER) for use in uses):
        part = grant.memory / sum(other.memory for _, other in siblings)
        memory, utilization, idle = whole
        return _Gauges(memory and int(memory * part), utilization and utilization * part, idle)
    family = {job.id, *(other.id for other in snapshot.active.values() if other.parent == job.id)}
    theirs = (other for other, _ in siblings if other.uid == job.uid and other.parent is None)
    first = min(theirs, key=lambda other: (other.kind is Kind.JOB, other.id), default=None)
    return _of_processes(
        [
            use
            for use in uses
            if (use.role is Role.JOB and use.process.job_id in family)
            or (use.role is Role.HOLDER and job is first and use.process.uid == job.uid)
        ]
    )


def _of_processes(uses: Sequence[Use]) -> _Gauges:
    sizes = [use.process.memory for use in uses]
    rates = [use.process.utilization for use in uses]
    return _Gauges(
        None if None in sizes else sum(filter(None, sizes)),
        None if None in rates else min(sum(filter(None, rates)), 1),
        all(use.process.busy is False for use in uses),
    )


def _outside(uses: Sequence[Use], granted: float) -> Iterator[Load]:
    """Yield the loads of outside users.

    They hold only what is not granted, so that no part of a card is counted twice.
    """
    by_user = defaultdict(list)
    for use in (use for use in uses if use.role is Role.OUTSIDE):
        by_user[use.process.user or "unknown"].append(use)
    for user, own in by_user.items():
        device = own[0].device
        holder = f"{user} on {device.uuid}"
        fraction = max(device.fraction - granted, 0) / len(by_user)
        yield Load(HolderKind.OUTSIDE, holder, device, fraction, user, None, *_of_processes(own))
