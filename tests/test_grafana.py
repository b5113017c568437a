import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from gpud.gpus.health import HARDWARE_XIDS
from gpud.install.layout import shipped
from grafana import build
from tests.harness import prometheus
from tests.harness.needs import need_program
from tests.harness.waiting import until

FOLDER = shipped("grafana")
DASHBOARD = json.loads((FOLDER / "gpud.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
TARGETS = [target for panel in PANELS for target in panel["targets"]]
QUERIES = [target["expr"] for target in TARGETS]
RULES = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]


def test_the_committed_dashboard_is_the_one_that_the_script_builds():
    assert json.loads(build.build()) == DASHBOARD, (
        "run: python grafana/build.py > grafana/gpud.json"
    )


def test_its_panels_are_stock_ones_that_follow_the_variables_and_do_not_overlap():
    assert [it["name"] for it in DASHBOARD["templating"]["list"]] == ["datasource", "host", "user"]
    assert {panel["type"] for panel in PANELS} == {
        "stat",
        "timeseries",
        "bargauge",
        "state-timeline",
    }
    assert {panel["datasource"]["uid"] for panel in PANELS} == {"${datasource}"}
    assert all("$host" in promql for promql in QUERIES)
    cells = [
        (x, y)
        for at in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for x in range(at["x"], at["x"] + at["w"])
        for y in range(at["y"], at["y"] + at["h"])
    ]
    assert len(cells) == len(set(cells))
    assert max(cells)[0] == 23


def test_every_query_gets_series_with_distinct_names_from_a_prometheus_that_scrapes_the_demo(box):
    box.start_demo()
    box.gpud("drain", "--at", "+2d", "--until-reboot")
    everything = " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])
    # Either side of an `or` could be misspelt, and the other would still give data.
    served = set(re.findall(r"# TYPE (\w+)", box.get("/metrics")))
    assert set(re.findall(r"(gpud_\w+?)(?:_bucket|_count)?\b", everything)) <= served
    sources = [it["query"] for it in DASHBOARD["templating"]["list"][1:]]
    selectors = [re.fullmatch(r"label_values\((.+), \w+\)", query)[1] for query in sources]
    with prometheus.scraping(box) as query:
        # The panels of waits need a quick job that starts after the first scrape.
        until(lambda: query("gpud_build_info"))
        box.gpud("submit", "--mig", "1g.10gb", "--time", "1m", "true")
        for target in (*TARGETS, *({"expr": selector} for selector in selectors)):
            # `.+`, unlike `.*`, does not match a series that lacks the label.
            promql = re.sub(r"\$(host|user)", ".+", re.sub(r"\$__\w+", "1m", target["expr"]))
            # A panel that shows only what went wrong is rightly empty for the demo.
            promql = re.sub(r"> 0(\)?)$", r">= 0\1", promql)
            rows = until(lambda it=promql: [row for row in query(it) if row["value"][1] != "NaN"])
            if "legendFormat" in target:
                legend = target["legendFormat"].replace("{{", "{").replace("}}", "}")
                names = [legend.format_map(row["metric"]) for row in rows]
                assert len(set(names)) == len(names), promql


@pytest.mark.parametrize("check", ["test rules alerts_test.yml", "check config prometheus.yml"])
def test_promtool_accepts(check):
    done = subprocess.run(
        [need_program("promtool"), *check.split()], cwd=FOLDER, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_manual_lists_just_the_alerts_that_exist():
    manual = (Path(__file__).parents[1] / "docs/metrics.md").read_text()
    assert set(re.findall(r"\bGpud?[A-Z]\w+", manual)) == {rule["alert"] for rule in RULES}


def test_the_alert_on_xids_has_the_codes_that_take_a_card_out_of_service():
    (promql,) = (rule["expr"] for rule in RULES if rule["alert"] == "GpuHardwareXid")
    assert set(map(int, re.search(r'xid=~"(.*)"', promql)[1].split("|"))) == set(HARDWARE_XIDS)


def test_every_alert_is_tested_both_firing_and_silent():
    groups = yaml.safe_load((FOLDER / "alerts_test.yml").read_text())["tests"]
    checks = [check for group in groups for check in group["alert_rule_test"]]
    tested = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert tested == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}
