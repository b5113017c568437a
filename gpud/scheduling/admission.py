"""Refuse at once what could never start, and say what the box does offer."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gpud.model.card import Card, Device, sold_as
from gpud.model.errors import Forbidden, OverLimit, Refused
from gpud.model.job import Job, Kind, User
from gpud.model.quantities import MIB, count, format_ids, format_size
from gpud.model.request import Request
from gpud.model.snapshot import Box, Line, Snapshot
from gpud.model.state import State
from gpud.scheduling.matching import candidates, suits

# Every plan visits every line, so one user must not be able to make thousands.
MOST_LINES = 200
# Live jobs are held in memory, and listed in one answer.
MOST_COMMAND_BYTES = 64 * MIB


def admit(snapshot: Snapshot, user: User, request: Request, parent: Job | None) -> None:
    _check_backlog(snapshot, Line(user.name, parent.id if parent else None, request.shape))
    _check_box(snapshot.box, request)
    if parent is None:
        _check_cards(snapshot.cards, request)
        _check_cap(snapshot.policy.cap(user.name), request)
    else:
        _check_parent(user, parent)
        _check_inside(snapshot.cards, request, parent)


def admit_command(command: Sequence[str], queued: int) -> None:
    """`queued` is the size of the commands of the user's unfinished jobs."""
    if queued + sum(map(len, command)) > MOST_COMMAND_BYTES:
        raise OverLimit(
            f"your unfinished jobs' commands add up to {format_size(MOST_COMMAND_BYTES)}, "
            "which is the limit: pass long lists in a file"
        )


def _check_backlog(snapshot: Snapshot, line: Line) -> None:
    own = [len(jobs) for other, jobs in snapshot.lines.items() if other.user == line.user]
    if sum(own) >= snapshot.policy.waiting_jobs:
        raise OverLimit(
            f"you have {count(sum(own), 'job')} waiting, which is the limit: "
            "let some start, or ask an admin to raise [limits] waiting_jobs"
        )
    if len(own) >= MOST_LINES and line not in snapshot.lines:
        raise OverLimit(
            f"your waiting jobs make {MOST_LINES} different requests, which is the limit: "
            "round --gpu-mem and --mem to fewer values"
        )


def _check_box(box: Box, request: Request) -> None:
    if request.cpus and request.cpus > box.cpus:
        raise Refused(f"--cpus {request.cpus} can never be met: this box has {box.cpus}")
    if request.mem and request.mem > box.memory:
        asked, there = format_size(request.mem), format_size(box.memory)
        raise Refused(f"--mem {asked} can never be met: this box has {there}")


def _check_cards(cards: Sequence[Card], request: Request) -> None:
    indices = sorted(card.index for card in cards)
    if unknown := [index for index in request.cards if index not in indices]:
        raise Refused(f"there is no card {unknown[0]}: this box has {', '.join(map(str, indices))}")
    devices = [device for card in cards for device in card.devices]
    if request.gpus == 0 or candidates(devices, request):
        return
    whole = (device for card in cards for device in replace(card, mig_mode=False).devices)
    if request.mig is None and candidates(whole, request):
        sliced = format_ids(card.index for card in cards if card.mig_mode)
        raise Refused(
            f"{request.describe()} cannot be granted while card {sliced} is in MIG mode\n"
            f"This box has {_offer(devices)}"
        )
    mixed = sum(suits(device, request) for device in devices) >= request.gpus
    raise Refused(
        f"{request.describe()} can never be granted here"
        + (", as the cards of one job are of one model" if mixed else "")
        + f"\nThis box has {_offer(devices)}"
    )


def _check_cap(cap: int | None, request: Request) -> None:
    if cap is not None and request.gpus > cap:
        raise Refused(f"you may hold {count(cap, 'card')} at a time: an admin can raise max_gpus")


def _check_parent(user: User, parent: Job) -> None:
    if parent.kind is not Kind.RESERVATION:
        raise Refused(f"{parent.id} is a {parent.kind}, and --in takes a reservation")
    if parent.uid != user.uid:
        raise Forbidden(f"reservation {parent.id} belongs to {parent.user}")
    if parent.state not in (State.PENDING, State.RUNNING):
        raise Refused(f"reservation {parent.id} has ended: make another with `gpud reserve`")


def _check_inside(cards: Sequence[Card], request: Request, parent: Job) -> None:
    devices = [grant.device for grant in parent.grants] or [
        device for card in cards for device in card.devices if suits(device, parent.request)
    ]
    if request.gpus > parent.request.gpus or (
        request.gpus and not candidates(devices, request, reserved=True)
    ):
        holds = _offer(devices) if parent.grants else parent.request.describe()
        raise Refused(f"{request.describe()} cannot fit in reservation {parent.id}: it has {holds}")
    for flag, asked, reserved in (
        ("--cpus", request.cpus, parent.request.cpus),
        ("--mem", request.mem, parent.request.mem),
    ):
        if asked and reserved and asked > reserved:
            raise Refused(f"{flag} asks for more than reservation {parent.id} has")


def _offer(devices: Sequence[Device]) -> str:
    kinds = Counter(
        f"--mig {device.profile}"
        if device.profile
        else f"{device.model} ({format_size(sold_as(device.memory))})"
        for device in devices
    )
    return ", ".join(f"{n} x {kind}" for kind, n in kinds.items()) or "no card or slice to grant"
