"""`gpud selftest --pause` has a real quick job borrow the card of a real pausable one.

It makes no checkpoint call itself. The planner and the supervisor do all that they do for a user.
"""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial

from gpud.client import is_final
from gpud.model.errors import GpudError, Refused
from gpud.model.formats.documents import CardJson, JobJson, StatusJson
from gpud.model.formats.quantities import format_size
from gpud.model.request import Request
from gpud.selftest import checks
from gpud.selftest.checks import ALLOCATION
from gpud.selftest.jobs import AdminClient, ProbeJob, queued
from gpud.selftest.results import Failed, Skipped

CHECKS = ("pause", "borrow", "resume", "result")
_STEP_TIMEOUT, _PLANNER_TIMEOUT = 150.0, 15.0
_LONGEST_FAILURE = 1000
_FIX = (
    "Look for Xid lines in `sudo dmesg`, and try a newer driver. To test only the other models "
    "of card, drain these first. Jobs can still be frozen"
)


def cards_to_test(status: StatusJson) -> Iterator[tuple[CardJson, str | None]]:
    """Yield one card of each model, and why it cannot be tested if none of that model can."""
    obstacles = {card["index"]: card["obstacle"] for card in status["moving"]["cards"]}
    chosen: dict[str, tuple[CardJson, str | None]] = {}
    for card in status["cards"]:
        if card["name"] not in chosen or chosen[card["name"]][1]:
            chosen[card["name"]] = card, obstacles.get(card["index"]) or card["reason"]
    yield from chosen.values()


def move_out_and_back(client: AdminClient, card: CardJson) -> Iterator[tuple[str, str]]:
    """Yield the name of each check that passes, with what it saw, and tell the daemon the result.

    The last is yielded only once the daemon has turned moving on.
    """
    try:
        name = client.begin_pause_test(card["uuid"])
    except Refused as refusal:
        raise Skipped(str(refusal)) from None
    try:
        result = yield from _Loan(client, card, name).run()
    except BaseException as error:
        failure = str(error)[:_LONGEST_FAILURE] if isinstance(error, Failed) else None
        with contextlib.suppress(GpudError):
            client.finish_pause_test(passed=False, failure=failure)
        raise
    try:
        client.finish_pause_test(passed=True)
    except Refused as refusal:
        raise Skipped(f"{refusal}: run the test again") from None
    yield "result", result


class _Loan:
    """This is one loan of one card, and the run that it is compared with."""

    def __init__(self, client: AdminClient, card: CardJson, job_name: str) -> None:
        self._client = client
        self._queue_job = partial(queued, client, Request(uuid=card["uuid"]), job_name)
        self._earlier_failure = client.status()["moving"]["failure"]

    def run(self) -> Generator[tuple[str, str], None, str]:
        """Yield the checks of the loan as they pass, and return what the last check saw."""
        with self._queue_job(pausable=True) as lender:
            checks.visible(lender.start())
            if why := lender.ask("why_unmovable"):
                raise Skipped(why)
            free = lender.ask("free_memory")
            lender.ask("allocate", ALLOCATION)
            lender.ask("train")
            with self._queue_job() as borrower:
                yield "pause", self._pause(lender, borrower)
                yield "borrow", _borrow(borrower.start(), free)
            took = self._wait(lender, "resume", lambda job: job["state"] == "running")
            lender.send("rest")
            steps, result = lender.receive("train")
            lender.receive("rest")
            yield "resume", f"the job ran again {took:.1f} s after the borrower had ended"
        if (ended := self._client.show(lender.id))["state"] != "succeeded":
            raise Failed(f"the job did not end well after its pause: {ended['reason']}", _FIX)
        # This comes last, so it also shows that the card works after a restored process has gone.
        with self._queue_job() as unpaused:
            if unpaused.start().ask("train", steps) != [steps, result]:
                raise Failed("its result differs from that of a run that was not paused", _FIX)
        return f"after {steps:,} steps it equals that of a run that was not paused, bit for bit"

    def _pause(self, lender: ProbeJob, borrower: ProbeJob) -> str:
        give_up_at = time.monotonic() + _PLANNER_TIMEOUT

        def has_lent(job: JobJson) -> bool:
            waiting = self._client.show(borrower.id)
            if job["state"] == "running" and time.monotonic() > give_up_at:
                why = (job["lending"] or {}).get("why_not") or waiting["reason"]
                raise Skipped(f"the job was not paused: {why}")
            return job["state"] == "paused" and waiting["started_at"] is not None

        took = self._wait(lender, "pause", has_lent)
        return f"a job with {format_size(ALLOCATION)} was moved out in {took:.1f} s"

    def _wait(self, lender: ProbeJob, verb: str, is_done: Callable[[JobJson], bool]) -> float:
        """Wait until the lender is as wanted, and return how many seconds that took."""
        began = time.monotonic()
        while True:
            job, failure = self._client.show(lender.id), self._client.status()["moving"]["failure"]
            if failure != self._earlier_failure:
                raise Failed(failure, _FIX)
            if is_final(job):
                raise Failed(f"the job ended when it was to {verb}: {job['reason']}", _FIX)
            if is_done(job):
                return time.monotonic() - began
            if time.monotonic() > began + _STEP_TIMEOUT:
                raise Failed(f"the job did not {verb} in {_STEP_TIMEOUT:.0f} s", _FIX)
            time.sleep(0.1)


def _borrow(borrower: ProbeJob, free_before: int) -> str:
    """Check that the borrower has the whole card, and overwrite most of its memory."""
    checks.visible(borrower)
    free = borrower.ask("free_memory")
    if free_before - free > ALLOCATION // 2:
        missing = format_size(free_before - free)
        raise Failed(f"the borrower found {missing} of memory still in use", _FIX)
    borrower.ask("allocate", free * 9 // 10)
    checks.kernel(borrower)
    return "another job found the card empty, filled it and ran a kernel"
