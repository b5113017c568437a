"""These functions describe a maintenance window and the cost of a booking, given their JSON."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from gpud.model.formats.quantities import DAY, count, format_duration, format_ids
from gpud.presentation.job_text import clock, moment, when

if TYPE_CHECKING:
    from gpud.model.formats.documents import StatusJson, WindowJson

RULE = "Until then, a job starts there only if it should end in time or can be queued again."
# A booking that is nearer than this costs too little to be worth a remark.
_FAR = DAY


def describe(window: WindowJson) -> str:
    """Say when and where the window is, why, and how it ends."""
    cards = window["cards"]
    place = window["host"]
    if cards is not None:
        place = f"card{'s' * (len(cards) > 1)} {format_ids(cards)} of {place}"
    start = f"begins {when(window['start'], uncertain=False)}"
    if window["begun"]:
        start = f"began at {clock(window['start'])}"
    ends = ["the box has rebooted"] if window["until_reboot"] else []
    ends += [clock(window["end"])] if window["end"] else []
    end = " or ".join(ends) or "an admin runs `gpud undrain`"
    why = f"{window['by']}: {window['note']}" if window["note"] else f"by {window['by']}"
    text = f"Maintenance of {place} {start}, and lasts until {end} ({why})."
    if window["stop"] and not window["begun"]:
        text += " Jobs that still run then are stopped."
    return text


def booking_cost(box: StatusJson, gpus: int, start: str) -> str | None:
    """Say what a firm booking that is far ahead costs everyone else."""
    closed_for = moment(start) - time.time()
    closed_for = min(closed_for, box.get("default_time") or closed_for)
    if closed_for <= _FAR:
        return None
    length, cards = format_duration(round(closed_for, -2)), count(len(box["cards"]), "card")
    return (
        f"It keeps jobs with no --time off {gpus} of the box's {cards} for the {length} before it "
        "begins, even if that leaves cards empty."
    )
