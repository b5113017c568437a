"""These functions build the JSON for a job, for a dry run and for the answer to `gpud why`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from gpud.model.cards.card import Device
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import format_ranges
from gpud.model.jobs import events as job_events
from gpud.model.jobs.job import Job, User
from gpud.model.jobs.notice import Notice
from gpud.model.jobs.state import State
from gpud.model.planning.estimates import Estimate, Explanation, Room
from gpud.model.reason import Reason
from gpud.model.sweep import Sweep
from gpud.presentation.fields import estimate, holder, request, share, stamp, standing, whereabouts

_MAX_COMMANDS = 10


def job(
    job: Job,
    reader: User,
    host: str,
    reason: Reason | None,
    start: Estimate | None,
    lenders: Sequence[Job] = (),
) -> Json:
    """Return the job's `JobJson`. Only its owner and admins may read the private fields."""
    private, preemption, slurm = job.is_open_to(reader), job.options.preemption, job.options.slurm
    return {
        **holder(job),
        "command": job.command if private else None,
        **whereabouts(job, host),
        "cancel_asked": job.away is not None and job.away.cancelled_by is not None,
        "held_by": job.held_by if job.state is State.HELD else None,
        "request": request(job),
        "reservation": job.parent,
        "booked_start": stamp(job.booking.start if job.booking else None),
        "sweep": job.sweep and _sweep(job.sweep),
        "task": job.task
        and {"index": job.task.index, "values": dict(job.task.values) if private else None},
        "priority": job.options.priority,
        "after": format_ranges(job.options.after) or None,
        "after_any": format_ranges(job.options.after_any) or None,
        "earliest_start": stamp(job.options.start),
        "retries": job.options.retries,
        "stop": {
            "signal": job.options.signal,
            "grace": job.options.grace,
            "warn": job.options.warn,
        },
        "requeue": job.options.requeue,
        "requeues": job.requeues,
        "rerun_of": job.rerun_of,
        "programs": job.options.programs if private else None,
        "service": job.options.service,
        "code": _code(job) if private else None,
        "snapshot": job.options.snapshot,
        "notify": job.options.notify,
        "restarts": job.restarts,
        "restart_reason": job.setback and job.setback.text,
        "preemption": preemption and {"signal": preemption.signal, "grace": preemption.grace},
        "gpus": [_gpu(grant.device) for grant in job.grants],
        "share": share(job.grants[0]) if job.grants else None,
        "lenders": [
            {"id": lender.id, "user": lender.user, "card": lender.grants[0].device.index}
            for lender in lenders
        ],
        "gpus_used": job.cards_used,
        "port": job.attempt.port if job.attempt and job.state.in_progress and private else None,
        "exit_code": job.exit_code,
        "signal": job.signal,
        "reason": reason and reason.text,
        "reason_code": reason and reason.code,
        "submitted_at": stamp(job.submitted_at),
        "finished_at": stamp(job.finished_at),
        **estimate(start),
        "room_on": [],
        "cwd": job.cwd if private else None,
        "log": job.log if private else None,
        "error_log": job.options.error_log if private else None,
        "slurm": slurm and {"tasks": slurm.tasks, "requeue": slurm.requeue},
    }


def events(job: Job, reader: User | None) -> Json:
    """Return who did what to the job. Only its owner and admins may read each `detail`."""
    private = reader is not None and job.is_open_to(reader)
    return {
        "events": [
            {"kind": e.kind, "at": stamp(e.at), "by": e.by, "detail": e.detail if private else None}
            for e in job_events.of(job)
        ]
    }


def in_brief(job: Job, start: Estimate | None) -> tuple[int, str, int, int | None, bool]:
    """Return what tells the job from similar ones, as a tuple because there can be thousands."""
    at = None if start is None else round(start.at)
    waits_since = job.queued_at if job.restarts else job.submitted_at
    return job.id, job.name, int(waits_since), at, start is not None and start.uncertain


def dry_run(
    jobs: Sequence[Job], reason: Reason | None, starts: Mapping[int, Estimate | None]
) -> Json:
    last = starts.get(jobs[-1].id)
    return {
        "jobs": len(jobs),
        "commands": [job.command for job in jobs[:_MAX_COMMANDS]],
        "request": request(jobs[0]),
        "reason": reason and reason.text,
        "reason_code": reason and reason.code,
        **estimate(starts.get(jobs[0].id)),
        "estimated_last_start": stamp(last.at if last else None),
    }


def explanation(found: Explanation | None) -> Json:
    if found is None:
        return {"explanation": None}
    holders = [
        holder(other.job)
        | {"estimated_end": stamp(other.end.at), "estimate_is_guess": other.end.uncertain}
        for other in found.holders
    ]
    ahead = [
        standing(rival.standing) | {"basis": rival.basis, "ids": rival.job_ids, "gpus": rival.gpus}
        for rival in found.rivals
    ]
    sooner = [
        {"change": option.change, "now": option.start is None} | estimate(option.start)
        for option in found.alternatives
    ]
    return {
        "explanation": {
            "owner": standing(found.standing),
            "holders": holders,
            "ahead": ahead,
            "ahead_is_complete": found.rivals_complete,
            "protected_at": stamp(found.protected_at),
            "protection_put_off": found.protection_put_off,
            "sooner": sooner,
        }
    }


def left_out(reasons: Mapping[str, Sequence[int]]) -> Json:
    """Return the failed jobs that a rerun did not repeat, and why."""
    return {"left_out": [{"ids": ids, "reason": reason} for reason, ids in reasons.items()]}


def rooms(found: Sequence[Room]) -> Json:
    return {"room_on": list(map(asdict, found))}


def notice(notice: Notice) -> Json:
    return {"at": stamp(notice.at), "cursor": notice.at, "job": notice.job_id, "text": notice.text}


def _sweep(sweep: Sweep) -> Json:
    return {name: getattr(sweep, name) for name in sweep.__dataclass_fields__}


def _code(job: Job) -> Json | None:
    if (code := job.options.code) is None:
        return None
    return {"commit": code.commit, "dirty": code.dirty, "changed": job.code_changed}


def _gpu(device: Device) -> Json:
    mig = device.profile and {"uuid": device.uuid, "profile": device.profile}
    return {"index": device.index, "uuid": device.card_uuid, "mig": mig}
