"""A longer time limit must not break a promise to anyone else."""

from collections.abc import Callable
from dataclasses import replace
from math import floor, inf

from gpud.model.errors import Refused
from gpud.model.formats.quantities import DAY, HOUR, MAX_DURATION, MINUTE, format_duration
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Job, Kind
from gpud.model.planning.snapshot import Snapshot
from gpud.scheduling import planner
from gpud.scheduling.admission import check_not_barred, check_time
from gpud.scheduling.bookings.admission import check_extension, check_protected
from gpud.scheduling.quick.kept import kept_cards, without_kept
from gpud.scheduling.quick.lenders import holders_beside
from gpud.scheduling.resources import maintenance
from gpud.scheduling.resources.matching import candidates
from gpud.scheduling.resources.run_times import RunTimes
from gpud.scheduling.resources.slices import all_devices


def check(snapshot: Snapshot, job: Job, limit: float | None, now: float) -> None:
    """Refuse a new limit for a booking or for what holds cards, and say how much could be had."""
    present = job.request.time_limit or inf
    if (limit or inf) <= present:
        return
    check_not_barred(snapshot.policy, job.user)
    if job.preemptible:
        return  # It leaves whenever its cards are needed.
    promised = planner.promised_time(snapshot, job, now) if job.grants else []

    def refusal(limit: float | None) -> Refused | None:
        try:
            _check_quick(snapshot, job, with_limit(job, limit), now)
            maintenance.check_extension(snapshot, job, with_limit(job, limit), now)
            _check_promises(snapshot, with_limit(job, limit), promised, now)
        except Refused as found:
            return found
        return None

    if found := refusal(limit):
        most = _longest(present, limit or MAX_DURATION, refusal)
        advice = "It cannot be given any more time now"
        if most is not None:
            extra, total = format_duration(most - present), format_duration(most)
            advice = (
                f"It can have {extra} more, which is {total} in all: gpud extend {job.id} {extra}"
            )
        raise type(found)(f"{job.kind} {job.id} cannot have that much time: {found}\n{advice}")


def with_limit(job: Job, limit: float | None) -> Job:
    return replace(job, request=replace(job.request, time_limit=limit))


def _check_quick(snapshot: Snapshot, job: Job, longer: Job, now: float) -> None:
    """Refuse too much time for a job that has its cards only because it is quick."""
    terms = snapshot.policy.quick
    lent = [other for other in holders_beside(snapshot, job) if other.loan is not None]
    too_long = (longer.request.time_limit or inf) > terms.max_time
    borrowed = bool(lent) or job.lending.borrowed
    if too_long and (borrowed or (terms.is_quick(job) and _has_kept_card(snapshot, job))):
        how = "borrowed" if borrowed else "kept for quick jobs"
        most = format_duration(terms.max_time)
        raise Refused(f"its card is {how}, so it may run for {most} at most")
    until = RunTimes(snapshot, now).latest_end(longer)
    for lender in lent:
        assert lender.loan is not None
        assert lender.loan.lent_at is not None
        if until > lender.loan.lent_at + terms.max_pause:
            most = format_duration(terms.max_pause)
            raise Refused(f"job {lender.id} lends it a card, and may be paused for {most} at most")
        check_protected(snapshot, longer, since=now)
        paused_longer = lifecycle.lend(lender, replace(lender.loan, until=until), now)
        check_extension(snapshot, paused_longer, now)
        maintenance.check_longer_loan(snapshot, lender, paused_longer, now)


def _has_kept_card(snapshot: Snapshot, job: Job) -> bool:
    """Return whether the job has a kept card that a long job with its request could not have."""
    kept = kept_cards(snapshot)
    if not any(grant.device.uuid in kept for grant in job.grants):
        return False
    request = replace(job.request, cards=(), uuid=None)
    return bool(
        without_kept(snapshot, candidates(all_devices(snapshot), request), request.gpus, kept)
    )


def _check_promises(
    snapshot: Snapshot, longer: Job, promised: list[tuple[float, Job]], now: float
) -> None:
    end = (longer.deadline or inf) + (longer.options.grace or 0)
    for length, waiting in promised:
        if waiting.user != longer.user and end > now + length:
            raise Refused(
                f"its cards are set aside for {waiting.user}'s {waiting.kind} {waiting.id}"
            )
    if longer.parent is not None:
        _check_reservation(snapshot.active.get(longer.parent), longer)
        return
    check_time(snapshot.policy.quota(longer.user), longer.request.time_limit or inf)
    if longer.grants or longer.kind is Kind.RESERVATION:
        check_extension(snapshot, longer, now)


def _check_reservation(reservation: Job | None, longer: Job) -> None:
    """Refuse time that the job would not get. Its reservation has answered for the cards."""
    if reservation and longer.deadline and longer.deadline > (reservation.deadline or inf):
        raise Refused(f"reservation {reservation.id} ends before then, so extend that first")


def _longest(
    allowed: float, refused: float, refusal: Callable[[float], Refused | None]
) -> float | None:
    """Return the longest limit that is accepted, or None if that is the present one."""
    least, most = 0, floor(refused - allowed)
    while least < most:
        middle = (least + most + 1) // 2
        least, most = (least, middle - 1) if refusal(allowed + middle) else (middle, most)
    return allowed + _as_shown(least) if least else None


def _as_shown(seconds: int) -> int:
    """Round down to a length that `format_duration` writes exactly, so that it can be typed."""
    unit = HOUR if seconds >= DAY else MINUTE if seconds >= 10 * MINUTE else 1
    return seconds // unit * unit
