"""These functions describe a job, given its JSON, for the commands and the web page."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpud.model.formats.json import Json
from gpud.model.formats.quantities import (
    DAY,
    MINUTE,
    count,
    format_duration,
    format_ranges,
    format_size,
)
from gpud.model.jobs.endings import ENDING_PHRASES
from gpud.model.jobs.state import HELD_BY_RESTORE

# Importing these types would slow down every submit.
if TYPE_CHECKING:
    from datetime import datetime

    from gpud.model.formats.documents import (
        EstimateJson,
        JobJson,
        JobSummaryJson,
        LoanJson,
        OutlookJson,
        WaitJson,
    )
else:
    from _datetime import datetime  # Python 3.11 defines a second set of classes in `datetime`.

_SHORT_REASONS = {
    "cards_busy": "cards busy",
    "behind": "not its turn",
    "booked": "cards booked",
    "maintenance": "maintenance",
    "booking_firm": "firm booking",
    "booking_tentative": "tentative",
    "barred": "barred",
    "no_account": "no account",
    "after": "--after",
    "after_failed": "--after not met",
    "start_time": "--start",
    "displacing": "preempting",
    "pausing": "pausing a job",
    "kept_for_quick": "card is kept",
    "no_room": "no room yet",
    "selftest": "box is tested",
    "no_spare_cards": "no spare card",
    "reservation_pending": "its reservation",
    "sweep_limit": "sweep's limit",
    "user_cap": "user's limit",
    "group_cap": "group's limit",
    "outside_use": "outside use",
    "power_budget": "power budget",
    "cutting": "creating slice",
    "cut_failed": "slice failed",
    "over_gpu_mem": "over --gpu-mem",
    "lab_unreachable": "lab offline",
    "out_of_contact": "out of contact",
    "cpus": "CPUs busy",
    "mem": "no host memory",
    "time_limit": "time limit",
}
_MAX_ESTIMATE = 30 * DAY
STATE_COLOURS = {
    "running": "green",
    "paused": "cyan",
    **dict.fromkeys(("pending", "held", "stopping"), "yellow"),
    **dict.fromkeys(("failed", "timeout", "lost"), "red"),
}


def moment(stamp: str) -> float:
    """Return a time from the JSON as seconds since 1970."""
    return datetime.fromisoformat(stamp).timestamp()


def clock(stamp: str | None) -> str:
    """Return a time from the JSON as local time, with the date unless that is today."""
    if stamp is None:
        return "-"
    local = datetime.fromisoformat(stamp).astimezone()
    today = local.date() == datetime.now().date()
    near = abs(local.timestamp() - time.time()) < 300 * DAY
    return local.strftime("%H:%M" if today else "%b %d %H:%M" if near else "%Y-%m-%d %H:%M")


def date(stamp: str, form: str) -> str:
    """Return a time from the JSON in that form, or with its year if it was long ago."""
    local = datetime.fromisoformat(stamp).astimezone()
    return local.strftime(form if time.time() - local.timestamp() < 300 * DAY else "%Y-%m-%d")


def elapsed(job: JobJson) -> str:
    """Return how long the job has run or, if it has not started, how long it has waited."""
    end = moment(job["finished_at"]) if job["finished_at"] else time.time()
    if job["started_at"] is None:
        return format_duration(end - moment(job["submitted_at"]))
    return format_duration(_running_time(job, end))


def _running_time(job: JobSummaryJson, end: float) -> float:
    """Return how long the job had run by `end`, leaving out its pauses."""
    return end - moment(job["started_at"]) - paused_time(job, end) if job["started_at"] else 0


def paused_time(job: JobSummaryJson, end: float) -> float:
    """Return for how long in all the job had been paused by `end`."""
    loan = job.get("loan")
    return job.get("paused_seconds", 0) + (end - moment(loan["since"]) if loan else 0)


def holding_time(holder: JobSummaryJson) -> str:
    """Return when a reservation ends, or how long any other holder of a card has run."""
    if holder["kind"] == "reservation":
        return f"until {clock(holder['deadline'])}"
    seconds = _running_time(holder, time.time())
    return format_duration(seconds) + (", preemptible" if holder["preemptible"] else "")


def ids(job: JobJson) -> str:
    """Return the job's id, or the range of ids of its sweep."""
    sweep = job["sweep"]
    return format_ranges(((sweep["first"], sweep["last"]),)) if sweep else str(job["id"])


def task_values(job: JobJson) -> str:
    """Return the values that set the job apart in its sweep, like `lr=0.1 seed=3`."""
    if not job["task"]:
        return ""
    values = job["task"]["values"] or {"task": job["task"]["index"]}
    return " ".join(f"{name}={value}" for name, value in values.items())


def title(job: JobSummaryJson) -> str:
    return f"{'Reservation' if job['kind'] == 'reservation' else 'Job'} {job['id']}"


def requested(request: Json) -> str:
    """Describe the cards, the slice or the share that a request asks for."""
    if request["shared"]:
        each = f" on each of {request['gpus']} cards" if request["gpus"] > 1 else ""
        return f"a share of {format_size(request['gpu_mem'])}{each}"
    return f"a {request['mig']} slice" if request["mig"] else count(request["gpus"], "card")


def short_request(request: Json) -> str:
    """Describe a request for a narrow column, like `2`, `1g.10gb` or `2x8G`."""
    if not request["shared"]:
        return str(request["mig"] or request["gpus"])
    return (f"{request['gpus']}x" if request["gpus"] > 1 else "") + format_size(request["gpu_mem"])


def short_reason(job: WaitJson) -> str:
    """Return the job's reason for a narrow column."""
    return _SHORT_REASONS.get(job["reason_code"] or "", job["reason"] or "")


def when(stamp: str, *, uncertain: bool | None) -> str:
    """Describe a time in the future, like `in 2h (14:30)`."""
    seconds = moment(stamp) - time.time()
    if not uncertain:
        return f"in {_to_the_minute(seconds)} ({clock(stamp)})"
    if seconds > _MAX_ESTIMATE:
        return "in over 30 days (estimated)"
    return f"in about {_to_the_minute(seconds)} ({clock(stamp)}, estimated)"


def expected_start(job: EstimateJson) -> str | None:
    stamp = job["estimated_start"]
    return stamp and when(stamp, uncertain=job["estimate_is_guess"])


def starts_in(job: EstimateJson) -> str:
    """Return the time until the job should start, for a narrow column."""
    if job["estimated_start"] is None:
        return ""
    return time_left(
        moment(job["estimated_start"]) - time.time(), uncertain=job["estimate_is_guess"]
    )


def time_left(seconds: float, *, uncertain: bool | None) -> str:
    if uncertain and seconds > _MAX_ESTIMATE:
        return ">30d"
    return ("~" if uncertain else "") + _to_the_minute(seconds)


def _to_the_minute(seconds: float) -> str:
    """Format a duration to the nearest minute, since no estimate is more exact than that."""
    return format_duration(
        max(seconds, 1) if seconds < MINUTE else round(seconds / MINUTE) * MINUTE
    )


def cards(job: JobJson) -> str:
    """Describe the cards, the slice or the share that the job was given."""
    if not job["gpus"]:
        return "no card"
    part = f"{format_size(job['share']['memory'])} of " if job["share"] else ""
    if mig := job["gpus"][0]["mig"]:
        return f"{part}a {mig['profile']} slice of card {job['gpus'][0]['index']}"
    indices = ",".join(str(gpu["index"]) for gpu in job["gpus"])
    return part + (f"cards {indices}" if len(job["gpus"]) > 1 else f"card {indices}")


def progress(job: JobJson) -> str:
    """Say, in whole sentences, what state the job is in and why."""
    if job["finished_at"] or job["state"] == "stopping":
        return f"{title(job)} {ending(job)}."
    if job["state"] == "held":
        from gpud.model.sweep import FAIL_FAST

        # An older daemon does not say who holds the job.
        own = job.get("held_by", job["user"]) in (job["user"], FAIL_FAST, HELD_BY_RESTORE)
        unhold = f"{'run' if own else 'ask an admin to run'} `gpud unhold {job['id']}`"
        return f"{title(job)} is {job['reason']}. To let it start, {unhold}."
    if job["started_at"] is None and job["reason_code"] in ("booking_firm", "booking_tentative"):
        return f"{title(job)} books {booking(job, firm=job['reason_code'] == 'booking_firm')}."
    if job["started_at"] is None:
        return " ".join(filter(None, _waiting(job)))
    held = cards(job) + (f" of {job['host']}" if job["remote"] else "")
    doubt = f", but {job['reason']}" if job["reason_code"] == "out_of_contact" else ""
    if job["kind"] == "reservation":
        return f"{title(job)} holds {held} until {clock(job['deadline'])}{doubt}."
    if loan := job.get("loan"):
        why = job["reason"] if job["reason_code"] == "no_room" else borrower(loan, held)
        return f"{title(job)} is paused: {why}{doubt}.{_after_pause(job, loan)}"
    borrowed = f", borrowed from {names}" if (names := lenders(job)) else ""
    return f"{title(job)} is running {'on' if job['gpus'] else 'with'} {held}{borrowed}{doubt}."


def borrower(loan: LoanJson, card: str) -> str:
    """Say who has a paused job's card and until when, in words that follow `is paused:`."""
    if loan["phase"] == "resuming":
        return f"it is getting {card} back"
    verb = "gets" if loan["phase"] == "pausing" else "has"
    who = f"{loan['borrower_user']}'s job {loan['borrower']}"
    return f"{who} {verb} {card} until {clock(loan['until'])}"


def short_loan(loan: LoanJson) -> str:
    """Say the same for a narrow column."""
    if loan["phase"] == "resuming":
        return "resuming"
    return f"lent to {loan['borrower_user']} until {clock(loan['until'])}"


def _after_pause(job: JobJson, loan: LoanJson) -> str:
    if not loan["then_stops"]:
        return ""
    cause = f"It was {job['reason']}, so it" if job["reason_code"] == "cancelled" else "It"
    return f" {cause} is stopped once it runs again and can save its work."


def lenders(job: JobJson) -> str:
    """Name the paused jobs whose cards this job has, if there are any."""
    return " and ".join(f"{each['user']}'s job {each['id']}" for each in job.get("lenders", ()))


def _waiting(job: JobJson) -> Iterator[str | None]:
    again = " again" if job["restarts"] else ""
    queue = f" for {job['host'] or 'any box'}" if job["remote"] else ""
    yield f"{title(job)} is queued{again}{queue}: {reason(job)}."
    if job["restarts"] and job["restart_reason"] and job["reason_code"] != "backoff":
        yield f"Why its last run ended: {job['restart_reason']}."
    if start := expected_start(job):
        yield f"It should start {start}."
    yield room_elsewhere(job)
    yield quick_hint(job)


def quick_hint(job: JobJson) -> str | None:
    """Say which flags would start a waiting job now, and how to give it those flags."""
    if not (hint := job.get("quick_hint")):
        return None
    edit = f"`gpud edit {job['id']} {hint['flags']}`"
    way = f"run {edit}" if job["kind"] == "job" else f"run {edit} in another terminal"
    return f"It would start now with {hint['flags']}. If that is enough for it, {way}."


def reason(job: JobJson) -> str | None:
    """Return the job's reason. The daemon cannot give a time in the reader's time zone."""
    if job["reason_code"] == "start_time" and job.get("earliest_start"):
        return f"waiting until {clock(job['earliest_start'])}, its --start time"
    if job["reason_code"] == "lent" and (loan := job.get("loan")):
        return borrower(loan, cards(job))
    return job["reason"]


def ending(job: JobJson) -> str:
    """Return the words that complete a sentence like `Job 12 ...`, for a job that has ended."""
    # These two reasons begin with their own verb, like `cancelled by alice`.
    if job["reason_code"] == "displaced":
        return f"was {job['reason']}, and will be queued again"
    if job["reason_code"] == "cancelled":
        return f"was {job['reason']}"
    phrase = ENDING_PHRASES.get(job["state"], f"is {job['state']}")
    return f"{phrase}: {job['reason']}" if job["reason"] else phrase


def room_elsewhere(job: OutlookJson) -> str | None:
    """Name the other boxes on which the job would start now, and say how to use them."""
    if not (rooms := job["room_on"]):
        return None
    names = ", ".join(box["host"] for box in rooms[:3]) + (" and more" if rooms[3:] else "")
    accepting = next((box["host"] for box in rooms if box["accepts_remote_jobs"]), None)
    kind = str(job.get("kind", "job"))
    way = {"run": "run it there", "reservation": "reserve there"}.get(kind, "submit it there")
    if accepting and kind == "job":
        way = f"submit it with --host {accepting}"
    return f"There is room now on {names}: {way} instead."


def booking(job: JobJson | Json, *, firm: bool) -> str:
    """Describe a booking: its cards, its times and whether they are certain."""
    start = job["booked_start"]
    kind = "firm" if firm else "tentative"
    if not firm and start and moment(start) < time.time():
        kind = "late, as its cards are not free"
    return f"{requested(job['request'])} from {clock(start)} to {clock(job['deadline'])} ({kind})"


def unused_cards(job: JobJson) -> str | None:
    """Return a warning if the job did not use every card that it was given."""
    used, given = job["gpus_used"], len(job["gpus"])
    if used is None or used >= given:
        return None
    if used == 0:
        noun = "card" if given == 1 else "cards"
        return f"{title(job)} was never seen on its {noun}. Check that it did not run on the CPU."
    advice = f"Next time, ask for --gpus {used}, or make the program use them all."
    return f"{title(job)} used {used} of its {given} cards. {advice}"
