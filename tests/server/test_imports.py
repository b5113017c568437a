"""Imported code is most of an idle daemon's memory, so it imports only what it uses."""

import json
import sys

import pytest

from tests.harness.driver import geforce

MAIN = """
import atexit, json, os, sys
from gpud.cli.main import main

atexit.register(lambda: print(json.dumps([list(sys.modules), os.environ.get("SSL_CERT_FILE")])))
main()
"""
UNUSED = {
    *("alembic", "apprise", "charset_normalizer", "jinja2", "psycopg", "pynvml", "rich", "tomlkit"),
    *("sqlalchemy.orm", "sqlalchemy.dialects.postgresql", "gpud.store.lab", "typer", "dbus_fast"),
    "psutil",
}


@pytest.mark.parametrize("certificates", [None, "/etc/lab.pem"])
def test_a_first_start_a_job_and_a_scrape_import_nothing_that_is_unused(box, plug_in, certificates):
    plug_in(geforce())
    box.command = [sys.executable, "-c", MAIN]
    box.env.pop("SSL_CERT_FILE", None)
    box.start(env=certificates and {"SSL_CERT_FILE": certificates}, fork=False)
    box.finished(box.submit())
    assert box.metric("gpud_gpu_up") == 1
    box.stop()
    modules, certificates_at_end = json.loads(box.logged().splitlines()[-1])
    assert "sqlalchemy" in modules
    assert UNUSED.isdisjoint(modules), UNUSED.intersection(modules)
    # Notices are sent by child processes, which need the certificates that the daemon does without.
    assert certificates_at_end == certificates
