"""The timeline says who was on each card, in periods that are long enough to draw."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from heapq import nlargest
from operator import itemgetter

from gpud.model.formats.json import Json
from gpud.model.formats.quantities import MINUTE
from gpud.model.usage.span import HolderKind, Span

# A gap shorter than this fraction of the timeline would not be visible.
_RESOLUTION = 1 / 500
# Most jobs are idle for a moment as they start, so the page marks nothing shorter than this.
MIN_IDLE = MINUTE
# Idle times are joined only across a few polls, or a busy sweep would look idle throughout.
_IDLE_GAP = 10.0
# The cards share this many periods, which keeps the page small however many jobs have run.
_MAX_STAYS, _MIN_STAYS_OF_A_CARD = 600, 20
_WHO_AND_WHERE = itemgetter("host", "uuid", "user", "outside")


def timeline(spans: Sequence[Span], since: float, until: float) -> Json:
    """Return the timeline from `since`, or the first record if later, in seconds since 1970."""
    since = max(since, min((span.start for span in spans), default=since))
    in_order = sorted(spans, key=lambda span: span.start)
    return {
        "since": since,
        "until": until,
        "stays": _stays(in_order, since, until),
        "pauses": _stays(list(_pauses(in_order)), since, until),
        "idle": _idle_times(in_order, since, until),
    }


def _idle_times(spans: Sequence[Span], since: float, until: float) -> list[Json]:
    """Return the longest idle times, if they are long enough to see.

    A span does not say when in it the idle time was, so that is put at its end.
    """
    idle = (span for span in spans if span.idle >= MIN_IDLE and span.end > since)
    parts = (replace(span, start=max(span.end - span.idle, span.start)) for span in idle)
    periods = _joined(_periods(sorted(parts, key=lambda it: it.start), since, until), _IDLE_GAP)
    longest = nlargest(_MAX_STAYS, periods, key=_length)
    return [period for period in longest if _length(period) >= _RESOLUTION * (until - since)]


def _length(period: Json) -> float:
    return float(period["end"] - period["start"])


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
    """Join each user's spans on each card, across wider gaps if the card has too many to draw."""
    by_card: defaultdict[tuple[str, str], list[Json]] = defaultdict(list)
    gap = _RESOLUTION * (until - since)
    for stay in _joined(_periods(spans, since, until), gap):
        by_card[stay["host"], stay["uuid"]].append(stay)
    found = []
    for stays in by_card.values():
        most, wider = max(_MAX_STAYS // len(by_card), _MIN_STAYS_OF_A_CARD), gap
        while len(stays) > most and wider < until - since:
            wider *= 2
            stays = _joined(stays, wider, on_and_off=True)
        found += stays
    return found


def _periods(spans: Iterable[Span], since: float, until: float) -> Iterator[Json]:
    for span in spans:
        if span.tenure in (HolderKind.GRANTED, HolderKind.OUTSIDE) and span.user:
            yield {
                "host": span.host,
                "uuid": span.card_uuid,
                "user": span.user,
                "outside": span.tenure is HolderKind.OUTSIDE,
                "start": max(span.start, since),
                "end": min(span.end, until),
                "on_and_off": False,
            }


def _joined(periods: Iterable[Json], gap: float, *, on_and_off: bool = False) -> list[Json]:
    """Join one user's periods on one card across such gaps. They are in the order of their starts.

    `on_and_off` says that the gaps are long enough for a reader to be told of them.
    """
    found: list[Json] = []
    latest: dict[object, Json] = {}
    for period in periods:
        last = latest.get(key := _WHO_AND_WHERE(period))
        if last and period["start"] - last["end"] <= gap:
            last["end"], last["on_and_off"] = max(last["end"], period["end"]), on_and_off
        else:
            latest[key] = period
            found.append(period)
    return found
