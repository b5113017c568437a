"""Answers about many jobs are made a chunk at a time, so that none delays a job's start."""

import contextlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

from gpud.api.answers import Answer
from gpud.daemon.pacing import paced
from gpud.daemon.services.explanations import JobExplanations
from gpud.daemon.services.queries import JobQueries
from gpud.model.errors import StorageError
from gpud.model.formats.json import Json
from gpud.model.jobs.job import Job, User
from gpud.presentation import jobs as documents


def no_fields(job: Job) -> Json:
    return {}


async def one(explanations: JobExplanations, reader: User, job: Job) -> Json:
    """Describe one job, with the other boxes that have room for it."""
    start = (await explanations.starts([job])).get(job.id)
    described = explanations.describe(reader, job, start)
    return described | documents.rooms(await explanations.rooms(job))


async def with_hint(explanations: JobExplanations, reader: User, job: Job) -> Json:
    """Describe one job as `one` does, and with the flags that would start it now."""
    described = await one(explanations, reader, job)
    return described | explanations.quick_hint(job) | explanations.window(job)


async def in_full(
    explanations: JobExplanations,
    reader: User,
    jobs: Sequence[Job],
    extra_fields: Callable[[Job], Json] = no_fields,
) -> Answer:
    starts = await explanations.starts(jobs)
    answer = Answer()
    answer.write("[")
    async for position, job in paced(enumerate(jobs)):
        described = explanations.describe(reader, job, starts.get(job.id))
        answer.write((", " if position else "") + json.dumps(described | extra_fields(job)))
    answer.write("]")
    return answer


async def folded(
    explanations: JobExplanations,
    reader: User,
    jobs: Sequence[Job],
    extra_fields: Callable[[Job], Json] = no_fields,
) -> list[Json]:
    """Describe the jobs, but of similar waiting jobs only the first in full."""
    starts = await explanations.starts(jobs)
    firsts: dict[Hashable, Json] = {}
    async for job in paced(jobs):
        key, start = _fold_key(explanations, job), starts.get(job.id)
        if key not in firsts:
            described = explanations.describe(reader, job, start)
            firsts[key] = described | extra_fields(job) | {"alike": []}
        firsts[key]["alike"].append(documents.in_brief(job, start))
    return list(firsts.values())


async def count_unlisted(queries: JobQueries, folded_jobs: Sequence[Json]) -> None:
    """Add to the first job of each sweep the states of its finished jobs that are not listed."""
    firsts: dict[tuple[int, int], Json] = {}
    listed: defaultdict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    for member in (job for job in folded_jobs if job["sweep"]):
        ids = member["sweep"]["first"], member["sweep"]["last"]
        firsts.setdefault(ids, member)
        listed[ids][member["state"]] += len(member["alike"])
    if not (
        partial := [ids for ids, counts in listed.items() if counts.total() <= ids[1] - ids[0]]
    ):
        return
    with contextlib.suppress(StorageError):
        stored = await queries.archive()(lambda past: [past.states_of(*ids) for ids in partial])
        for ids, states in zip(partial, stored, strict=True):
            ended = Counter({str(state): n for state, n in states.items() if state.final})
            firsts[ids]["unlisted"] = ended - listed[ids]


def _fold_key(explanations: JobExplanations, job: Job) -> Hashable:
    if not job.state.waiting or job.booking is not None:
        return job.id
    place = job.away and job.away.host, job.options.host, job.sweep and job.sweep.first
    progress = job.state, job.restarts, explanations.reason(job)
    return job.user, job.kind, job.request, job.options.start, place, progress
