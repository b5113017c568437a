"""This module finds jobs by Slurm's ids and filters. An array is a sweep, with its first id."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from gpud.cli.output import job_lists
from gpud.cli.slurm import fields, messages
from gpud.client import Client
from gpud.model.errors import BadInput, Unreachable
from gpud.model.formats.quantities import MAX_IDS, from_ranges, parse_array
from gpud.model.formats.text import printable
from gpud.model.jobs.naming import MAX_NAME

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

# Programs give up on a command after a minute, and then take it worse than an error.
_PATIENCE = 20.0
_ID = r"([0-9]{1,15})(?:_([0-9]{1,10}|\*|\[[0-9,:-]+(?:%[0-9]+)?\]))?(\.\w+)?"


@cache
def client() -> Client:
    return Client(patience=_PATIENCE)


def by_ids(words: Sequence[str], *, to_change: bool = False) -> dict[str, list[JobJson]]:
    """Return the jobs that each word names: `12`, `12_3` or `12_[1-3]`. gpud records no steps.

    An array has the id of its first member. With `to_change`, that member means only itself by it.
    """
    parsed = {word: _parse_id(word) for word in words}
    named = _fetch(job_id for job_id, _ in parsed.values())
    arrays = _members(
        [
            (named[job_id], indices)
            for job_id, indices in parsed.values()
            if job_id in named and fields.array_id(named[job_id]) == job_id
        ]
    )
    found: dict[str, list[JobJson]] = {}
    for word, (job_id, indices) in parsed.items():
        members = arrays[job_id]
        if job_id not in named or "." in word:
            found[word] = []
        elif to_change and word == os.environ.get("GPUD_JOB_ID"):
            found[word] = [named[job_id]]
        elif indices is None:
            found[word] = distinct([members.values()]) or [named[job_id]]
        else:
            found[word] = [members[index] for index in indices if index in members]
    if client().cut_off and not all(found.values()):
        raise Unreachable("this box is cut off from its lab, where the job may be")
    return found


def select(
    ids: Sequence[str],
    *,
    users: Collection[str] = (),
    names: Collection[str] = (),
    states: Collection[str] = (),
    hosts: Collection[str] = (),
    ended_since: float | None = None,
    to_change: bool = False,
) -> list[JobJson]:
    """Return the jobs that pass every filter that is not empty, in the order of their ids.

    A job that has ended is listed only if it is among the `ids`, or ended after `ended_since`.
    """
    names = [printable(name[:MAX_NAME]) for name in names]
    if ids:
        found = distinct(by_ids(ids, to_change=to_change).values())
    else:
        listed = client().queue(
            states=() if ended_since is None else "all",
            user=_only(users),
            name=_only(names),
            since=ended_since or None,
            limit=MAX_IDS,
        )
        found = [job for job in listed if job["kind"] != "reservation"]
        if client().cut_off:
            messages.say("This box is cut off from its lab, so other boxes' jobs may be missing.")
    return [
        job
        for job in found
        if (not users or job["user"] in users)
        and (not names or job["name"] in names)
        and (not states or fields.state(job) in states)
        and (not hosts or (job["started_at"] and job["host"] in hosts))
    ]


def distinct(groups: Iterable[Iterable[JobJson]]) -> list[JobJson]:
    by_id = {job["id"]: job for group in groups for job in group}
    return [by_id[job_id] for job_id in sorted(by_id)]


def _parse_id(word: str) -> tuple[int, Sequence[int] | None]:
    if (found := re.fullmatch(_ID, word.strip())) is None:
        raise BadInput(f"Invalid job id: {word[:80]}")
    if found[2] in (None, "*"):
        return int(found[1]), None
    return int(found[1]), parse_array(found[2].strip("[]").partition("%")[0])


def _members(
    wanted: Sequence[tuple[JobJson, Sequence[int] | None]],
) -> defaultdict[int | None, dict[int | None, JobJson]]:
    """Return members by array and index, given each array's first job and any wanted indices.

    Launchers name single members of large arrays. Most arrays have no gaps, so a member is first
    looked for at the id that follows from its index.
    """
    arrays: defaultdict[int | None, dict[int | None, JobJson]] = defaultdict(dict)

    def add(ids: Iterable[int]) -> None:
        for member in _fetch(ids).values():
            arrays[fields.array_id(member)][fields.array_index(member)] = member

    add(job_id for first, indices in wanted for job_id in _likely_ids(first, indices or ()))
    incomplete = {
        (first["id"], (first["sweep"] or {})["last"])
        for first, indices in wanted
        if indices is None or not arrays[first["id"]].keys() >= set(indices)
    }
    add(from_ranges(tuple(incomplete)))
    return arrays


def _likely_ids(first: JobJson, indices: Iterable[int]) -> list[int]:
    ids = (first["id"] + index - (fields.array_index(first) or 0) for index in indices)
    return [job_id for job_id in ids if first["id"] <= job_id <= (first["sweep"] or {})["last"]]


def _fetch(ids: Iterable[int]) -> dict[int, JobJson]:
    """Return those of the jobs that are on record."""
    return {job["id"]: job for job in job_lists.among(client(), ids)}


def _only(values: Collection[str]) -> str | None:
    return next(iter(values)) if len(values) == 1 else None
