"""These functions build the fields that several JSON documents have in common."""

from datetime import UTC, datetime
from math import inf

from gpud.model.formats.json import Json
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Job
from gpud.model.options import ANY_HOST
from gpud.model.planning.estimates import Estimate
from gpud.model.planning.snapshot import Snapshot
from gpud.model.planning.view import Standing


def stamp(moment: float | None) -> str | None:
    """Format seconds since 1970 as a time in UTC, to the millisecond."""
    if moment is None or moment == inf:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def window(snapshot: Snapshot, host: str, now: float) -> Json | None:
    """Return the `WindowJson` of the box's maintenance window, if it has one."""
    if (found := snapshot.window) is None:
        return None
    return {
        "host": host,
        "by": found.by,
        "note": found.note,
        "cards": found.cards
        and [card.index for card in snapshot.cards if card.uuid in found.cards],
        "start": stamp(found.start),
        "end": stamp(found.end),
        "until_reboot": found.until_reboot,
        "stop": found.stop,
        "begun": found.has_begun(now),
    }


def estimate(estimate: Estimate | None) -> Json:
    return {
        "estimated_start": stamp(estimate.at if estimate else None),
        "estimate_is_guess": estimate.uncertain if estimate else None,
    }


def request(job: Job) -> Json:
    return {
        "gpus": job.request.gpus,
        "mig": job.request.mig,
        "gpu_mem": job.request.gpu_mem,
        "shared": job.request.shared,
        "model": job.request.model,
        "cards": job.request.cards,
        "cpus": job.request.cpus,
        "mem": job.request.mem,
        "time_limit": job.request.time_limit,
    }


def whereabouts(job: Job, own_host: str) -> Json:
    """Return where the job is. An offer counts as on the box that it names, if it names one."""
    asked = job.options.host
    host = own_host if job.away is None else job.away.host or (None if asked == ANY_HOST else asked)
    return {"host": host, "requested_host": asked, "remote": host != own_host}


def share(grant: Grant) -> Json | None:
    return {"memory": grant.memory, "memory_total": grant.device.memory} if grant.partial else None


def holder(job: Job) -> Json:
    return {
        "id": job.id,
        "kind": job.kind,
        "user": job.user,
        "name": job.name,
        "state": job.state,
        "started_at": stamp(job.attempt.started_at if job.attempt else None),
        "deadline": stamp(job.deadline),
        "preemptible": job.preemptible,
        "pausable": job.options.pausable,
        "loan": _loan(job),
        "pauses": job.lending.pauses,
        "paused_seconds": job.lending.paused_for,
    }


def _loan(job: Job) -> Json | None:
    if (loan := job.loan) is None:
        return None
    return {
        "borrower": loan.borrower,
        "borrower_user": loan.borrower_user,
        "method": loan.method,
        "phase": loan.phase,
        "since": stamp(loan.since),
        "until": stamp(loan.until),
        "then_stops": job.ending is not None,
    }


def standing(standing: Standing) -> Json:
    return {
        "user": standing.user,
        "weight": standing.weight,
        "usage_seconds": standing.usage,
        "cards_held": standing.cards_held,
        "score": standing.score,
    }
