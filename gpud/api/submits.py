"""These routes queue new jobs."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from aiohttp import web

from gpud.api import listings
from gpud.api.calls import Call, Handler
from gpud.daemon.services import Services
from gpud.model.formats.json import Json
from gpud.model.submission import Rerun, Submission
from gpud.presentation import jobs as documents
from gpud.runner import processes

_Body = TypeVar("_Body", Submission, Rerun)


class _Routes:
    """Each public method serves one route."""

    def __init__(self, services: Services) -> None:
        self._submitter = services.submitter
        self._explanations = services.explanations

    async def submit(self, call: Call) -> Json:
        caller = processes.stat(call.pid)
        submission = _with_shell(call, call.body(Submission))
        job = await self._submitter.submit(call.user, submission, caller and caller.identity)
        described = await listings.with_hint(self._explanations, call.user, job)
        return described | self._submitter.remarks(job)

    async def dry_run(self, call: Call) -> Json:
        jobs = await self._submitter.dry_run(call.user, call.body(Submission))
        if jobs[0].ending is not None:
            return documents.dry_run(jobs, jobs[0].ending.reason, {}) | documents.rooms([])
        reason, starts = await self._explanations.if_submitted(jobs)
        rooms = await self._explanations.rooms(jobs[0]) if reason else []
        remarks = self._submitter.remarks(jobs[0]) | self._explanations.window(jobs[0])
        # The first job of a sweep is the first to start, so the others make no difference to it.
        remarks |= self._explanations.quick_hint(jobs[0], is_draft=True)
        return documents.dry_run(jobs, reason, starts) | documents.rooms(rooms) | remarks

    async def rerun(self, call: Call) -> Json:
        rerun = _with_shell(call, call.body(Rerun))
        job, left_out = await self._submitter.rerun(call.user, rerun)
        described = await listings.with_hint(self._explanations, call.user, job)
        return described | self._submitter.remarks(job) | documents.left_out(left_out)


def _with_shell(call: Call, body: _Body) -> _Body:
    if body.context is None:
        return body
    return replace(body, context=replace(body.context, shell=processes.shell_of(call.pid)))


def routes(services: Services, handler: Callable[..., Handler]) -> list[web.RouteDef]:
    jobs = _Routes(services)
    return [
        web.post("/v1/jobs", handler(jobs.submit)),
        web.post("/v1/dry-run", handler(jobs.dry_run)),
        web.post("/v1/rerun", handler(jobs.rerun)),
    ]
