"""The web pages are rendered here. Their script only fetches them again."""

import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, cast

from gpud.model.formats.json import Json
from gpud.model.formats.quantities import (
    MINUTE,
    count,
    format_duration,
    format_ids,
    format_size,
)
from gpud.model.jobs.event_kinds import past_tense
from gpud.model.planning.estimates import Estimate
from gpud.presentation import box_text, job_terms, job_text, public, window_text
from gpud.presentation.fields import stamp
from gpud.web import bands, links, plots
from gpud.web.colours import colour

if TYPE_CHECKING:
    from jinja2 import Environment

    from gpud.model.formats.documents import DeviceJson, JobJson

_ASSETS = Path(__file__).with_name("assets")
# An exporter on its own has no queue, and so none of what `PageContent` adds.
_NO_CONTENT: Json = {
    **{key: {} for key in ("ends", "idle", "free_until", "booked_cards")},
    **{key: [] for key in ("answers", "fairshare", "other_jobs", "ended_jobs")},
    "unlisted_other_jobs": 0,
}


@cache
def asset(name: str) -> str:
    return (_ASSETS / name).read_text()


def render(box: Json) -> str:
    """Return the page for an overview that has a `timeline`, and may have more content."""
    box = _NO_CONTENT | public.overview(box)
    boxes = [box, *box["other_hosts"]]
    chart = box["timeline"] and bands.chart(boxes, box["timeline"], box["ends"])
    users = [row["user"] for row in box["fairshare"]]
    return _fill("page.html", box=box, boxes=boxes, chart=chart, users=users, base=None)


def render_job(content: Json) -> str:
    job = content["job"]
    return _fill("job.html", **content, figure=plots.figure(job["measured"]), events=_events(job))


def render_user(content: Json) -> str:
    return _fill("user.html", **content)


def render_missing(message: str) -> str:
    return _fill("missing.html", message=message)


def _fill(template: str, base: str | None = "../", **values: object) -> str:
    """Fill in a template. `base` is the way from its page to the overview."""
    updated = time.strftime("%H:%M:%S %Z")
    return _templates().get_template(template).render(values, base=base, updated=updated)


@cache
def _templates() -> "Environment":
    # Jinja is imported late, since most boxes are only ever asked for their metrics.
    from jinja2 import DictLoader, Environment, StrictUndefined

    # All are read at once, as an upgrade may remove this release's files.
    loader = DictLoader({path.name: path.read_text() for path in _ASSETS.glob("*.html")})
    jinja = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters |= {"size": format_size, "counted": count, "day": _day_and_hour}
    jinja.filters |= {"duration": format_duration, "ids": format_ids, "colour": colour}
    jinja.filters |= {"frees": _frees, "when": _when, "window_ahead": _window_ahead}
    jinja.globals |= {"job_text": job_text, "box_text": box_text, "window_text": window_text}
    jinja.globals |= {"job_terms": job_terms, "links": links}
    return jinja


def _events(job: "JobJson") -> list[tuple[str, str]]:
    """Return the time and the words of what people did to the job, and of its own steps."""
    found = [(each["at"], f"{past_tense(each['kind'])} by {each['by']}") for each in job["events"]]
    if job["started_at"]:
        found.append((job["started_at"], "started again" if job["restarts"] else "started"))
    if loan := job["loan"]:
        found.append(
            (loan["since"], f"paused for {loan['borrower_user']}'s job {loan['borrower']}")
        )
    if job["finished_at"]:
        # A cancel or a release is in the list already, at the time when it was asked for.
        is_listed = any(words == job["reason"] for _, words in found)
        found.append((job["finished_at"], "ended" if is_listed else job_text.ending(job)))
    return sorted(found, key=lambda event: event[0])


def _day_and_hour(moment: float) -> str:
    return time.strftime("%a %-d %b %H:%M", time.localtime(moment))


def _when(moment: str, uncertain: bool) -> str:
    """Describe a time in the future. The page is too old by the time it is read to give seconds."""
    if job_text.moment(moment) - time.time() < MINUTE:
        return "within a minute" + " (estimated)" * uncertain
    return job_text.when(moment, uncertain=uncertain)


def _window_ahead(card: Json, window: Json | None, booking: Json | None) -> Json | None:
    """Return the maintenance window, if it is the next thing that needs this free card."""
    if window is None or window["begun"] or card["state"] != "free":
        return None
    if window["cards"] is not None and card["index"] not in window["cards"]:
        return None
    if booking and job_text.moment(booking["start"]) < job_text.moment(window["start"]):
        return None
    return window


def _frees(device: Json, ends: Mapping[int, Estimate]) -> str | None:
    """Say when the last holder of a card or a slice should leave it."""
    leaving = [ends.get(job["id"]) for job in device["holders"] if job["reservation"] is None]
    known = [end for end in leaving if end is not None]
    if not known or known != leaving or box_text.outside_users(cast("DeviceJson", device)):
        return None
    if (last := stamp(max(end.at for end in known))) is None:
        return "It runs a service, which has no end."
    return f"It frees {_when(last, any(end.uncertain for end in known))}."
