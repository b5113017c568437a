"""Starts lenders and borrowers on a box, and looks at what becomes of them."""

import json
from pathlib import Path

import psutil

from gpud.model.formats.quantities import GIB
from gpud.model.options import Options
from tests.harness.box import gated
from tests.harness.driver import geforce
from tests.harness.waiting import until

SHARE = {"shared": True, "gpu_mem": 4 * GIB, "time_limit": 600}


def one_card(box, **sections):
    box.cards = "1xRTX3090"
    box.configure(quick={"rest": '"0s"'}, **sections)
    return box


def start_lender(box, first=":", **request):
    """Start a pausable job named `lender`, and return its id."""
    job = box.submit(f"{first}; {gated('lender')}", options=Options(pausable=True), **request)
    box.pid_of("lender")
    return job


def borrow(box, name="quick"):
    """Start a quick job beside a frozen lender, and return its id."""
    job = box.hold(name, **SHARE)
    box.pid_of(name)
    return job


def is_frozen(box):
    """Return whether the lender's shell cannot run. One that is starting a child waits for it."""
    shell = psutil.Process(box.pid_of("lender"))
    try:
        return any(one.status() == psutil.STATUS_STOPPED for one in (shell, *shell.children()))
    except psutil.NoSuchProcess:
        return False


def log_lines(box, job, count):
    """Wait until gpud has written so many lines to the job's log, and return them."""

    def lines():
        text = Path(box.show(job)["log"]).read_text()
        found = [line for line in text.splitlines() if line.startswith("gpud: ")]
        return found if len(found) >= count else None

    return until(lines)


def allow_moving(box):
    """Leave the record that a passed `gpud selftest --pause` would, before the daemon starts."""
    box.state.mkdir(mode=0o700, exist_ok=True)
    record = {"driver": "580.178.04", "models": [geforce()["name"]]}
    (box.state / "moving.json").write_text(json.dumps(record))
