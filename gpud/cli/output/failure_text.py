"""`gpud show`, `why` and `wait` all say in the same way why jobs did not succeed."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING

from gpud.cli.output.job_lists import ids_in
from gpud.cli.output.table import wrap
from gpud.client import is_final
from gpud.client.failures import causes
from gpud.model.formats.quantities import format_ids, format_jobs, to_ranges
from gpud.model.formats.text import printable
from gpud.model.jobs.naming import ssh_line
from gpud.presentation import job_text

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson

_MAX_ROWS = 100
_MAX_ERROR = 220
_MAX_DIFFERING = 3
_STATE_WORDS = {"timeout": "timed out", "pending": "waiting"}


def summary(jobs: Sequence[JobJson]) -> Iterator[str]:
    """Yield lines that count the jobs, and give a row to each that ended without success."""
    yield from wrap(_counts(jobs), 0)
    ended = (job for job in jobs if is_final(job) and job["state"] != "succeeded")
    for group in sorted(_split(ended, _error_of), key=lambda its: not its[0].get("failure")):
        yield ""
        yield from _group(group)
    if any(job.get("failure") and job["log"] and job["started_at"] for job in jobs):
        ids = format_ids(job_id for job in jobs for job_id in ids_in(job))
        yield ""
        yield from wrap(f"To see the ends of the logs, run `gpud logs --failed {ids} -n 5`.", 0)


def facts(job: JobJson) -> Iterator[tuple[str, str | None]]:
    """Yield the label and value of each line that `gpud show` has about one job's failure."""
    if failure := job.get("failure"):
        yield "error", _error([job])
        yield "advice", " ".join(failure["advice"])


def of_one(job: JobJson) -> Iterator[str]:
    """Yield the lines that follow the sentence about how the job ended."""
    for label, text in facts(job):
        yield from _paragraph(text or "", 2 if label == "error" else 0)


def _counts(jobs: Iterable[JobJson]) -> str:
    """Count the jobs by state, as in `Jobs 41-80: 34 succeeded, 6 failed.`"""
    states = {job_id: job["state"] for job in jobs for job_id in ids_in(job)}
    tally = Counter(states.values()).most_common()
    words = ", ".join(f"{number:,} {_STATE_WORDS.get(state, state)}" for state, number in tally)
    return f"{format_jobs(to_ranges(states)).capitalize()}: {words}."


def _split(jobs: Iterable[JobJson], key: Callable[[JobJson], Hashable]) -> list[list[JobJson]]:
    """Return the groups of jobs that have an equal key, with the largest first."""
    groups: defaultdict[Hashable, list[JobJson]] = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return sorted(groups.values(), key=len, reverse=True)


def _error_of(job: JobJson) -> Hashable:
    """Return what the jobs of a group share. Errors that differ only in numbers count as equal."""
    if not (failure := job.get("failure")):
        return job["state"], job["reason"]
    # Running out of card memory has many wordings.
    error = "" if failure["cause"] == causes.CARD_MEMORY else failure["error"] or ""
    masked = re.sub(r"0x[0-9a-f]+|[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?", "0", error)
    return job["state"], job["reason"], failure["cause"], masked, failure["unread"]


def _remedy_of(job: JobJson) -> Hashable:
    """Return the job's advice without its own numbers. One error can need different remedies."""
    return re.sub(r"It needs at least \S+ ", "", _advice(job, ""))


def _advice(job: JobJson, ids: str) -> str:
    """Return the job's advice, with its command changed to one for these ids."""
    text = " ".join(failure["advice"]) if (failure := job.get("failure")) else ""
    return text.replace(f"`gpud rerun --failed {job['id']} ", f"`gpud rerun --failed {ids} ")


def _group(jobs: Sequence[JobJson]) -> Iterator[str]:
    first = jobs[0]
    if len(jobs) == 1:
        yield from wrap(job_text.progress(first), 0)
    else:
        ending = re.sub(r"^was ", "were ", job_text.ending(first))
        yield from wrap(f"{len(jobs):,} jobs {ending}.", 0)
    yield from _paragraph(_error(jobs), 2)
    rows = dict(zip((job["id"] for job in jobs), _rows(jobs[:_MAX_ROWS]), strict=False))
    for alike in _split(jobs, _remedy_of):
        ids = [job["id"] for job in alike]
        yield from (rows[job_id] for job_id in ids if job_id in rows)
        if more := [job_id for job_id in ids if job_id not in rows]:
            yield from _paragraph(f"and {len(more):,} more: {format_ids(more)}", 4)
        yield from _paragraph(_advice(alike[0], format_ids(ids)), 2)


def _rows(jobs: Sequence[JobJson]) -> Iterator[str]:
    """Yield a row for each job, with the words in which its error differs from the others."""
    errors = [_error_words(job) for job in jobs]
    columns = enumerate(zip(*errors, strict=False))
    differing = [at for at, words in columns if len(set(words)) > 1][:_MAX_DIFFERING]
    rows = [
        (
            str(job["id"]),
            printable(job_text.task_values(job) or job["name"]),
            f"ran {job_text.elapsed(job)}" if job["started_at"] else "never ran",
            f"on {printable(job['host'] or '')}" if job["remote"] and job["host"] else "",
            f"rerun as {format_ids(job['reruns'])}" if job.get("reruns") else "",
            f"… {' '.join(words[at] for at in differing)}" if differing else "",
        )
        for job, words in zip(jobs, errors, strict=True)
    ]
    widths = [max(map(len, map(itemgetter(at), rows))) for at in range(len(rows[0]))]
    for row in rows:
        cells = (
            cell.ljust(min(width, 40)) for cell, width in zip(row, widths, strict=True) if width
        )
        yield f"    {'  '.join(cells)}".rstrip()


def _error_words(job: JobJson) -> list[str]:
    failure = job.get("failure")
    # The sizes in an error about card memory differ each time, and say little by themselves.
    if not failure or failure["cause"] == causes.CARD_MEMORY:
        return []
    return (failure["error"] or "").split()


def _error(jobs: Sequence[JobJson]) -> str:
    """Return the error of a group's first job, or say why its log was not read."""
    if not (failure := jobs[0].get("failure")):
        return ""
    if failure["unread"] is None:
        error = failure["error"] or ""
        if failure["error_is_guess"]:
            error = f"The log ends with: {error}"
        return error if len(error) <= _MAX_ERROR else f"{error[:_MAX_ERROR]}…"
    text, host = f"The log was not read: {failure['unread']}.", jobs[0]["host"] or ""
    if failure["unread"] == f"it is on {host}":
        text += f" Run `{ssh_line(host, 'show', format_ids(job['id'] for job in jobs))}`."
    return text


def _paragraph(text: str, indent: int) -> Iterator[str]:
    return (" " * indent + line for line in wrap(text, indent) if line)
