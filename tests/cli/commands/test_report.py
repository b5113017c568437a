import csv
import grp
import io
import json
import os
from datetime import datetime

import pytest

from gpud.model.options import Options
from gpud.presentation.job_text import moment
from tests.harness.box import gated
from tests.harness.driver import geforce
from tests.harness.waiting import until


def report(box, *flags):
    return json.loads(box.gpud("report", "--json", *flags).stdout)


def length(job):
    start, end = (datetime.fromisoformat(job[key]) for key in ("started_at", "finished_at"))
    return (end - start).total_seconds()


def test_show_gives_what_was_measured_with_a_hint_and_a_restart_keeps_it(box, plug_in):
    driver = plug_in(geforce(used_mib=3000, utilization=20, energy_mj=0))
    job = box.start().hold("a")
    until(lambda: box.show(job)["measured"]["utilization"])
    driver.set_card(0, used_mib=1000, energy_mj=7_200_000)
    until(lambda: box.show(job)["measured"]["energy"])
    box.stop()
    box.start()
    until(lambda: box.metric("gpud_user_held_seconds_total") > 0.6)
    box.let_go("a")
    box.finished(job)
    box.kill()
    shown = box.start().gpud("show", str(job)).stdout
    assert "peak memory 2.9G of the card's 24G (12%)" in shown
    assert "mean utilisation 20%, 2 Wh" in shown
    assert "a shared card would have been enough: --shared --gpu-mem 4G" in shown
    assert report(box)["total"]["held_hours"] * 3600 == pytest.approx(
        length(box.show(job)), abs=0.01
    )


def test_a_report_by_user_group_or_model_at_the_configs_prices(box):
    box.configure(prices={"currency": '"€"', "kwh": 0.3, "rent_per_hour": "{ 3090 = 3600 }"})
    box.start()
    jobs = [box.finished(box.submit(line, gpus=2)) for line in ("sleep 0.3", "exit 1")]
    seconds, found = 2 * sum(map(length, jobs)), report(box, "--since", "1h")
    assert (found["total"]["jobs"], found["total"]["failures"]) == (2, 1)
    assert found["total"]["rent_cost"] == pytest.approx(seconds, abs=0.01)
    assert [
        row["name"] for by in ("user", "group", "model") for row in report(box, "--by", by)["rows"]
    ] == [
        jobs[0]["user"],
        grp.getgrgid(os.getegid()).gr_name,
        "Simulated GeForce RTX 3090",
    ]
    (row,) = csv.DictReader(io.StringIO(box.gpud("report", "--csv").stdout))
    assert float(row["rent_cost"]) == pytest.approx(seconds, abs=0.01)
    table = box.gpud("report", "--by", "model").stdout
    assert "█" in table
    assert "€ to rent" in table
    assert "HELD and IDLE are in card-hours." in table
    assert "no card was wholly free: " in table
    assert max(map(len, table.splitlines())) <= 80
    assert report(box, "--until", "2020-02-01")["rows"] == []
    assert "? to rent" in box.gpud("report", env={"PYTHONIOENCODING": "ascii"}).stdout


def test_hours_outlive_the_pruning_of_their_jobs(box):
    box.configure(jobs={"keep_for": '"1s"'})
    job = box.start().finished(box.submit())
    until(lambda: not box.client.queue(states=["all"]))
    assert report(box)["total"]["held_hours"] * 3600 == pytest.approx(length(job), abs=0.01)


def test_the_trace_is_safe_in_a_spreadsheet_and_replays_on_more_cards(box):
    box.cards = "1xRTX3090"
    box.start().gpud("submit", "--name", "=cmd()", "sh", "-c", gated("a", "sleep 0.5"))
    last = box.submit()
    box.let_go("a")
    box.finished(last)
    (box.work / "month.csv").write_text(trace := box.gpud("report", "--trace").stdout)
    assert "'=cmd()" in trace
    delays = [
        json.loads(box.gpud("replay", "month.csv", "--gpus", cards, "--json").stdout)["worst_delay"]
        for cards in "12"
    ]
    assert delays[0] > delays[1] == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--since", "30"], "ambiguous"),
        (["--since", "2099-01-01"], "must begin in the past"),
        (["--by", "card"], "user, group, model or host"),
        (["--csv", "--json"], "only one"),
    ],
)
def test_a_bad_question_names_its_cause(daemon, flags, cause):
    assert cause in daemon.gpud("report", *flags, status=2).stderr


def test_a_retried_job_keeps_its_first_wait_and_replays_whole(daemon):
    daemon.submit("sleep 1", gpus=2)
    retried = daemon.submit("false", gpus=2, time_limit=60, options=Options(retries=2))
    waited = moment(daemon.finished(1)["finished_at"]) - moment(
        daemon.finished(retried)["submitted_at"]
    )
    assert report(daemon)["total"]["p95_wait"] >= waited - 0.01
    first, second = daemon.client.trace()
    apart = moment(daemon.show(retried)["submitted_at"]) - moment(daemon.show(1)["submitted_at"])
    assert second["submit_s"] - first["submit_s"] == pytest.approx(apart, abs=0.11)
    assert second["time_limit_s"] == 3 * 60
