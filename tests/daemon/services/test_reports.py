import pytest

from gpud.model.formats.quantities import DAY, HOUR
from gpud.store import totals


async def test_the_past_is_added_up_before_anyone_asks(inside, monkeypatch):
    reports = inside.services.reports
    await inside.advance(7 * HOUR - inside.database.now() % (6 * HOUR))
    reservation = await inside.reserve(inside.ann, time_limit=HOUR)
    await inside.advance(HOUR)
    await inside.ended(reservation)
    await inside.advance(DAY)
    await reports.add_up_the_past()
    read, add_up = [], totals.add_up
    monkeypatch.setattr(totals, "add_up", lambda *given: read.append(given[1]) or add_up(*given))
    window = reports.window(reservation.submitted_at - 2 * HOUR, None)
    (row,) = (await reports.report(window, "user", before_join=False))["rows"]
    assert (row["name"], row["jobs"], row["held_hours"]) == ("ann", 1, pytest.approx(1))
    assert not [period for period in read if period.start < reservation.submitted_at < period.end]


async def test_a_span_that_is_both_stored_and_in_memory_counts_once(inside):
    await inside.reserve(inside.ann, time_limit=DAY)
    for _ in range(2):
        await inside.database.save_spans()
        await inside.advance(HOUR / 4)
        inside.daemon.recorder.record_poll(longest_gap=HOUR)
    reports = inside.services.reports
    found = await reports.report(reports.window(None, None), "user", before_join=False)
    assert found["total"]["held_hours"] == pytest.approx(0.5)
