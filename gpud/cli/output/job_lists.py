"""Commands that take ranges of ids fetch the jobs here. A range may have gaps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from gpud.cli.output import console
from gpud.client import Client
from gpud.model.errors import NotFound
from gpud.model.formats.quantities import MAX_IDS, MAX_RANGES, format_ids, from_ranges, to_ranges

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson


def among(client: Client, ids: Iterable[int], **conditions: Any) -> list[JobJson]:
    """Return those of the jobs that are on record, and meet these conditions of `Client.queue`."""
    ranges, conditions = to_ranges(ids), {"states": "all", "limit": MAX_IDS, **conditions}
    parts = (ranges[at : at + MAX_RANGES] for at in range(0, len(ranges), MAX_RANGES))
    return [job for part in parts for job in client.queue(ids=from_ranges(part), **conditions)]


def on_record(
    client: Client, ids: Sequence[int], *, fold: bool, before_join: bool = False
) -> list[JobJson]:
    """Return the jobs, and say which of them do not exist. If none does, raise NotFound."""
    jobs = among(client, ids, fold=fold, before_join=before_join)
    missing = set(ids).difference(job_id for job in jobs for job_id in ids_in(job))
    if not jobs:
        raise NotFound(f"there is no job {format_ids(ids)}: `gpud queue --all` lists the jobs")
    if missing:
        console.say(f"There is no job {format_ids(missing)}.")
    return jobs


def ids_in(job: JobJson) -> list[int]:
    """Return the ids of the jobs that one entry of a folded list stands for."""
    return [member[0] for member in job["alike"]] if "alike" in job else [job["id"]]
