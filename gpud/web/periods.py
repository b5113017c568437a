"""These are the periods in each row of the timeline: what has been, and what is expected."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from math import inf

from gpud.model.formats.json import Json
from gpud.model.planning.estimates import Estimate
from gpud.model.planning.window import USUAL_LENGTH
from gpud.presentation.job_text import moment, requested


class Kind(StrEnum):
    """A Kind says how a period is drawn. Its value is a class in the style sheet."""

    HELD = "held"
    OUTSIDE = "outside"
    IDLE = "idle"
    PAUSE = "pause"
    AHEAD = "ahead"
    ESTIMATE = "estimate"
    MAINTENANCE = "maintenance"


@dataclass(frozen=True)
class Period:
    """A Period is one bar of the timeline. Maintenance is the only kind that has no user."""

    kind: Kind
    user: str | None
    start: float
    end: float
    remark: str | None = None
    has_end: bool = True
    """If not, `end` only says how far it is drawn."""


def of_card(box: Json, card: Json, timeline: Json, ends: Mapping[int, Estimate]) -> list[Period]:
    now = timeline["until"]
    periods = [*_past(box, card, timeline), *_maintenance(box["window"], card, now)]
    for device in (card, *card["slices"]):
        for job in (job for job in device["holders"] if job["reservation"] is None):
            periods += _ahead(job, ends.get(job["id"]), now)
    return sorted(periods, key=lambda period: period.start)


def of_bookings(box: Json) -> list[Period]:
    """Return the box's bookings. They have a row of their own, as none is tied to a card yet."""
    return [
        Period(
            Kind.AHEAD if booking["firm"] else Kind.ESTIMATE,
            booking["user"],
            moment(booking["booked_start"]),
            moment(booking["deadline"]),
            f"{'firm' if booking['firm'] else 'tentative'} booking #{booking['id']} "
            f"of {requested(booking['request'])}",
        )
        for booking in box["bookings"]
    ]


def _past(box: Json, card: Json, timeline: Json) -> Iterator[Period]:
    lists = (
        ("stays", Kind.HELD, None),
        ("idle", Kind.IDLE, "idle"),
        ("pauses", Kind.PAUSE, "paused"),
    )
    for key, kind, remark in lists:
        for stay in timeline[key]:
            if (stay["host"], stay["uuid"]) != (box["host"], card["uuid"]):
                continue
            is_outside = stay["outside"] and kind is Kind.HELD
            words = ["outside gpud" if is_outside else remark, stay["on_and_off"] and "on and off"]
            said = " ".join(filter(None, words)) or None
            drawn_as = Kind.OUTSIDE if is_outside else kind
            yield Period(drawn_as, stay["user"], stay["start"], stay["end"], said)


def _ahead(job: Json, end: Estimate | None, now: float) -> Iterator[Period]:
    """Yield the holder's present pause, which the records do not have, and the rest of its time."""
    start, user, name = now, job["user"], f"#{job['id']}"
    if loan := job["loan"]:
        start = max(moment(loan["until"]), now)
        remark = f"{name} is lent to {loan['borrower_user']}"
        yield Period(Kind.PAUSE, user, moment(loan["since"]), start, remark)
    if end is not None and end.at > start:
        if end.uncertain:
            yield Period(Kind.ESTIMATE, user, start, end.at, f"{name}, estimated")
        else:
            yield Period(Kind.AHEAD, user, start, end.at, name, has_end=end.at < inf)


def _maintenance(window: Json | None, card: Json, now: float) -> Iterator[Period]:
    if window and (window["cards"] is None or card["index"] in window["cards"]):
        start = moment(window["start"])
        end = moment(window["end"]) if window["end"] else max(start, now) + USUAL_LENGTH
        yield Period(Kind.MAINTENANCE, None, start, end, "maintenance", bool(window["end"]))
