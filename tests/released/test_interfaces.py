"""Programs are written against these names. A line of interfaces.txt, once released, stays."""

import inspect
import json
import re
import time
from dataclasses import fields
from pathlib import Path
from unittest.mock import Mock

import pytest
import typer
from prometheus_client.parser import text_string_to_metric_families

from gpud.api import routes
from gpud.cli import app
from gpud.client import Client
from gpud.client.acquire import acquire
from gpud.config import sections
from gpud.model.formats.quantities import DAY, GIB
from gpud.model.options import Options, Preemption
from gpud.model.request import Request
from gpud.model.submission import Rerun, Submission
from gpud.model.sweep import Spread
from gpud.web import app as listener
from tests.harness.driver import geforce
from tests.harness.lab import ANYWHERE
from tests.harness.needs import need_root
from tests.harness.waiting import until
from tests.released import behaviour

PROMISED = set(Path(__file__).with_name("interfaces.txt").read_text().splitlines())


def flags():
    for verb, command in typer.main.get_command(app.build()).commands.items():
        named = sorted(it for param in command.params for it in param.opts if it.startswith("-"))
        yield from (f"gpud {verb} {flag}".strip() for flag in ("", *named))


def settings():
    kinds = sections.SECTIONS | dict.fromkeys(sections.NAMED, sections.UserSettings)
    yield from (f"[{name}] {it.name}" for name, kind in kinds.items() for it in fields(kind))


def python():
    methods = (it for name, it in vars(Client).items() if not name.startswith("_"))
    for each in (*methods, acquire, Request, Options, Preemption, Spread, Submission, Rerun):
        names = inspect.signature(each).parameters
        yield from (f"python {each.__qualname__}({name})" for name in names if name != "fold")


def socket_routes():
    for route in routes.application(Mock(), Mock(), serve_all=True).router.routes():
        if route.method != "HEAD":
            yield f"{route.method} {route.resource.canonical}"


def listener_routes():
    for route in listener.application(Mock()).router.routes():
        if route.method != "HEAD" and not route.resource.canonical.startswith("/page."):
            yield f"listener {route.method} {route.resource.canonical}"


def paths(value, above):
    if above.endswith(".other_hosts"):
        return  # Each is a status again.
    if isinstance(value, list):
        yield from (path for item in value for path in paths(item, above))
    elif isinstance(value, dict) and not above.endswith((".waiting", "_by_host")):
        for name, inner in value.items():
            yield f"{above}.{name}"
            yield from paths(inner, f"{above}.{name}")


def busy(lab):
    """A box whose answers have something in their lists. Job 3 waits behind job 2."""
    settings = {"accepts": True, "mig": {"on_demand": "[2]"}}
    office, colo = lab.start("office", "colo", cards="2xRTX3090,1xA100", **settings)
    office.started(office.submit("sleep 600", shared=True, gpu_mem=GIB, model="3090"))
    for _ in range(2):
        office.submit("sleep 600", gpus=2)
    office.started(office.submit("sleep 600", mig="1g.5gb"))
    office.client.reserve(Request(time_limit=60), start=time.time() + DAY)
    office.client.submit(["true"], options=ANYWHERE)
    office.finished(office.submit(gpus=0))
    until(lambda: office.series("gpud_job_energy_joules_total"))
    until(lambda: office.show(3)["room_on"] and colo.other("office")["running"])
    (office.work / "trace.csv").write_text(office.gpud("report", "--trace").stdout)
    office.client.drain(at=time.time() + 30 * DAY)
    return office


def answers(box):
    others = ("status", "fairshare", "top", "report", "notify", "doctor", "selftest")

    def show_with_readings():
        job = json.loads(box.gpud("show", "1", "--json").stdout)
        return job["processes"] and job["measured"]["history"] and job

    yield from paths(until(show_with_readings), "json show ")
    for line in ("why 3", "replay trace.csv --gpus 2", *others):
        answer = json.loads(box.gpud(*line.split(), "--json", status=None).stdout)
        yield from paths(answer, f"json {line.split()[0]} ")
    failed = box.finished(box.submit("echo ValueError: no; exit 1", gpus=0))["id"]
    for verb, field in (("show", "failure"), ("logs", None)):
        answer = json.loads(box.gpud(verb, str(failed), "--json").stdout)
        yield from paths({field: answer[field]} if field else answer, f"json {verb} ")
    for family in text_string_to_metric_families(text := box.get("/metrics")):
        labels = {label for sample in family.samples for label in sample.labels}
        yield from (f"{family.name}{{{label}}}" for label in labels if "gpud_" in family.name)
    yield from re.findall(r"(?m)^# TYPE (gpud_.*)", text)


def processes(box, driver):
    """Simulated cards have none."""
    driver.add_process(0, box.spawn("sleep", "600").pid, mib=2048)
    return paths(box.start().client.status()["cards"], "json status .cards")


@pytest.mark.slow
def test_every_name_that_was_promised_is_there_and_every_new_one_is_listed(box, lab, plug_in):
    need_root()  # Root's offers are declined, and so stay offers.
    found = {*flags(), *settings(), *python(), *socket_routes(), *answers(busy(lab))}
    found.update(listener_routes(), processes(box, plug_in(geforce())))
    found.update(behaviour.reason_codes(), behaviour.job_states(), behaviour.failure_causes())
    attic = lab.add("attic", "2xRTX3090").start()
    for probe in (
        behaviour.error_codes,
        behaviour.failed_starts,
        behaviour.exit_statuses,
        behaviour.fields_of_one_answer,
        behaviour.job_variables,
        behaviour.headers,
    ):
        found.update(probe(attic))
    assert sorted(PROMISED - found) == [], "a program that uses these would break"
    assert sorted(found - PROMISED) == [], "add these to interfaces.txt"
