"""These functions say what each process on a card means for the queue."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from gpud.model.cards.card import MIN_UNLISTED, Card
from gpud.model.cards.process import Process
from gpud.model.jobs.job import Job, Kind
from gpud.model.planning.policy import OutsidePolicy
from gpud.model.planning.snapshot import Role, Snapshot, Use

# The kernel keeps the first 15 bytes of a process's name.
_NAME_LENGTH = 15
_MPS_SERVER = "nvidia-cuda-mps-server"[:_NAME_LENGTH]
DISPLAY_SERVERS = frozenset(
    {
        *("X", "Xorg", "Xorg.bin", "Xwayland", "Hyprland", "sway", "weston", "cosmic-comp"),
        *("gnome-shell", "mutter", "kwin_x11", "kwin_wayland", "plasmashell", "cinnamon", "xfwm4"),
    }
)


def classify(cards: Iterable[Card], active: Mapping[int, Job], policy: OutsidePolicy) -> list[Use]:
    """Return every process on the cards, with its device and its role."""
    holders: defaultdict[str, list[Job]] = defaultdict(list)
    for job in active.values():
        for grant in job.grants:
            holders[grant.device.uuid].append(job)
    return [
        Use(process, device, _role(process, card, holders[device.uuid], policy))
        for card in cards
        if card.processes
        for device in card.devices
        for process in card.processes
        if process.device_uuid == device.uuid
    ]


def unlisted(cards: Iterable[Card], active: Mapping[int, Job]) -> dict[str, int]:
    """Return, by device, the memory that nothing accounts for, where that is enough to matter.

    Under WSL or in a container the driver may not list a job's processes, so whatever a running job
    was granted and is not seen to use may be that job's.
    """
    found = {}
    for card in cards:
        for uuid, memory in card.unlisted:
            for job in active.values():
                granted = sum(g.memory for g in job.grants_in_use if g.device.uuid == uuid)
                own = (p for p in card.processes if (p.job_id, p.device_uuid) == (job.id, uuid))
                # Only WSL hides what the holder of a reservation starts by hand.
                if job.kind is not Kind.RESERVATION or card.minor is None:
                    memory -= max(granted - sum(process.memory or 0 for process in own), 0)
            if memory >= MIN_UNLISTED:
                found[uuid] = memory
    return found


def outside_cards(snapshot: Snapshot) -> dict[str, float]:
    """Return the cards that each user is charged for outside the queue, each counted once."""
    occupied = {(use.process.user, use.device) for use in snapshot.outside_uses}
    cards: defaultdict[str, float] = defaultdict(float)
    for user, device in sorted(occupied, key=lambda pair: pair[1].uuid):
        if user is not None:
            cards[user] += device.fraction * snapshot.policy.weight_of(device.model)
    return dict(cards)


def _role(process: Process, card: Card, holders: list[Job], policy: OutsidePolicy) -> Role:
    if any(job.id == process.job_id for job in holders):
        return Role.JOB
    if _is_ignored(process, policy):
        return Role.BACKGROUND
    # A paused job is not charged, so it does not cover what its owner starts by hand.
    if any(job.uid == process.uid and job.loan is None for job in holders):
        return Role.HOLDER
    if card.exclusive and process.compute and process.name != _MPS_SERVER:
        return Role.OUTSIDE  # However small and idle it is, it keeps every other process out.
    return Role.BACKGROUND if _is_small_and_idle(process, policy) else Role.OUTSIDE


def _is_ignored(process: Process, policy: OutsidePolicy) -> bool:
    # Anyone can name a process Xorg, so the name counts only for one that does not compute.
    return (
        (process.name in DISPLAY_SERVERS and not process.compute)
        or any(process.name == name[:_NAME_LENGTH] for name in policy.ignore)
        or process.user in policy.ignore_users
    )


def _is_small_and_idle(process: Process, policy: OutsidePolicy) -> bool:
    return (
        process.memory is not None
        and process.memory < policy.idle_memory
        and process.idle_for is not None
        and process.idle_for >= policy.idle_after
    )
