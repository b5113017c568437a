"""The timeline has no record of pauses, and finds them from the spans on each card."""

import re
import time

from gpud.model.usage.span import HolderKind, Span
from gpud.presentation.timeline import timeline
from gpud.web import page
from tests.presentation.loans import overview, pair, until


def span(holder, start, end, fraction=1.0, card="GPU-0"):
    """Return a span of an attempt, whose name begins with that of its user."""
    who = HolderKind.GRANTED, holder, holder[0], 1
    return Span(f"{holder}{start}", *who, card, 0, "3090", fraction, start, end, host="box")


def day(spans, since, until):
    return timeline(spans, since, until) | {"days": 1}


def pauses(*spans):
    return [(p["user"], p["start"], p["end"]) for p in timeline(spans, 0, 100)["pauses"]]


def test_borrowers_in_a_row_make_one_pause():
    borrowers = span("b", 10, 20), span("c", 20, 30, fraction=0.25), span("a2", 60, 70)
    lender = span("a", 0, 10), span("a", 30, 60), span("a", 70, 80)
    assert pauses(*lender, *borrowers, span("d", 80, 90)) == [("a", 10, 30), ("a", 60, 70)]


def test_shares_other_cards_and_a_second_attempt_are_no_pause():
    assert pauses(span("a", 0, 50, 0.5), span("b", 10, 20, 0.5)) == []
    assert pauses(span("a", 0, 50), span("b", 10, 20, card="GPU-1")) == []
    assert pauses(span("a1", 0, 10), span("b", 10, 20), span("a2", 20, 30)) == []


def test_the_page_has_the_loan_the_kept_card_and_both_past_and_present_pauses():
    now, jobs = time.time(), pair()
    times = ("a", 300, 180), ("c", 180, 140), ("a", 140, 20), ("b", 20, 0)
    spans = [span(user, now - 60 * start, now - 60 * end) for user, start, end in times]
    box = overview(*jobs, kept=["GPU-1"], pause_failure="IT FAILED")
    html = page.render(box | {"timeline": day(spans, 0, now)})
    assert f"a's job is paused: lent to b until {until(jobs[0])}." in re.sub("<.*?>", "", html)
    assert "It is kept for quick jobs" in html
    assert "No job is moved out of its card" in html
    assert "IT FAILED" not in html
    listed = re.findall(r"<li>a, (paused|#\d+ is lent to b),", re.sub("</?a.*?>", "", html))
    assert listed == ["paused", "#3 is lent to b"]
    assert html.count('class="pause"') == 2
    assert not re.search("paus|kept|lent", page.render(overview() | {"timeline": None}))
