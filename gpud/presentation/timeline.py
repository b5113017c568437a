"""The timeline says who was on each card, in periods that are long enough to draw."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpud.model.formats.json import Json
from gpud.model.formats.quantities import MINUTE
from gpud.model.usage.span import HolderKind, Span

# A gap shorter than this fraction of the timeline would not be visible.
_RESOLUTION = 1 / 500
# Most jobs are idle for a moment as they start, so the page marks nothing shorter than this.
MIN_IDLE = MINUTE


def timeline(spans: Sequence[Span], since: float, until: float) -> Json:
    """Return the timeline from `since`, or the first record if later, in seconds since 1970."""
    since = max(since, min((span.start for span in spans), default=since))
    in_order = sorted(spans, key=lambda span: span.start)
    return {
        "since": since,
        "until": until,
        "stays": _stays(in_order, since, until),
        "pauses": _stays(list(_pauses(in_order)), since, until),
        "idle": _stays(_idle_parts(in_order, since), since, until),
    }


def _idle_parts(spans: Sequence[Span], since: float) -> list[Span]:
    """Return the idle time of each span, at its end. A span does not say when in it that was."""
    idle = (span for span in spans if span.idle >= MIN_IDLE and span.end > since)
    parts = (replace(span, start=max(span.end - span.idle, span.start)) for span in idle)
    return sorted(parts, key=lambda span: span.start)


def _pauses(spans: Sequence[Span]) -> Iterator[Span]:
    """Yield the spans of borrowers, each under the name of its lender.

    Only a borrower can be on a card between two spans of a job that holds all of that card.
    """
    granted = [span for span in spans if span.tenure is HolderKind.GRANTED]
    ends: dict[str, float] = {}
    for span in granted:
        ends[span.holder] = max(span.end, ends.get(span.holder, 0))
    owners: dict[tuple[str, str], Span] = {}
    for span in granted:
        owner = owners.get((span.host, span.card_uuid))
        if owner and owner.holder != span.holder and span.end < ends[owner.holder]:
            yield replace(span, user=owner.user)
        elif span.fraction >= 1:
            owners[span.host, span.card_uuid] = span


def _stays(spans: Sequence[Span], since: float, until: float) -> list[Json]:
    """Join each user's spans on each card. They are given in the order of their starts."""
    stays: defaultdict[tuple[str, str, str, bool], list[list[float]]] = defaultdict(list)
    for span in spans:
        if span.tenure in (HolderKind.GRANTED, HolderKind.OUTSIDE) and span.user:
            own = stays[span.host, span.card_uuid, span.user, span.tenure is HolderKind.OUTSIDE]
            if own and span.start - own[-1][1] <= _RESOLUTION * (until - since):
                own[-1][1] = max(own[-1][1], span.end)
            else:
                own.append([max(span.start, since), span.end])
    found = [
        {"host": host, "uuid": uuid, "user": user, "outside": outside}
        | {"start": start, "end": min(end, until)}
        for (host, uuid, user, outside), own in stays.items()
        for start, end in own
    ]
    return sorted(found, key=lambda row: row["start"])
