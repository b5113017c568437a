"""A job that gives no --mem gets the admin's amount of host memory for each card that it has."""

from dataclasses import replace

from gpud.model.formats.quantities import GIB, MIB
from gpud.model.jobs.job import Job, Kind
from gpud.model.planning.snapshot import Snapshot
from gpud.model.request import Request
from gpud.scheduling.resources.limits import host_memory_for_cards
from gpud.scheduling.resources.matching import suits
from gpud.scheduling.resources.slices import all_devices, as_planned

# Python with CUDA needs a few GiB, however small its part of a card is.
_LEAST_FOR_A_PART = 4 * GIB


def with_default(snapshot: Snapshot, job: Job, parent: Job | None) -> Job:
    """Return the job with the default filled in. A reservation gets none, but its jobs do."""
    request = job.request
    if request.mem or not request.gpus or job.kind is Kind.RESERVATION:
        return job
    if not (per_card := snapshot.policy.mem_per_card(snapshot.cards, snapshot.box.memory)):
        return job
    # In a reservation of a part of a card, a job that asks for a card gets that part.
    asked = parent.request if parent and not (request.mig or request.shared) else request
    each = max(per_card * _part_of_a_card(snapshot, asked), min(per_card, _LEAST_FOR_A_PART))
    if parent and parent.request.mem and parent.request.gpus:
        each = min(each, parent.request.mem / parent.request.gpus)
    room = snapshot.box.memory - host_memory_for_cards(snapshot, request)
    if (mem := int(min(each * request.gpus, room)) // MIB * MIB) <= 0:
        return job
    return replace(job, request=replace(request, mem=mem, mem_is_default=True))


def _part_of_a_card(snapshot: Snapshot, request: Request) -> float:
    """Return the largest part of one card that the request may be given."""
    devices = (device for device in all_devices(as_planned(snapshot)) if suits(device, request))
    share = request.gpu_mem if request.shared else None
    parts = (d.fraction * (min(share / d.memory, 1) if share and d.memory else 1) for d in devices)
    return max(parts, default=1.0)
