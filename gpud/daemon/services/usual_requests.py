"""This says when the usual requests would start, by asking the planner as a dry run does."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from gpud.daemon.services import quick_hints
from gpud.daemon.state.any_box import AnyBox
from gpud.daemon.state.forecasts import Forecasts
from gpud.model.errors import GpudError
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import LARGEST_ID, format_duration, format_size
from gpud.model.jobs.job import Job, Kind
from gpud.model.planning.estimates import Estimate
from gpud.model.planning.snapshot import Snapshot
from gpud.model.request import Request
from gpud.presentation import fields
from gpud.scheduling import admission
from gpud.scheduling.resources.slices import all_devices

# No account can have this name, so it has the default limits and has used nothing.
_NEW_USER = "(a new user)"
# Answers are kept for this many seconds, unless the box's jobs or cards change.
_KEEP = 15.0


class _Answer(NamedTuple):
    """An answer says when one request would start on one box."""

    host: str
    now: bool
    start: Estimate | None

    @property
    def at(self) -> float:
        return -inf if self.now else self.start.at if self.start else inf


class UsualRequests:
    """This keeps each box's answers for a while, as each of them needs a forecast."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, float, dict[str, _Answer]]] = {}

    async def answers(self, boxes: Sequence[AnyBox], now: float) -> list[Json]:
        """Return the earliest start of each request, on the first box that offers it."""
        best: dict[str, _Answer] = {}
        for box in boxes:
            if box.out_of_contact() is None:
                for wish, answer in (await self._of_box(box, now)).items():
                    if wish not in best or answer.at < best[wish].at:
                        best[wish] = answer
        return [
            {"wish": wish, "host": answer.host, "now": answer.now} | fields.estimate(answer.start)
            for wish, answer in best.items()
        ]

    async def _of_box(self, box: AnyBox, now: float) -> dict[str, _Answer]:
        state = _state_of(snapshot := box.snapshot(now))
        kept_state, kept_at, answers = self._kept.get(box.host, (None, 0.0, {}))
        if state != kept_state or not 0 <= now - kept_at < _KEEP:
            answers, forecasts = {}, _forecasts(snapshot, now)
            for wish, job in list(_admitted(snapshot, now)):
                await asyncio.sleep(0)
                reason, starts = await forecasts.if_submitted([job])
                answers[wish] = _Answer(box.host, reason is None, starts.get(job.id))
                quick_job_waits = reason is not None and wish == _quick_wish(snapshot)
                if quick_job_waits and (hint := quick_hints.find(box, job, now, is_draft=True)):
                    answers[_hinted_wish(job, hint)] = _Answer(box.host, True, None)
            self._kept[box.host] = state, now, answers
        return answers


def _forecasts(snapshot: Snapshot, now: float) -> Forecasts:
    """Return forecasts in which no job that waits for an --after joins the queue.

    A new user's turn comes before nearly all of those, and moving thousands of them is slow.
    """
    backlog = snapshot.backlog.copy()
    backlog.blocked = {}
    frozen = replace(snapshot, active=dict(snapshot.active), backlog=backlog)
    return Forecasts(lambda _: frozen, lambda: now)


def _hinted_wish(job: Job, hint: Json) -> str:
    """Return the words for the smaller or shorter request that a hint says would start now."""
    part = f"{format_size(hint['gpu_mem'])} of a shared card" if hint["gpu_mem"] else "A card"
    return f"{part} for up to {format_duration(hint['time_limit'] or job.request.time_limit or 0)}"


def _state_of(snapshot: Snapshot) -> object:
    """Return what the answers mostly depend on, in a form that is quick to compare."""
    return (
        [(job.id, job.state, job.deadline) for job in snapshot.active.values()],
        dict(snapshot.backlog.counts),
        [card.out_of_service for card in snapshot.cards],
        {use.device.uuid for use in snapshot.outside_uses},
        set(snapshot.unconfirmed),
        snapshot.window,
    )


def _admitted(snapshot: Snapshot, now: float) -> Iterator[tuple[str, Job]]:
    """Yield a job for each of the usual requests that the box would accept."""
    for wish, request in _requests(snapshot):
        draft = Job(LARGEST_ID, Kind.JOB, _NEW_USER, -1, "", request, now, "", queued_at=now)
        try:
            [job] = admission.apply_policy(snapshot, [draft], {}, now)
        except GpudError:
            continue
        if admission.substitute_slice(snapshot, job) is None:
            yield wish, job


def _quick_wish(snapshot: Snapshot) -> str:
    return f"A card for up to {format_duration(snapshot.policy.quick.max_time)}"


def _requests(snapshot: Snapshot) -> Iterator[tuple[str, Request]]:
    yield "A card", Request()
    if quick := snapshot.policy.quick.max_time:
        yield _quick_wish(snapshot), Request(time_limit=quick)
    if slices := [device for device in all_devices(snapshot) if device.profile]:
        profile = min(slices, key=lambda device: (device.fraction, device.memory)).profile
        yield f"A {profile} slice", Request(mig=profile)
    for number in (2, 4):
        yield f"{number} cards", Request(gpus=number)
