"""These functions build the JSON for a whole box: its status, and its users' fair shares."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gpud.model.cards.card import Card
from gpud.model.cards.readings import Readings
from gpud.model.formats.json import Json
from gpud.model.jobs.job import Job
from gpud.model.jobs.loan import Phase
from gpud.model.jobs.state import State
from gpud.model.planning.occupancy import Occupancy
from gpud.model.planning.snapshot import Snapshot, Use
from gpud.model.planning.view import View
from gpud.model.usage.disk import Disk
from gpud.presentation.fields import holder, request, share, stamp, standing, window


def status(view: View) -> Json:
    """Return the box's `StatusJson`."""
    occupancy = Occupancy(view.snapshot)
    used = {(load.job_id, load.device.uuid): load.memory for load in view.metered.loads}
    # Nothing is measured for a paused job, so it is shown with the memory that it has left behind.
    lenders = (
        job for job in view.snapshot.active.values() if job.loan and job.loan.phase is Phase.LENT
    )
    used |= {(job.id, g.device.uuid): g.memory for job in lenders for g in job.grants_in_use}
    waiting, bar = _waiting(view), view.snapshot.policy.bar
    booked = (job for job in view.snapshot.backlog.bookings.values() if bar(job) is None)
    counts = view.snapshot.backlog.counts.items()
    quota = view.snapshot.policy.default_quota
    return {
        "host": view.host,
        "version": view.version,
        "driver": view.driver,
        "simulated": any(card.simulated for card in view.snapshot.cards),
        "fenced": view.fenced,
        "storage_error": view.storage_error,
        "records_warning": view.records_warning,
        "loan_warnings": list(_loan_warnings(view)),
        "full_disks": list(view.full_disks),
        "disks": [_disk(disk) for disk in view.disks],
        "config_rejected": view.reload_failed,
        "in_lab": view.in_lab,
        "lab_error": view.lab_error,
        "accepts_remote_jobs": view.accepts_remote_jobs,
        "in_contact": view.in_contact,
        "last_seen": None if view.in_contact else stamp(max(view.now - view.sample_age, 0)),
        "cards": [
            _card(card, occupancy, used, view.snapshot)
            | _mig(card, view.snapshot)
            | {"kept": card.uuid in view.kept_cards}
            for card in view.snapshot.cards
        ],
        "window": window(view.snapshot, view.host, view.now),
        "overrunning": list(view.overrunning),
        "default_time": quota.default_time or quota.max_time,
        "power_budget": view.snapshot.policy.budget_watts,
        "power_committed": view.committed_watts,
        "running": len(view.snapshot.active),
        "paused": sum(job.state is State.PAUSED for job in view.snapshot.active.values()),
        "quick_max_time": view.snapshot.policy.quick.max_time,
        "waiting": {s.user: waiting[s.user] for s in view.standings if waiting[s.user]},
        "offers": _offers(view),
        "warned_idle": sorted(view.snapshot.warned.keys() & view.snapshot.active.keys()),
        "held": sum(n for (_, state), n in counts if state is State.HELD),
        "bookings": [_booking(job, view) for job in sorted(booked, key=_booked_start)],
    }


def overview(view: View) -> Json:
    """Return the status, with each card's utilisation at its last polls."""
    found = status(view)
    for card in found["cards"]:
        card["history"] = list(view.metered.history.get(card["uuid"], ()))
    return found


def fairshare(views: Sequence[View], totals: Mapping[str, float]) -> list[Json]:
    """Return each user's standing. The first view's standings include use of the other boxes."""
    view, waiting = views[0], sum(map(_waiting, views), Counter[str]())
    for offers in _offers(view):
        waiting.update(offers["waiting"])
    return [
        {
            "rank": rank,
            **standing(entry),
            **dict(zip(("fair_share", "used_share"), view.shares(entry), strict=True)),
            "total_seconds": totals.get(entry.user, 0.0),
            "waiting": waiting[entry.user],
            "max_gpus": 0 if quota.barred else quota.max_gpus,
            "until": stamp(quota.until),
        }
        for rank, entry in enumerate(view.standings, start=1)
        for quota in [view.snapshot.policy.quota(entry.user)]
    ]


def _loan_warnings(view: View) -> Iterator[str]:
    if view.pause_failure:
        yield (
            "No job is moved out of its card until `gpud selftest --pause` passes again, because "
            f"{view.pause_failure}."
        )
    for job_id, why in view.no_room.items():
        if job := view.snapshot.active.get(job_id):
            yield f"Job {job_id} of {job.user} stays paused, because {why}."


def _waiting(view: View) -> Counter[str]:
    """Count each user's pending jobs. A booking does not count, as its time has not come."""
    backlog = view.snapshot.backlog
    pending = Counter(
        {user: n for (user, state), n in backlog.counts.items() if state is State.PENDING}
    )
    return pending - Counter(job.user for job in backlog.bookings.values())


def _offers(view: View) -> list[Json]:
    """Count the jobs that no box has claimed yet, by the box that they were sent to."""
    found: dict[str, Json] = {}
    for kind, number in sorted(view.offers.items()):
        empty = {"requested_host": kind.target, "waiting": Counter(), "held": 0}
        offers = found.setdefault(kind.target, empty)
        if kind.state is State.HELD:
            offers["held"] += number
        else:
            offers["waiting"][kind.user] += number
    return [found[target] for target in sorted(found)]


def _booked_start(job: Job) -> float:
    return job.booking.start if job.booking else 0


def _booking(job: Job, view: View) -> Json:
    return {
        "id": job.id,
        "user": job.user,
        "name": job.name,
        "request": request(job),
        "booked_start": stamp(_booked_start(job)),
        "deadline": stamp(job.deadline),
        "firm": job.id in view.firm_bookings,
    }


def _card(
    card: Card,
    occupancy: Occupancy,
    used: Mapping[tuple[int | None, str], int | None],
    snapshot: Snapshot,
) -> Json:
    readings, reason = card.readings or Readings(), card.out_of_service

    def occupants(uuid: str) -> Json:
        # Whoever reads only the first holder wants the job that is at work on the card.
        holders = sorted(occupancy.holders[uuid], key=lambda held: held[0].loan is not None)
        return {
            "state": occupancy.of_device(card, uuid),
            "holders": [
                holder(job)
                | {"reservation": grant.parent, "share": share(grant)}
                | {"memory_used": used.get((job.id, uuid))}
                for job, grant in holders
            ],
            "processes": [_process(use) for use in occupancy.uses[uuid]],
            "memory_unlisted": snapshot.unlisted.get(uuid),
            "idle_seconds": snapshot.idle.get(uuid),
        }

    slices = [
        {
            "uuid": s.uuid,
            "profile": s.profile,
            "start": s.place and s.place.start,
            "size": s.place and s.place.size,
            "utilization": s.engines.graphics,
            "memory_used": s.memory_used,
            "memory_total": s.memory,
        }
        | occupants(s.uuid)
        for s in sorted(card.slices, key=lambda s: s.place.start if s.place else 0)
    ]
    return {
        "index": card.index,
        "uuid": card.uuid,
        "name": card.name,
        "simulated": card.simulated,
        "for_display": snapshot.policy.is_for_display(card),
        "exclusive": card.exclusive,
        "uses_host_memory": card.uses_host_memory,
        "peers": [c.index for c in snapshot.cards if c.uuid in card.peers or card.uuid in c.peers],
        **occupants(card.uuid),
        **({"state": "mig"} if card.mig_mode and reason is None else {}),
        "reason": reason and reason.text,
        "reason_code": reason and reason.code,
        "utilization": card.utilization,
        "memory_used": readings.memory_used,
        "memory_total": card.memory,
        "temperature": readings.temperature,
        "power": readings.power,
        "power_limit": readings.power_limit,
        "slices": slices,
    }


def _mig(card: Card, snapshot: Snapshot) -> Json:
    policy = snapshot.policy.mig
    mode = "on_demand" if policy.cuts_on_demand(card) else "layout"
    errors = (error for cut, error in snapshot.failed_cuts.items() if cut.card_uuid == card.uuid)
    return {
        "cut_by_gpud": mode if policy.hands_over(card) else None,
        "cut_error": next(errors, None),
        "slots": max((p.size + start for p in card.profiles for start in p.starts), default=None),
        "profiles": [profile.name for profile in card.profiles],
    }


def _process(use: Use) -> Json:
    return {
        "pid": use.process.pid,
        "user": use.process.user,
        "name": use.process.name,
        "memory_used": use.process.memory,
        "container": use.process.container,
        "role": use.role,
        "job": use.process.job_id,
        "idle_seconds": use.process.idle_for,
    }


def _disk(disk: Disk) -> Json:
    return {
        "mount": disk.mount,
        "size": disk.size,
        "free": disk.free,
        "nearly_full": disk.nearly_full,
        "job": disk.job_id,
        "user": disk.user,
        "growth": disk.growth,
    }
