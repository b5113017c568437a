"""Builds a lender, its borrower and their JSON, for tests of what people are shown."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

from gpud.model.formats.quantities import GIB, HOUR, MINUTE
from gpud.model.jobs import lifecycle
from gpud.model.jobs.loan import Loan, Method, Phase
from gpud.model.planning.view import Metered, View
from gpud.model.reason import Reason
from gpud.presentation import box, fields, job_text, jobs
from tests.harness import build

CARDS = build.cards(2)


def pair(method=Method.FREEZE, phase=Phase.LENT):
    """Return a's job 3 and b's job 7, which has had its card for 20 minutes.

    Job 3 started five hours ago, and an earlier pause took 40 minutes.
    """
    now = time.time()
    lender = build.job(3, "a", name="train", pausable=True)
    lender = build.running(lender, CARDS[0], at=now - 5 * HOUR)
    earlier = Loan(method, 6 * GIB, now - 3 * HOUR, now, 5, "c")
    lender = lifecycle.lend(lender, earlier, earlier.since)
    lender = lifecycle.finish_resuming(lender, earlier.since + 40 * MINUTE)
    loan = Loan(method, 6 * GIB, now - 20 * MINUTE, now + 40 * MINUTE, 7, "b", phase)
    share = {"shared": True, "gpu_mem": 8 * GIB} if method is Method.FREEZE else {}
    borrower = build.job(7, "b", name="debug", time_limit=HOUR, **share)
    return lifecycle.lend(lender, loan, loan.since), build.running(
        borrower, CARDS[0], at=loan.since
    )


def until(lender):
    return job_text.clock(fields.stamp(lender.loan.until))


def document(job, *lenders, reason=None):
    reason = reason or (job.ending and job.ending.reason) or (job.loan and Reason("lent", "LENT"))
    described = jobs.job(job, SimpleNamespace(admin=True), "box", reason, None, lenders)
    return json.loads(json.dumps(described | {"alike": [jobs.in_brief(job, None)]}))


def view(*holders, **more):
    snapshot, metered = build.snapshot(CARDS, *holders), Metered((), {}, {}, 0, {})
    return replace(View(snapshot, time.time(), "box", None, 0, {}, metered, False, "1"), **more)


def overview(*holders, kept=(), **more):
    described = box.overview(view(*holders, kept_cards=kept, **more))
    return json.loads(json.dumps(described | {"other_hosts": [], "queue": []}))
