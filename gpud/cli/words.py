"""A job's JSON in words."""

import time
from datetime import datetime

from gpud.client import Json, is_final
from gpud.model.outcome import exit_status
from gpud.model.quantities import DAY, format_duration

STATE_COLOURS = {
    "running": "green",
    "pending": "yellow",
    "stopping": "yellow",
    **dict.fromkeys(("failed", "timeout", "lost"), "red"),
}


def moment(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def clock(stamp: str) -> str:
    """In local time, with the date unless it is today's."""
    local = datetime.fromisoformat(stamp).astimezone()
    today = local.date() == datetime.now().date()
    near = abs(local.timestamp() - time.time()) < 300 * DAY
    return local.strftime("%H:%M" if today else "%b %d %H:%M" if near else "%Y-%m-%d %H:%M")


def elapsed(job: Json) -> str:
    """How long it has run, or else waited."""
    end = moment(job["finished_at"]) if job.get("finished_at") else time.time()
    return format_duration(end - moment(job["started_at"] or job["submitted_at"]))


def cards(job: Json) -> str:
    if not job["gpus"]:
        return "no card"
    if mig := job["gpus"][0]["mig"]:
        return f"a {mig['profile']} slice of card {job['gpus'][0]['index']}"
    indices = ",".join(str(gpu["index"]) for gpu in job["gpus"])
    return f"cards {indices}" if len(job["gpus"]) > 1 else f"card {indices}"


def card_trouble(card: Json) -> str:
    latched = card["reason_code"] in ("xid", "ecc")
    return str(card["reason"]) + (", until `sudo gpud undrain` or a reboot" if latched else "")


def title(job: Json) -> str:
    return f"{'Reservation' if job['kind'] == 'reservation' else 'Job'} {job['id']}"


def progress(job: Json) -> str:
    if is_final(job) or job["state"] == "stopping":
        state = {"stopping": "is stopping", "timeout": "timed out", "lost": "was lost"}
        state["cancelled"] = "was cancelled"
        ending = f"{title(job)} {state.get(job['state'], job['state'])}"
        if job["reason_code"] == "cancelled":
            return f"{title(job)} was {job['reason']}."
        return f"{ending}: {job['reason']}." if job["reason"] else f"{ending}."
    if job["started_at"] is None:
        return f"{title(job)} is queued: {job['reason']}."
    if job["kind"] == "reservation":
        return f"{title(job)} holds {cards(job)} until {clock(job['deadline'])}."
    return f"{title(job)} is running {'on' if job['gpus'] else 'with'} {cards(job)}."


def status_of(job: Json) -> int:
    """What a command that follows a job exits with."""
    if job["kind"] == "reservation" and job["state"] == "succeeded":
        return 0
    timed_out, lost = job["state"] == "timeout", job["state"] == "lost"
    return exit_status(job["exit_code"], job["signal"], timed_out=timed_out, lost=lost)
