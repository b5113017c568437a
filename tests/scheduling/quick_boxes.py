"""Builds boxes with lenders and borrowers, and reads the loans in a plan."""

from gpud.config.sections import Config, Quick
from gpud.model.formats.quantities import GIB, HOUR, MINUTE
from gpud.model.jobs import lifecycle
from gpud.model.jobs.loan import Loan, Method
from gpud.model.planning.action import Lend, Resume, Start
from gpud.model.planning.pausing import Pausing
from gpud.scheduling.planner import plan
from tests.harness import build

USAGE = {"a": 9 * HOUR, "b": 0, "c": 20 * HOUR}


def lender(job_id, card, user="a", at=0.0, **fields):
    return build.running(build.job(job_id, user, pausable=True, **fields), card, at=at)


def quick(job_id, user="b", gib=None, time_limit=10 * MINUTE, **fields):
    share = {"shared": True, "gpu_mem": int(gib * GIB)} if gib else {}
    return build.job(job_id, user, time_limit=time_limit, **share, **fields)


def lent(job, method=Method.MOVE, at=0.0, until=0.0, gib=6):
    """Return the running job, paused since `at` and with its card ready for a borrower."""
    paused = lifecycle.lend(job, Loan(method, gib * GIB, at, until, 0, "b"), at)
    return lifecycle.finish_pausing(paused, at)


def terms(**settings):
    return Config(quick=Quick(**settings))


def box(cards, *jobs, used=6, movable=True, pausing=(), **fields):
    """Return a snapshot in which each card has `used` GiB in use, unless its job is moved out."""
    moved = {job.grants[0].device.uuid for job in jobs if job.grants and not job.grants_in_use}
    known = {
        "movable_cards": frozenset(card.uuid for card in cards if movable),
        "memory_used": {card.uuid: 0 if card.uuid in moved else int(used * GIB) for card in cards},
        "available_memory": 60 * GIB,
    }
    fields = {"usage": USAGE, "pausing": Pausing(**known | dict(pausing))} | fields
    return build.snapshot(cards, *jobs, **fields)


def decisions(*arguments, now=1, **fields):
    """Return each pause with its method, each start with its cards, and each resume."""
    snapshot, found = box(*arguments, **fields), []
    for action in plan(snapshot, now).actions:
        match action:
            case Lend(job_id, loan) if snapshot.active[job_id].loan is None:
                found.append((loan.method.value, job_id))
            case Start(job_id, grants):
                found.append(("start", job_id, *(grant.device.index for grant in grants)))
            case Resume(job_id):
                found.append(("resume", job_id))
    return found
