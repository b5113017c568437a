"""The driver does not limit the memory of jobs that share a card, so gpud watches it."""

from collections.abc import Iterator
from dataclasses import replace

from gpud.model.cards.card import nominal_memory
from gpud.model.cards.shares import advised_gpu_mem
from gpud.model.formats.quantities import format_jobs, format_size, to_ranges
from gpud.model.jobs.job import Ending, Kind
from gpud.model.jobs.loan import MARGIN, Method
from gpud.model.jobs.state import State
from gpud.model.planning.action import Stop, WarnOfMemory
from gpud.model.planning.snapshot import Snapshot
from gpud.model.reason import Reason
from gpud.scheduling import preemption
from gpud.scheduling.resources import holders
from gpud.scheduling.resources.holders import NEGLIGIBLE, DeviceHolder


def review(snapshot: Snapshot) -> Iterator[WarnOfMemory | Stop]:
    """Warn the jobs that use more than their share, and stop as few as keeps the others safe."""
    sharers = [job for job in snapshot.active.values() if any(g.partial for g in job.grants)]
    if not sharers or not snapshot.uses:
        return
    cards = {card.uuid: card for card in snapshot.cards}
    background = holders.background_memory(snapshot)
    stopped: set[int] = set()
    for parent in sorted({job.parent for job in sharers}, key=lambda parent: parent or 0):
        for uuid, on_device in holders.by_device(snapshot, parent).items():
            device = on_device[0].grant.device
            if device.card_uuid in snapshot.unconfirmed:
                continue
            running = (holder for holder in on_device if holder.job.state is State.RUNNING)
            staying = [holder for holder in running if holder.job.id not in stopped]
            for holder in (holder for holder in staying if _is_over(holder, holder.used)):
                stoppable = _is_over(holder, _counted_memory(holder, snapshot))
                yield WarnOfMemory(holder.job.id, holder.used, _advice(holder), stoppable)
            staying += filter(None, map(_as_frozen_share, on_device))
            room = holders.capacity(device, cards.get(device.card_uuid), background[uuid])
            for stop in _make_room(staying, room, snapshot):
                stopped.add(stop.job_id)
                yield stop


def _as_frozen_share(holder: DeviceHolder) -> DeviceHolder | None:
    """Return a frozen lender as a share that has just what it uses, so that it is never stopped."""
    if (loan := holder.job.loan) is None or loan.method is not Method.FREEZE:
        return None
    memory = max(loan.memory, holder.used) + MARGIN
    return replace(holder, grant=replace(holder.grant, memory=memory))


def _is_over(holder: DeviceHolder, memory: int) -> bool:
    return holder.grant.partial and memory > holder.grant.memory + NEGLIGIBLE


def _counted_memory(holder: DeviceHolder, snapshot: Snapshot) -> int:
    """Return the memory that counts against a holder.

    What is started by hand counts against a reservation, unless ending it would stop its jobs and
    leave those processes running.
    """
    if holder.job.kind is not Kind.RESERVATION:
        return holder.own
    has_jobs = any(job.parent == holder.job.id for job in snapshot.active.values())
    return (
        holder.own
        if has_jobs and not snapshot.policy.outside.stop_after_reservation
        else holder.used
    )


def _make_room(staying: list[DeviceHolder], room: int, snapshot: Snapshot) -> Iterator[Stop]:
    """Yield stops until the shares that are left fit in the device's memory."""
    used = {holder.job.id: _counted_memory(holder, snapshot) for holder in staying}
    while len(staying) > 1 and sum(max(h.grant.memory, used[h.job.id]) for h in staying) > room:
        over = [holder for holder in staying if _is_over(holder, used[holder.job.id])]
        if not over:
            return
        leaver = culprit = max(over, key=lambda holder: used[holder.job.id] - holder.grant.memory)
        others = [holder for holder in staying if holder is not culprit]
        first = min(others, key=lambda holder: preemption.device_order(holder.job))
        if first.job.preemptible and not culprit.job.preemptible:
            leaver, ending = first, preemption.preempt(first.job, culprit.job).ending
        else:
            neighbours = format_jobs(to_ranges(holder.job.id for holder in others))
            text = (
                f"it used {format_size(culprit.used)} of card memory but asked for "
                f"{format_size(culprit.grant.memory)}, which left too little for {neighbours}. "
                f"Next time, {_advice(culprit)}"
            )
            ending = Ending(State.FAILED, Reason("over_gpu_mem", text))
        staying = [holder for holder in staying if holder is not leaver]
        yield from (Stop(job_id, ending) for job_id in _to_stop(leaver, snapshot))


def _to_stop(holder: DeviceHolder, snapshot: Snapshot) -> list[int]:
    """Return the jobs to stop. A reservation is spared if it is enough to stop jobs inside it."""
    inner = holders.by_device(snapshot, holder.job.id).get(holder.grant.device.uuid, [])
    over = [child for child in inner if child.used > child.grant.memory]
    enough = over and not _is_over(
        holder, _counted_memory(holder, snapshot) - sum(child.used for child in over)
    )
    return [child.job.id for child in over] if enough else [holder.job.id]


def _advice(holder: DeviceHolder) -> str:
    enough = advised_gpu_mem(holder.used)
    if enough >= nominal_memory(holder.grant.device.memory):
        return "ask for a whole card, without --shared"
    return f"ask for --gpu-mem {format_size(enough)}"
