"""The JSON that the API returns and `--json` prints. Fields are added, never changed or removed."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from gpud import __version__
from gpud.model.card import Card, Device, Readings
from gpud.model.job import Job, User
from gpud.model.reason import Reason
from gpud.model.snapshot import Role, Use
from gpud.model.view import View

Json = dict[str, Any]


def job(it: Job, reader: User, host: str, reason: Reason | None) -> Json:
    private = it.is_open_to(reader)
    return {
        "id": it.id,
        "kind": it.kind,
        "user": it.user,
        "name": it.name,
        "command": it.command if private else None,
        "state": it.state,
        "host": host,
        "request": {
            "gpus": it.request.gpus,
            "mig": it.request.mig,
            "gpu_mem": it.request.gpu_mem,
            "model": it.request.model,
            "cards": it.request.cards,
            "cpus": it.request.cpus,
            "mem": it.request.mem,
            "time_limit": it.request.time_limit,
        },
        "reservation": it.parent,
        "gpus": [_gpu(grant.device) for grant in it.grants],
        "exit_code": it.exit_code,
        "signal": it.signal,
        "reason": reason and reason.text,
        "reason_code": reason and reason.code,
        "submitted_at": _time(it.submitted_at),
        "started_at": _time(it.attempt.started_at if it.attempt else None),
        "finished_at": _time(it.finished_at),
        "deadline": _time(it.deadline),
        "estimated_start": None,
        "log": it.log if private else None,
    }


def status(view: View, reader: User) -> Json:
    holders: defaultdict[str, list[Json]] = defaultdict(list)
    for held in sorted(view.snapshot.active.values(), key=lambda it: it.id):
        for grant in held.grants:
            holders[grant.device.uuid].append(_holder(held))
    uses: defaultdict[str, list[Use]] = defaultdict(list)
    for use in view.snapshot.uses:
        uses[use.device.uuid].append(use)
    return {
        "host": view.host,
        "version": __version__,
        "you": reader.name,
        "driver": view.driver,
        "simulated": any(card.simulated for card in view.snapshot.cards),
        "fenced": view.fenced,
        "storage_error": view.storage_error,
        "cards": [_card(card, holders, uses) for card in view.snapshot.cards],
        "running": len(view.snapshot.active),
        "waiting": {s.user: view.waiting[s.user] for s in view.standings if s.user in view.waiting},
    }


def fairshare(view: View) -> list[Json]:
    weights = sum(standing.weight for standing in view.standings)
    usage = sum(standing.usage for standing in view.standings)
    return [
        {
            "rank": rank,
            "user": standing.user,
            "weight": standing.weight,
            "fair_share": standing.weight / weights,
            "used_share": standing.usage / usage if usage else 0.0,
            "usage_seconds": standing.usage,
            "total_seconds": view.card_seconds.get(standing.user, 0.0),
            "cards_held": standing.cards_held,
            "waiting": view.waiting.get(standing.user, 0),
            "score": standing.score,
        }
        for rank, standing in enumerate(view.standings, start=1)
    ]


def _time(moment: float | None) -> str | None:
    if moment is None:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _gpu(device: Device) -> Json:
    mig = device.profile and {"uuid": device.uuid, "profile": device.profile}
    return {"index": device.index, "uuid": device.card_uuid, "mig": mig}


def _holder(it: Job) -> Json:
    return {
        "id": it.id,
        "kind": it.kind,
        "user": it.user,
        "name": it.name,
        "state": it.state,
        "started_at": _time(it.attempt.started_at if it.attempt else None),
        "deadline": _time(it.deadline),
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
            "memory_used": s.memory_used,
            "memory_total": s.memory,
        }
        | occupancy(s.uuid)
        for s in card.slices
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


def _process(use: Use) -> Json:
    return {
        "pid": use.process.pid,
        "user": use.process.user,
        "name": use.process.name,
        "memory": use.process.memory,
        "role": use.role,
        "job": use.process.job_id,
        "idle_seconds": use.process.idle_for,
    }
