"""Programs are written against these names. A line of interfaces.txt, once released, stays."""

import inspect
import json
import re
from dataclasses import fields
from pathlib import Path
from unittest.mock import Mock

import typer

from gpud.api import routes
from gpud.cli import app
from gpud.client import Client
from gpud.config import sections
from gpud.holding import acquire
from gpud.model.options import Options, Preemption
from gpud.model.request import Request
from gpud.model.submission import Rerun, Submission
from gpud.model.sweep import Spread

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
    for route in routes.application(Mock(), Mock(), Mock(), serve_all=True).router.routes():
        if route.method != "HEAD":
            yield f"{route.method} {route.resource.canonical}"


def paths(value, above):
    if isinstance(value, list):
        yield from (path for item in value for path in paths(item, above))
    elif isinstance(value, dict) and not above.endswith((".waiting", "_by_host")):
        for name, inner in value.items():
            yield f"{above}.{name}"
            yield from paths(inner, f"{above}.{name}")


def answers(lab):
    lab.started(lab.submit("sleep 600", gpus=2))
    waiting = str(lab.submit())
    for verb, *rest in (["show", "1"], ["why", waiting], ["status"], ["fairshare"], ["top"]):
        yield from paths(json.loads(lab.gpud(verb, *rest, "--json").stdout), f"json {verb} ")
    yield from paths(lab.client.report() | {"rows": []}, "json report ")
    yield from re.findall(r"(?m)^# TYPE (gpud_.*)", lab.get("/metrics"))


def test_every_name_that_was_promised_is_there_and_every_new_one_is_listed(lab):
    found = {*flags(), *settings(), *python(), *socket_routes(), *answers(lab)}
    assert sorted(PROMISED - found) == [], "a program that uses these would break"
    assert sorted(found - PROMISED) == [], "add these to interfaces.txt"
