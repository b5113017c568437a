"""The JSON that the API returns and `--json` prints. Fields are added, never changed or removed."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from math import inf
from typing import Any

from gpud import __version__
from gpud.model.card import Card, Device, Readings
from gpud.model.grant import Grant
from gpud.model.job import Job, User
from gpud.model.notice import Notice
from gpud.model.outlook import Estimate, Explanation
from gpud.model.quantities import format_ranges
from gpud.model.reason import Reason
from gpud.model.snapshot import Role, Snapshot, Use
from gpud.model.state import State
from gpud.model.view import Standing, View

Json = dict[str, Any]

_SAMPLE_COMMANDS = 10


def job(it: Job, reader: User, host: str, reason: Reason | None, start: Estimate | None) -> Json:
    private, preemption = it.is_open_to(reader), it.options.preemption
    return {
        "id": it.id,
        "kind": it.kind,
        "user": it.user,
        "name": it.name,
        "command": it.command if private else None,
        "state": it.state,
        "host": host,
        "request": _request(it),
        "reservation": it.parent,
        "booked_start": _time(it.booking.start if it.booking else None),
        "sweep": it.sweep and asdict(it.sweep),
        "task": it.task
        and {"index": it.task.index, "values": dict(it.task.values) if private else None},
        "priority": it.options.priority,
        "after": format_ranges(it.options.after) or None,
        "retries": it.options.retries,
        "service": it.options.service,
        "code": _code(it) if private else None,
        "snapshot": it.options.snapshot,
        "restarts": it.restarts,
        "restart_reason": it.setback and it.setback.text,
        "preemptible": preemption and {"signal": preemption.signal, "grace": preemption.grace},
        "gpus": [_gpu(grant.device) for grant in it.grants],
        "share": _share(it.grants[0]) if it.grants else None,
        "gpus_used": it.cards_used,
        "port": it.attempt.port if it.attempt and it.state.active and private else None,
        "exit_code": it.exit_code,
        "signal": it.signal,
        "reason": reason and reason.text,
        "reason_code": reason and reason.code,
        "submitted_at": _time(it.submitted_at),
        "started_at": _time(it.attempt.started_at if it.attempt else None),
        "finished_at": _time(it.finished_at),
        "deadline": _time(it.deadline),
        **_start(start),
        "cwd": it.cwd if private else None,
        "log": it.log if private else None,
    }


def dry_run(
    jobs: Sequence[Job], reason: Reason | None, starts: Mapping[int, Estimate | None]
) -> Json:
    last = starts.get(jobs[-1].id)
    return {
        "jobs": len(jobs),
        "commands": [it.command for it in jobs[:_SAMPLE_COMMANDS]],
        "request": _request(jobs[0]),
        "reason": reason and reason.text,
        "reason_code": reason and reason.code,
        **_start(starts.get(jobs[0].id)),
        "estimated_last_start": _time(last.at if last else None),
    }


def explanation(found: Explanation | None) -> Json:
    if found is None:
        return {"explanation": None}
    holders = [
        _holder(it.job) | {"estimated_end": _time(it.end.at), "estimate_is_guess": it.end.guessed}
        for it in found.holders
    ]
    ahead = [
        _standing(it.standing) | {"basis": it.basis, "ids": it.job_ids, "gpus": it.gpus}
        for it in found.rivals
    ]
    sooner = [
        {"change": it.change, "now": it.start is None} | _start(it.start)
        for it in found.alternatives
    ]
    return {
        "explanation": {
            "owner": _standing(found.standing),
            "holders": holders,
            "ahead": ahead,
            "ahead_is_complete": found.rivals_complete,
            "protected_at": _time(found.protected_at),
            "protection_put_off": found.protection_put_off,
            "sooner": sooner,
        }
    }


def notice(it: Notice) -> Json:
    return {"at": _time(it.at), "cursor": it.at, "job": it.job_id, "text": it.text}


def status(view: View, reader: User) -> Json:
    holders: defaultdict[str, list[Json]] = defaultdict(list)
    for held in sorted(view.snapshot.active.values(), key=lambda it: it.id):
        for grant in held.grants:
            holders[grant.device.uuid].append(
                _holder(held) | {"reservation": grant.parent, "share": _share(grant)}
            )
    uses: defaultdict[str, list[Use]] = defaultdict(list)
    for use in view.snapshot.uses:
        uses[use.device.uuid].append(use)
    waiting, booked = _waiting(view), view.snapshot.backlog.bookings.values()
    return {
        "host": view.host,
        "version": __version__,
        "you": reader.name,
        "driver": view.driver,
        "simulated": any(card.simulated for card in view.snapshot.cards),
        "fenced": view.fenced,
        "storage_error": view.storage_error,
        "cards": [
            _card(card, holders, uses) | _mig(card, view.snapshot) for card in view.snapshot.cards
        ],
        "power_budget": view.snapshot.policy.budget_watts,
        "power_committed": view.committed_watts,
        "running": len(view.snapshot.active),
        "waiting": {s.user: waiting[s.user] for s in view.standings if waiting[s.user]},
        "warned_idle": sorted(view.snapshot.warned.keys() & view.snapshot.active.keys()),
        "held": sum(
            n for (_, state), n in view.snapshot.backlog.counts.items() if state is State.HELD
        ),
        "bookings": [_booking(it, view) for it in sorted(booked, key=_booked_start)],
    }


def fairshare(view: View) -> list[Json]:
    weights = sum(standing.weight for standing in view.standings)
    usage = sum(standing.usage for standing in view.standings)
    waiting = _waiting(view)
    return [
        {
            "rank": rank,
            **_standing(standing),
            "fair_share": standing.weight / weights,
            "used_share": standing.usage / usage if usage else 0.0,
            "total_seconds": view.card_seconds.get(standing.user, 0.0),
            "waiting": waiting[standing.user],
        }
        for rank, standing in enumerate(view.standings, start=1)
    ]


def _waiting(view: View) -> Counter[str]:
    """By user, their pending jobs. A booking is not waiting: its time has not come."""
    backlog = view.snapshot.backlog
    pending = Counter(
        {user: n for (user, state), n in backlog.counts.items() if state is State.PENDING}
    )
    return pending - Counter(it.user for it in backlog.bookings.values())


def _standing(it: Standing) -> Json:
    return {
        "user": it.user,
        "weight": it.weight,
        "usage_seconds": it.usage,
        "cards_held": it.cards_held,
        "score": it.score,
    }


def _request(it: Job) -> Json:
    return {
        "gpus": it.request.gpus,
        "mig": it.request.mig,
        "gpu_mem": it.request.gpu_mem,
        "shared": it.request.shared,
        "model": it.request.model,
        "cards": it.request.cards,
        "cpus": it.request.cpus,
        "mem": it.request.mem,
        "time_limit": it.request.time_limit,
    }


def _code(it: Job) -> Json | None:
    if (code := it.options.code) is None:
        return None
    return {"commit": code.commit, "dirty": code.dirty, "changed": it.code_changed}


def _start(estimate: Estimate | None) -> Json:
    return {
        "estimated_start": _time(estimate.at if estimate else None),
        "estimate_is_guess": estimate.guessed if estimate else None,
    }


def _booked_start(it: Job) -> float:
    return it.booking.start if it.booking else 0


def _booking(it: Job, view: View) -> Json:
    return {
        "id": it.id,
        "user": it.user,
        "name": it.name,
        "request": _request(it),
        "booked_start": _time(_booked_start(it)),
        "deadline": _time(it.deadline),
        "firm": it.id in view.firm_bookings,
    }


def _time(moment: float | None) -> str | None:
    if moment is None or moment == inf:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _gpu(device: Device) -> Json:
    mig = device.profile and {"uuid": device.uuid, "profile": device.profile}
    return {"index": device.index, "uuid": device.card_uuid, "mig": mig}


def _share(grant: Grant) -> Json | None:
    return {"memory": grant.memory, "memory_total": grant.device.memory} if grant.partial else None


def _holder(it: Job) -> Json:
    return {
        "id": it.id,
        "kind": it.kind,
        "user": it.user,
        "name": it.name,
        "state": it.state,
        "started_at": _time(it.attempt.started_at if it.attempt else None),
        "deadline": _time(it.deadline),
        "preemptible": it.preemptible,
    }


def _card(card: Card, holders: dict[str, list[Json]], uses: dict[str, list[Use]]) -> Json:
    readings, reason = card.readings or Readings(), card.out_of_service

    def occupancy(uuid: str) -> Json:
        state = "granted" if holders[uuid] else "free"
        if state == "free" and any(use.role is Role.OUTSIDE for use in uses[uuid]):
            state = "outside"
        if reason is not None:
            state = "drained" if reason.code == "drained" else "down"
        processes = [_process(use) for use in uses[uuid]]
        return {"state": state, "holders": holders[uuid], "processes": processes}

    slices = [
        {
            "uuid": s.uuid,
            "profile": s.profile,
            "start": s.place and s.place.start,
            "size": s.place and s.place.size,
            "memory_used": s.memory_used,
            "memory_total": s.memory,
        }
        | occupancy(s.uuid)
        for s in sorted(card.slices, key=lambda s: s.place.start if s.place else 0)
    ]
    return {
        "index": card.index,
        "uuid": card.uuid,
        "name": card.name,
        "simulated": card.simulated,
        **occupancy(card.uuid),
        **({"state": "mig"} if card.mig_mode and reason is None else {}),
        "reason": reason and reason.text,
        "reason_code": reason and reason.code,
        "utilization": readings.utilization,
        "memory_used": readings.memory_used,
        "memory_total": card.memory,
        "temperature": readings.temperature,
        "power": readings.power,
        "power_limit": readings.power_limit,
        "slices": slices,
    }


def _mig(card: Card, snapshot: Snapshot) -> Json:
    policy = snapshot.policy.mig
    cut = "on_demand" if policy.cuts_on_demand(card) else "layout"
    errors = (error for it, error in snapshot.failed_cuts.items() if it.card_uuid == card.uuid)
    return {
        "cut_by_gpud": cut if policy.hands_over(card) else None,
        "cut_error": next(errors, None),
        "slots": max((p.size + start for p in card.profiles for start in p.starts), default=None),
        "profiles": [profile.name for profile in card.profiles],
    }


def _process(use: Use) -> Json:
    return {
        "pid": use.process.pid,
        "user": use.process.user,
        "name": use.process.name,
        "memory": use.process.memory,
        "container": use.process.container,
        "role": use.role,
        "job": use.process.job_id,
        "idle_seconds": use.process.idle_for,
    }
