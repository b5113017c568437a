"""These lines of `gpud show` say whether a job lends its card, or whose card it has borrowed."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpud.model.formats.quantities import count, format_duration
from gpud.presentation import job_text

if TYPE_CHECKING:
    from gpud.model.formats.documents import JobJson


def facts(job: JobJson) -> Iterator[tuple[str, str | None]]:
    """Yield the label and value of each line. A line with no value is left out."""
    if names := job_text.lenders(job):
        yield "borrowed", f"from {names}"
    yield "lending", _lending(job)
    if pauses := job.get("pauses"):
        end = job_text.moment(job["finished_at"]) if job["finished_at"] else time.time()
        total = format_duration(job_text.paused_time(job, end))
        yield "pauses", f"{count(pauses, 'pause')}, {total} in total"


def _lending(job: JobJson) -> str | None:
    if loan := job.get("loan"):
        memory = "is in host memory" if loan["method"] == "move" else "stays on the card"
        who = job_text.borrower(loan, "its card")
        # If the reason is another, such as a cancel, no other line names the borrower.
        before = "" if job["reason_code"] in ("lent", "no_room") else f"{who}; "
        return f"{before}its data {memory}; it is not charged, and its time limit has stopped"
    if not (lending := job.get("lending")):
        return None
    rate = f"it is charged {lending['rate'] * 100:g}% of the usual rate"
    if lending["why_not"]:
        return f"it cannot lend its card now, because {lending['why_not']}; {rate}"
    return f"it can lend its card; {rate}"
