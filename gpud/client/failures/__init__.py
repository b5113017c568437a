"""This package says why jobs did not succeed. It runs as their owner, and never in the daemon.

Start at `explain`. `log_tails.py` reads the ends of logs, `error_lines.py` finds the error in one,
`causes.py` names its cause, and `advice.py` says what to try.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from gpud.client.failures import log_tails

if TYPE_CHECKING:
    from gpud.model.formats.documents import FailureJson, JobJson, StatusJson

BAD_STATES = ("failed", "timeout", "lost")
MAX_LOGS = 1000
_MAX_CHECKED = 50


class Source(Protocol):
    """This is the part of `Client` that an explanation needs."""

    def status(self) -> StatusJson: ...

    def queue(self, *, states: str, ids: list[int]) -> list[JobJson]: ...


def explain(client: Source, jobs: Sequence[JobJson]) -> list[JobJson]:
    """Return the jobs, each with the field `failure`, which is None unless the job ended badly."""
    bad = [job for job in jobs if job["state"] in BAD_STATES and job["kind"] != "reservation"]
    found = dict(_failures(client, bad, jobs)) if bad else {}
    return [job | {"failure": found.get(job["id"])} for job in jobs]


def _failures(
    client: Source, bad: Sequence[JobJson], known: Sequence[JobJson]
) -> Iterator[tuple[int, FailureJson]]:
    from gpud.client.failures import advice, causes, error_lines  # Most jobs do not fail.

    status = client.status()
    reader = log_tails.Reader(status["you"], MAX_LOGS)
    others = {job["id"]: job for job in (*_neighbours(client, bad), *known) if job["started_at"]}
    writers = Counter(_sweep_and_log(each) for job in others.values() for each in _files(job))
    for job in bad:
        tails = [
            reader.read(each, shared=writers[_sweep_and_log(each)] > 1) for each in _files(job)
        ]
        exited = job["reason_code"] == "exit_code"
        errors = filter(None, (error_lines.find(tail.text, exited=exited) for tail in tails))
        error = min(errors, key=lambda found: found.is_guess, default=None)
        cause = causes.of(job, error)
        failure: FailureJson = {
            "cause": cause,
            "error": error.line if error else None,
            "error_is_guess": error is not None and error.is_guess,
            "advice": advice.for_cause(cause, job, error, status),
            "unread": None if error else next(filter(None, (t.unread for t in tails)), None),
        }
        yield job["id"], failure


def _files(job: JobJson) -> list[JobJson]:
    """Return the job once for each file that it writes to. Its error file comes first."""
    return [*filter(None, [log_tails.error_file(job)]), job]


def _neighbours(client: Source, jobs: Sequence[JobJson]) -> list[JobJson]:
    """Return the jobs next to these in their sweeps, which show whether an --output is shared."""
    chosen = [
        job for job in jobs if job["sweep"] and not log_tails.is_named_by_gpud(_files(job)[0])
    ]
    ids = [job["id"] + step for job in chosen[:_MAX_CHECKED] for step in (-1, 1)]
    return client.queue(states="all", ids=ids) if ids else []


def _sweep_and_log(job: JobJson) -> tuple[int, str | None]:
    return job["sweep"]["first"] if job["sweep"] else job["id"], job["log"]
