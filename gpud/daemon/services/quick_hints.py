"""This finds the flags with which a waiting job would get a kept or a lent card now."""

from collections.abc import Mapping
from dataclasses import replace

from gpud.daemon.state.any_box import AnyBox
from gpud.model.edits import Edit
from gpud.model.errors import GpudError
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import format_duration, format_size
from gpud.model.jobs.job import Job
from gpud.model.planning.policy import Policy
from gpud.model.request import RequestChanges
from gpud.scheduling import edits
from gpud.scheduling.quick_hint import quick_hint


def could_help(policy: Policy, active: Mapping[int, Job]) -> bool:
    """Return False if it is certain, without a snapshot, that no job would get a hint."""
    return policy.quick.cards > 0 or any(job.options.pausable for job in active.values())


def find(box: AnyBox, job: Job, now: float, *, is_draft: bool) -> Json | None:
    """Return the job's `QuickHintJson`. A draft is the job of a dry run, which is in no queue."""
    snapshot = box.snapshot(now)
    if is_draft:
        snapshot = replace(snapshot, backlog=snapshot.backlog.copy())
        snapshot.backlog.add(job)
    if (hint := quick_hint(snapshot, job, now)) is None:
        return None
    flags, changes = [], RequestChanges()
    if hint.time_limit is not None:
        flags.append(f"--time {format_duration(hint.time_limit)}")
        changes["time_limit"] = hint.time_limit
    if hint.gpu_mem is not None:
        flags.append(f"--shared --gpu-mem {format_size(hint.gpu_mem)}")
        changes |= {"shared": True, "gpu_mem": hint.gpu_mem}
    try:
        # The admin's limits may forbid a request that the planner could serve.
        edits.apply(snapshot, Edit((job.id,), changes), {job.id: job}, now)
    except GpudError:
        return None
    return {"flags": " ".join(flags), **hint._asdict()}
