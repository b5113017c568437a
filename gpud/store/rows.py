"""This module converts jobs to rows and back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from sqlalchemy import JSON, Row, Text, cast

from gpud.model.cards.card import Device
from gpud.model.cards.process import ProcessId
from gpud.model.formats.text import from_wire, printable, to_text
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Attempt, Booking, Ending, Job, JobEvent, Kind, RemoteLocation
from gpud.model.jobs.lifecycle import DAMAGED
from gpud.model.jobs.loan import NO_LENDING, Lending
from gpud.model.jobs.state import State
from gpud.model.options import Options
from gpud.model.reason import Reason
from gpud.model.request import Request
from gpud.model.sweep import Sweep, Task
from gpud.store.tables import attempts, jobs

T = TypeVar("T")
Values = dict[str, Any]

JOB_COLUMNS = [
    cast(column, Text).label(column.name) if isinstance(column.type, JSON) else column
    for column in jobs.c
]
"""The columns with JSON left as text, so that the jobs of a sweep can share one parsed copy."""
LENDING = cast(attempts.c.lending, Text).label("lending")
ATTEMPT_COLUMNS = [attempts.c.boot_id, attempts.c.started_at, attempts.c.port, LENDING]


_PLAIN_FIXED = ("id", "uid", "private_log", "spool", "rerun_of")
"""The fields of a job that never change, and that a column of the same name holds as they are."""
_PLAIN_PROGRESS = (
    "name",
    "follows_away",
    "submitted_at",
    "queued_at",
    "first_wait",
    "blocked",
    "held_by",
    "restarts",
    "retries_used",
    "requeues",
    "not_before",
    "code_changed",
    "finished_at",
    "exit_code",
    "signal",
    "cards_used",
)
"""The fields of a job that can change, and that a column of the same name holds as they are."""
_PROGRESS = {
    *_PLAIN_PROGRESS,
    "request",
    "options",
    "sweep",
    "parent",
    "booking",
    "state",
    "setback",
    "attempt",
    "ending",
    "events",
}
_FIXED = [field.name for field in fields(Job) if field.name not in _PROGRESS]
"""The fields that no update writes. A new field is among them until `_progress_row` stores it."""
_fixed_values = attrgetter(*_FIXED)


@dataclass(frozen=True)
class _Charged:
    """A _Charged reads the extra key that `_progress_row` adds to the `request` column."""

    host_charge: float = 0.0


def job_row(job: Job) -> Values:
    """Return the columns of a new job."""
    return _progress_row(job) | {
        **{name: getattr(job, name) for name in _PLAIN_FIXED},
        "sent": job.options.host is not None,
        "kind": job.kind,
        "user_name": job.user,
        "submit_key": job.key,
        "command": b"".join(from_wire(word) + b"\0" for word in job.command),
        "cwd": None if job.cwd is None else from_wire(job.cwd),
        "log": None if job.log is None else from_wire(job.log),
        "caller": job.caller and str(job.caller),
        "task": msgspec.to_builtins(job.task),
    }


def update_row(before: Job, after: Job) -> Values:
    """Return the columns to write for a change to a job.

    Raises AssertionError if they cannot hold all of the change, as a restart would then undo it.
    """
    if _fixed_values(before) != _fixed_values(after):
        changed = ", ".join(
            name for name in _FIXED if getattr(before, name) != getattr(after, name)
        )
        raise AssertionError(f"refusing to commit a change to the {changed} of job {before.id}")
    return _progress_row(after)


def _progress_row(job: Job) -> Values:
    """Return the columns that can change after the submit."""
    reason = job.ending.reason if job.ending else None
    request = msgspec.to_builtins(job.request)
    if job.attempt and job.attempt.host_charge:
        # It has no column, so that a box with an earlier release can still use a lab's database.
        request["host_charge"] = job.attempt.host_charge
    return {name: getattr(job, name) for name in _PLAIN_PROGRESS} | {
        "request": request,
        "options": msgspec.to_builtins(job.options),
        "sweep": msgspec.to_builtins(job.sweep),
        "parent_id": job.parent,
        "booking": msgspec.to_builtins(job.booking),
        "state": job.state,
        "setback": msgspec.to_builtins(job.setback),
        "attempt_token": job.attempt and job.attempt.token,
        "end_state": job.ending and job.ending.state,
        "reason_code": reason and reason.code,
        "reason": reason and reason.text,
        "events": msgspec.to_builtins(job.events) if job.events else None,
    }


def lost_row(reason: Reason, now: float) -> Values:
    """Return the columns that mark a job as lost, for a job that its own box cannot end."""
    ended = {"state": State.LOST, "end_state": State.LOST, "finished_at": now}
    return ended | {"reason_code": reason.code, "reason": reason.text}


def attempt_row(job: Job, attempt: Attempt) -> Values:
    return {
        "token": attempt.token,
        "job_id": job.id,
        "boot_id": attempt.boot_id,
        "started_at": attempt.started_at,
        "port": attempt.port,
        "lending": None if attempt.lending == NO_LENDING else msgspec.to_builtins(attempt.lending),
    }


def grant_row(attempt: Attempt, grant: Grant) -> Values:
    return {
        "attempt_token": attempt.token,
        "device_uuid": grant.device.uuid,
        "card_uuid": grant.device.card_uuid,
        "card_index": grant.device.index,
        "model": grant.device.model,
        "profile": grant.device.profile,
        "fraction": grant.device.fraction,
        "device_memory": grant.device.memory,
        "memory": grant.memory,
        "parent_id": grant.parent,
        "rate": grant.rate,
    }


def job_from(row: Any, grants: Sequence[Row[Any]], *, shared: bool) -> Job:
    """Return the job in `row`, which is `JOB_COLUMNS` and its latest `ATTEMPT_COLUMNS`.

    `shared` is true for a lab's database.
    """
    attempt = ending = away = None
    if shared:
        cancel = row.cancelled_by, row.cancel_note
        away = RemoteLocation(row.host, row.origin, row.environment, row.claim, *cancel)
        if row.started_at is None and (
            row.attempt_token is not None or State(row.state).in_progress
        ):
            raise ValueError("it has started, and has no attempt")
    if row.attempt_token is not None:
        held, charge = tuple(map(_grant_from, grants)), parse(row.request, _Charged).host_charge
        started = row.attempt_token, row.boot_id, row.started_at
        attempt = Attempt(*started, held, row.port, charge, _lending_from(row))
    if row.end_state is not None:
        ending = Ending(
            State(row.end_state), row.reason_code and Reason(row.reason_code, row.reason)
        )
    return Job(
        kind=Kind(row.kind),
        user=row.user_name,
        request=parse(row.request, Request),
        key=row.submit_key,
        command=tuple(to_text(row.command).split("\0")[:-1]),
        cwd=None if row.cwd is None else to_text(row.cwd),
        log=None if row.log is None else to_text(row.log),
        parent=row.parent_id,
        caller=None if row.caller is None else ProcessId.parse(row.caller),
        options=parse(row.options, Options),
        sweep=_optional(row.sweep, Sweep),
        task=_optional(row.task, Task),
        booking=_optional(row.booking, Booking),
        away=away,
        state=State(row.state),
        setback=_optional(row.setback, Reason),
        attempt=attempt,
        ending=ending,
        events=_events_from(row.events),
        **{name: getattr(row, name) for name in _PLAIN_FIXED + _PLAIN_PROGRESS},
    )


def salvage(row: Any, grants: Sequence[Row[Any]], error: Exception) -> Job | None:
    """Return what can be read of a job with a damaged row: enough to follow it, or to fail it."""
    defaults = dict.fromkeys(("sweep", "task", "booking", "setback", "caller", "lending"))
    if row.state == State.PAUSED:
        # The daemon finds the pause again in the attempt's folder.
        row = row._replace(state=State.RUNNING if row.end_state is None else State.STOPPING)
    try:
        job = job_from(row._replace(request="{}", options="{}", **defaults), grants, shared=False)
    except (ValueError, TypeError):
        return None
    text = f"its record in the database is damaged: {printable(str(error)[:100])}"
    return replace(job, setback=Reason(DAMAGED, text))


def _events_from(text: str | None) -> tuple[JobEvent, ...]:
    """Return a job's events, or none if they are damaged, as the job can run without them."""
    try:
        return _optional(text, tuple[JobEvent, ...]) or ()
    except (ValueError, RecursionError):
        return ()


def _lending_from(row: Any) -> Lending:
    lending = _optional(row.lending, Lending) or NO_LENDING
    if row.state != State.PAUSED:
        # An older gpud leaves a loan in the row, if it took over after a failed upgrade.
        return replace(lending, loan=None) if lending.loan else lending
    if lending.loan is None:
        raise ValueError("it is paused, and has no loan")
    return lending


def _optional(text: str | None, kind: type[T]) -> T | None:
    return None if text is None else parse(text, kind)


def parse(text: str, kind: type[T]) -> T:
    """Return the value in a JSON column. Equal texts share one object."""
    found: T = _parse_once(text, kind)  # type: ignore[arg-type]
    return found


@lru_cache(64)
def _parse_once(text: str, kind: Any) -> Any:
    return msgspec.convert(json.loads(text), kind)


def _grant_from(row: Row[Any]) -> Grant:
    device = Device(
        uuid=row.device_uuid,
        card_uuid=row.card_uuid,
        index=row.card_index,
        model=row.model,
        memory=row.device_memory,
        profile=row.profile,
        fraction=row.fraction,
    )
    return Grant(device, row.memory, row.parent_id, row.rate)
