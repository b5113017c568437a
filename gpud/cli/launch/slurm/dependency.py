"""Slurm's --dependency becomes gpud's --after and --after-any."""

import re
from typing import NamedTuple

from gpud.cli.output import job_lists
from gpud.client import Client, is_final
from gpud.model.errors import BadInput, NotFound
from gpud.model.formats.documents import JobJson
from gpud.model.formats.quantities import to_ranges
from gpud.model.formats.text import printable

_KINDS = ("afterok", "afterany", "after", "afternotok", "aftercorr")
_MAX_RANGES = 100


class Awaited(NamedTuple):
    """These are the ids of the jobs that a job waits for."""

    must_succeed: list[int]
    must_end: list[int]
    inexact: list[str]
    """These conditions are not gpud's, and so their jobs are among those that must end."""


def resolve(client: Client, dependency: str, name: str) -> Awaited:
    """Return the jobs for a list like `afterok:12:13,singleton`. `name` is the new job's."""
    found = Awaited([], [], ["? (either one)"] if "?" in dependency else [])
    for condition in filter(None, re.split("[,?]", dependency)):
        if condition.lower() == "singleton":
            found.must_end.extend(_namesakes(client, name))
            continue
        # An id alone is an old way to write afterany.
        kind, *words = re.sub("^(?=[0-9])", "afterany:", condition.lower()).split(":")
        if kind not in _KINDS or not words:
            raise BadInput(f"{condition[:80]!r} is not like afterok:12, afterany:12 or singleton")
        jobs = [job for word in words for job in _jobs_of(client, word)]
        is_delayed = "+" in condition
        if kind == "afterok":
            found.must_succeed.extend(job["id"] for job in jobs)
        elif kind == "afterany" or is_delayed or not _is_met(kind, jobs):
            found.must_end.extend(job["id"] for job in jobs)
            found.inexact.extend([] if kind == "afterany" else [kind])
    if max(len(to_ranges(ids)) for ids in found[:2]) > _MAX_RANGES:
        raise BadInput(f"it takes at most {_MAX_RANGES} separate ids")
    return found


def _is_met(kind: str, jobs: list[JobJson]) -> bool:
    """Return whether a condition for which gpud cannot wait holds already."""
    if kind == "after":
        return all(job["started_at"] or is_final(job) for job in jobs)
    succeeded = all(job["state"] == "succeeded" for job in jobs)
    return all(map(is_final, jobs)) and succeeded == (kind == "aftercorr")


def _jobs_of(client: Client, word: str) -> list[JobJson]:
    """Return the jobs that `12`, `12_3` or `12_*` names. An array's id names all of its jobs."""
    found = re.fullmatch(r"([0-9]{1,15})(?:_([0-9]{1,10}|\*))?(\+[0-9]{1,9})?", word)
    if found is None:
        raise BadInput(f"{word[:80]!r} is not the id of a job")
    try:
        jobs = client.show_many(int(found[1]))
    except NotFound:
        raise BadInput(f"there is no job {found[1]}") from None
    if not _can_be_awaited(first := jobs[0]):
        raise BadInput(f"{first['id']} is a service or a reservation, which no job can wait for")
    if (sweep := first["sweep"]) and sweep["first"] == first["id"]:
        jobs = job_lists.among(client, range(sweep["first"], sweep["last"] + 1))
    if found[2] not in (None, "*"):
        jobs = [job for job in jobs if job["task"] and job["task"]["index"] == int(found[2])]
    if not jobs:
        raise BadInput(f"there is no job {word}")
    return jobs


def _namesakes(client: Client, name: str) -> list[int]:
    name = printable(name)
    jobs = (job for job in client.queue(mine=True, name=name) if job["name"] == name)
    ranges = to_ranges(job["id"] for job in jobs if _can_be_awaited(job))
    # The later jobs of a long chain wait for the earlier ones themselves.
    return [
        job_id for first, last in ranges[-_MAX_RANGES // 2 :] for job_id in range(first, last + 1)
    ]


def _can_be_awaited(job: JobJson) -> bool:
    return job["kind"] != "reservation" and not job["service"]
