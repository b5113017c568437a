import csv
import io
from dataclasses import replace

import pytest

from gpud.accounting.report import Window, report, trace
from gpud.model.formats.quantities import GIB, HOUR
from gpud.model.formats.spreadsheet import write_csv
from gpud.model.planning.policy import Prices
from gpud.model.request import Request
from gpud.model.usage.span import HolderKind, Span, StartedJob
from gpud.model.usage.totals import JobSum, Totals

WINDOW = Window(10 * HOUR, 20 * HOUR)
PRICES = Prices("EUR", 0.5, {"3090": 0.25, "A100": 2})


def span(
    user, start, end, tenure=HolderKind.GRANTED, model="RTX 3090", fraction=1, job=1, **measured
):
    return Span(
        "", tenure, "", user, job, "", 0, model, fraction, start * HOUR, end * HOUR, **measured
    )


def started(user):
    return StartedJob(1, user, "", Request(), False, False, 0, 15 * HOUR, 15 * HOUR, None)


def by_user(spans, jobs=()):
    periods = [Totals(job_sums=jobs, other_spans=spans)]
    return report(periods, WINDOW, lambda user, model, host: [user], PRICES)


def test_hours_energy_and_costs_add_up_and_only_the_part_in_the_window_counts():
    found = by_user(
        [
            span("a", 8, 12, idle=2 * HOUR, energy=7.2e6, rated=4 * HOUR, busy=HOUR),
            span("a", 12, 19, model="A100", fraction=3 / 7),
            span("a", 12, 19, HolderKind.INSIDE, energy=1e9),
            span("b", 12, 13, HolderKind.OUTSIDE),
            span(None, 13, 19, HolderKind.FREE, energy=3.6e6),
            span(None, 9, 11.5, HolderKind.FULL),
        ]
    )
    expected = {"held_hours": 5, "idle_hours": 1, "used_hours": 4, "utilization": 0.25, "kwh": 1}
    expected |= {"energy_cost": 0.5, "rent_cost": 6.5, "outside_hours": 0}
    assert {key: found["rows"][0][key] for key in expected} == pytest.approx(expected)
    assert (found["total"]["held_hours"], found["total"]["outside_hours"]) == pytest.approx((6, 1))
    assert found["free"] == pytest.approx({"hours": 6, "kwh": 1, "energy_cost": 0.5})
    assert found["full_hours"] == pytest.approx(1.5)


def test_a_model_with_no_price_leaves_the_rent_unknown_and_is_named():
    found = by_user([span("a", 11, 12), span("b", 11, 13, model="L40S")])
    assert [row["rent_cost"] for row in (*found["rows"], found["total"])] == [None, 0.25, None]
    assert found["unpriced_models"] == ["L40S"]


def test_waits_are_ranked_across_all_periods_and_users():
    jobs = [JobSum("a", None, "box", 11, 0, range(10, 200, 20))]
    jobs.append(JobSum("b", None, "box", 10, 1, [*range(20, 200, 20), 1000]))
    total = by_user([], jobs)["total"]
    assert [total[key] for key in ("jobs", "failures", "mean_wait", "p95_wait")] == [
        21,
        1,
        145,
        190,
    ]


def test_each_job_is_in_one_step_of_the_spread_by_its_highest_peak():
    peaks = ((1, 1), (1, 9), (2, 10), (3, 200))
    spread = by_user([span("a", 9, 11, job=n, peak_memory=gib * GIB) for n, gib in peaks])
    steps = [tuple(step.values()) for step in spread["peak_memory"] if step["jobs"]]
    assert steps == [(10 * GIB, 2, 3), (None, 1, 1)]


def test_a_trace_has_all_of_a_jobs_attempts_and_no_spare_time_jobs():
    jobs = [replace(started("a"), earlier=7), replace(started("b"), preemptible=True)]
    assert [(it["user"], it["duration_s"]) for it in trace(jobs, Window(0, 15 * HOUR + 3))] == [
        ("a", 10)
    ]


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("text", ["=1+1", "+x", "-x", "@SUM(A1)", "\t=1", " =1", "a;=1", 'a;"=1'])
def test_no_cell_begins_like_a_formula_whatever_the_spreadsheet_splits_on(text, delimiter):
    write_csv(file := io.StringIO(), ["name", "hours"], [[text, 1e-05]])
    (_, row) = csv.reader(io.StringIO(file.getvalue()), delimiter=delimiter)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row)
    assert row[-1].endswith("0.00001")
