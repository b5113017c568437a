"""The timeline's bars, in the past and ahead."""

import asyncio
import random
import re
import time
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace

import pytest

from gpud.daemon.services.timelines import Timelines
from gpud.model.formats.quantities import DAY, HOUR, MINUTE
from gpud.web import bands, page
from gpud.web.axis import Axis
from tests.harness.waiting import until
from tests.presentation.loans import overview
from tests.presentation.test_timeline import day, span
from tests.web import scene


def ahead(days):
    """Return each row's bars that reach past now, with their ends in hours from now."""
    content = scene.content(days)
    chart = bands.chart([content], content["timeline"], content["ends"])

    def hours(percent):
        return round(max(percent - 50, 0) / 50 * chart.axis.ahead.length / HOUR)

    return {
        band.card: [
            (p.period.user, p.period.kind, hours(p.left), hours(p.left + p.width))
            for p in band.pieces
            if p.period.end > chart.axis.now
        ]
        for band in chart.bands
    }


def test_the_next_day_has_ends_loans_bookings_and_maintenance():
    assert ahead(1) == {
        0: [("b", "ahead", 0, 1), ("a", "ahead", 1, 24), ("a", "pause", 0, 1)],
        1: [("c", "ahead", 0, 24)],
        2: [("d", "estimate", 0, 6), (None, "maintenance", 18, 22)],
        3: [(None, "maintenance", 18, 22)],
        None: [("e", "ahead", 10, 14)],
    }


def test_the_week_reaches_further():
    week = ahead(7)
    assert ("a", "ahead", 1, 48) in week[0]
    assert week[1] == [("c", "ahead", 0, 168)]
    assert week[None] == [("e", "ahead", 10, 14), ("f", "estimate", 72, 96)]


def test_a_long_hold_is_thin_only_beside_a_brief_share_and_its_idle_time_is_marked():
    spans = replace(span("a", 0, 900, 0.5), idle=180), span("b", 360, 450, 0.5)
    [band, _] = bands.chart([overview()], day(spans, 0, 900), {}).bands
    assert [(p.period.user, p.period.kind, p.left, p.width, p.height) for p in band.pieces] == [
        ("a", "held", 0, 20, 100),
        ("a", "held", 20, 5, 50),
        ("b", "held", 20, 5, 50),
        ("a", "held", 25, 25, 100),
        ("a", "idle", 40, 10, 100),
    ]


def test_a_week_of_short_jobs_makes_a_small_page_that_has_every_user():
    content, rng, now = scene.content(7), random.Random(1), time.time()
    starts = range(int(now - 7 * DAY), int(now - HOUR), 120)
    spans = [span(f"{rng.choice('mnopqrstuv')}{at}", at, at + 119) for at in starts]
    spans += [span("w", now - ago, now - ago + HOUR, card="GPU-3") for ago in (DAY, 2 * DAY)]
    content["timeline"] = day(spans, now - 7 * DAY, now) | {"days": 7}
    busy, _, _, quiet, _ = bands.chart([content], content["timeline"], {}).bands
    past = [piece.period for piece in busy.pieces if piece.period.kind == "held"]
    assert {period.user for period in past} == set("mnopqrstuv")
    assert {period.remark for period in past if period.end > period.start + DAY} == {"on and off"}
    assert [period.remark for period in quiet.periods if period.user == "w"] == [None, None]
    assert len(page.render(content)) < 250_000


def test_brief_idle_times_are_not_joined_into_a_long_one():
    sweep = [replace(span(f"a{at}", at, at + 599), idle=70) for at in range(0, int(DAY), 600)]
    hours = range(int(6 * DAY), int(7 * DAY), int(HOUR))
    unused = [replace(span("b", at, at + HOUR), idle=HOUR - 2) for at in hours]
    idle = day(sweep + unused, 0, 7 * DAY)["idle"]
    assert [(it["user"], it["start"], it["end"]) for it in idle] == [("b", 6 * DAY + 2, 7 * DAY)]


def test_a_real_box_lists_what_is_ahead_on_the_day_and_in_the_week(daemon):
    job = daemon.hold("a", time_limit=2 * HOUR)
    booking = daemon.reserve(start=time.time() + 3 * DAY)
    daemon.gpud("drain", "--at", "in 5h", "--until-reboot")
    shown = [f', #<a href="jobs/{job}">', "<li>maintenance, from ", "with no set end"]
    for path, has_booking in ("/", False), ("/week", True):
        until(lambda path=path: all(text in daemon.get(path) for text in shown))
        found = re.search(rf"</a>, firm booking #<a .*>{booking}</a> of 1 card, ", daemon.get(path))
        assert bool(found) == has_booking


@pytest.mark.parametrize("zone", ["CET-1CEST,M3.5.0,M10.5.0/3", "NPT-5:45"])
def test_labels_are_round_local_times_even_when_the_clocks_change(monkeypatch, zone):
    with monkeypatch.context() as patched:
        patched.setenv("TZ", zone)
        time.tzset()
        now = datetime(2027, 3, 28, 9).timestamp()
        labels = [label for _, label in Axis.covering(now - DAY, now, now + 3 * DAY).ticks()]
    time.tzset()
    assert labels == ["12:00", "18:00", "00:00", "06:00", "Mon 29", "Tue 30", "Wed 31"]


def test_the_past_is_read_again_only_when_that_would_show():
    read = []

    async def timeline(window):
        read.append(window.until)
        return {"since": window.since, "until": window.until}

    timelines = Timelines(SimpleNamespace(timeline=timeline))
    for days, now in (7, 0), (7, MINUTE), (1, MINUTE), (1, 2 * MINUTE), (7, HOUR), (7, 10):
        found = asyncio.run(timelines.read(days, now))
        assert found == {"days": days, "since": now - days * DAY, "until": now}
    assert read == [0, MINUTE, 2 * MINUTE, HOUR, 10]
