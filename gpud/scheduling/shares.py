"""Jobs that time-slice a card. The driver limits none of them, so their memory is watched."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil

from gpud.model.action import Overdrawn, Stop
from gpud.model.card import Card, Device, sold_as
from gpud.model.grant import Grant
from gpud.model.job import Ending, Job, Kind
from gpud.model.quantities import GIB, MIB, format_ids, format_size
from gpud.model.reason import Reason
from gpud.model.snapshot import Role, Snapshot, Use
from gpud.model.state import State

# A display server keeps a few MiB on every card, which must not stop a 24G card from meeting 24G.
NEGLIGIBLE = 64 * MIB
_HEADROOM = 1.1
_BY_HAND_GOES_TO = {Kind.RESERVATION: 0, Kind.RUN: 1, Kind.JOB: 2}


@dataclass(slots=True)
class Hold:
    """One job's grant on a device, and what is seen of it there."""

    job: Job
    grant: Grant
    used: int = 0
    own: int = 0
    """The part of `used` that it answers for. A job cannot help what its owner starts by hand."""

    @property
    def memory(self) -> int:
        """What others cannot have."""
        return max(self.grant.memory, self.used)

    @property
    def leaving_order(self) -> tuple[bool, bool, float]:
        """Spare-time jobs come first: any that are leaving, then the least work to lose."""
        started = self.job.attempt.started_at if self.job.attempt else 0
        return not self.job.preemptible, self.job.state is State.RUNNING, -started


def holds(snapshot: Snapshot, parent: int | None) -> defaultdict[str, list[Hold]]:
    """By device, those of the box's own jobs, or of the jobs in one reservation."""
    found: defaultdict[str, list[Hold]] = defaultdict(list)
    for job in snapshot.active.values():
        for grant in job.grants if job.parent == parent else ():
            found[grant.device.uuid].append(Hold(job, grant))
    for use in snapshot.uses:
        if use.role is Role.JOB or (use.role is Role.HOLDER and parent is None):
            _attribute(use, found.get(use.device.uuid, []), snapshot)
    return found


def background(snapshot: Snapshot) -> Counter[str]:
    """By device, the memory of display servers and their like."""
    found: Counter[str] = Counter()
    for use in snapshot.uses:
        if use.role is Role.BACKGROUND:
            found[use.device.uuid] += use.process.memory or 0
    return found


def capacity(device: Device, card: Card | None, in_background: int) -> int:
    """What the shares of a device may add up to."""
    reserved = card.memory_reserved if card is not None and device.profile is None else 0
    return device.memory - reserved - in_background


def review(snapshot: Snapshot) -> Iterator[Overdrawn | Stop]:
    """Warn those over their amount, and stop as few as keeps every neighbour's amount safe."""
    sharers = [job for job in snapshot.active.values() if any(g.partial for g in job.grants)]
    if not sharers or not snapshot.uses:
        return
    cards, furniture = {card.uuid: card for card in snapshot.cards}, background(snapshot)
    stopped: set[int] = set()
    for parent in sorted({job.parent for job in sharers}, key=lambda parent: parent or 0):
        for uuid, on_device in holds(snapshot, parent).items():
            device = on_device[0].grant.device
            room = capacity(device, cards.get(device.card_uuid), furniture[uuid])
            staying = [h for h in on_device if h.job.state is State.RUNNING]
            staying = [h for h in staying if h.job.id not in stopped]
            for hold in staying:
                if _is_over(hold, hold.used):
                    yield Overdrawn(hold.job.id, hold.used, _advice(hold))
            for stop in _relieve(staying, room, snapshot):
                stopped.add(stop.job_id)
                yield stop


def _attribute(use: Use, on_device: Sequence[Hold], snapshot: Snapshot) -> None:
    memory = use.process.memory or 0
    if use.role is Role.JOB:
        job = snapshot.active.get(use.process.job_id or 0)
        for hold in on_device if job else ():
            if job is not None and hold.job.id in (job.id, job.parent):
                hold.used += memory
                hold.own += memory
        return
    # Nothing says which of a user's holds a process started by hand is meant for, so they pool.
    theirs = [hold for hold in on_device if hold.job.uid == use.process.uid]
    theirs.sort(key=lambda hold: _BY_HAND_GOES_TO[hold.job.kind])
    theirs = [hold for hold in theirs if hold.job.kind is not Kind.JOB] or theirs
    for hold in reversed(theirs):
        part = memory if hold is theirs[0] else min(memory, max(hold.grant.memory - hold.used, 0))
        hold.used += part
        hold.own += part if hold.job.kind is Kind.RESERVATION else 0
        memory -= part


def _is_over(hold: Hold, memory: int) -> bool:
    return hold.grant.partial and memory > hold.grant.memory + NEGLIGIBLE


def _relieve(staying: list[Hold], room: int, snapshot: Snapshot) -> Iterator[Stop]:
    while len(staying) > 1 and sum(hold.memory for hold in staying) > room:
        over = [hold for hold in staying if _is_over(hold, hold.own)]
        if not over:
            return
        leaver = culprit = max(over, key=lambda hold: hold.own - hold.grant.memory)
        others = [hold for hold in staying if hold is not culprit]
        first = min(others, key=lambda hold: hold.leaving_order)
        if first.job.preemptible and not culprit.job.preemptible:
            text = f"displaced by {culprit.job.kind} {culprit.job.id}"
            leaver, ending = first, Ending(State.PENDING, Reason("displaced", text))
        else:
            text = (
                f"it used {format_size(culprit.used)} of its {format_size(culprit.grant.memory)}, "
                f"which endangered job {format_ids(hold.job.id for hold in others)}: "
                f"{_advice(culprit)}"
            )
            ending = Ending(State.FAILED, Reason("over_gpu_mem", text))
        staying = [hold for hold in staying if hold is not leaver]
        yield from (Stop(job_id, ending) for job_id in _answerable(leaver, snapshot))


def _answerable(hold: Hold, snapshot: Snapshot) -> list[int]:
    """A reservation is spared where it is enough to stop the jobs inside it that overdraw."""
    inner = holds(snapshot, hold.job.id).get(hold.grant.device.uuid, [])
    over = [it for it in inner if it.used > it.grant.memory]
    enough = over and not _is_over(hold, hold.own - sum(it.used for it in over))
    return [it.job.id for it in over] if enough else [hold.job.id]


def _advice(hold: Hold) -> str:
    enough = ceil(hold.used * _HEADROOM / GIB) * GIB
    if enough >= sold_as(hold.grant.device.memory):
        return "ask for a whole card, without --shared"
    return f"ask for --gpu-mem {format_size(enough)}"
