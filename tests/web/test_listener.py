import http.client
import signal
import socket
import ssl

import pytest
import trustme

from tests.harness.driver import geforce
from tests.harness.waiting import until
from tests.web.test_details import not_found

TOKEN = "a-token-of-enough-length"
PAGES = "/", "/week", "/jobs/1", "/users/root"


def status_of(box, path, authorization=None, tls=None, method="GET"):
    kind = http.client.HTTPSConnection if tls else http.client.HTTPConnection
    connection = kind(box.address, timeout=30, **({"context": tls} if tls else {}))
    try:
        connection.request(method, path, headers={"Authorization": authorization or ""})
        return connection.getresponse().status
    finally:
        connection.close()


def private(path, content):
    path.write_bytes(content)
    path.chmod(0o600)
    return f'"{path}"'


def certify(box):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    issued = authority.issue_cert("127.0.0.1")
    certificate = private(box.folder / "cert.pem", issued.cert_chain_pems[0].bytes())
    key = private(box.folder / "key.pem", issued.private_key_pem.bytes())
    box.configure(server={"tls_cert": certificate, "tls_key": key})
    return trust


def test_a_token_guards_all_but_the_health_checks(box):
    saved_on_windows = f"\ufeff{TOKEN}\r\n".encode()
    box.configure(server={"token_file": private(box.folder / "token", saved_on_windows)})
    box.start()
    for wrong in (None, "Bearer x", f"Bearer {TOKEN}x", "Basic !", "Bearer é", TOKEN):
        assert {status_of(box, path, wrong) for path in (*PAGES, "/metrics", "/page.js")} == {401}
    assert status_of(box, "/metrics", f"Bearer {TOKEN}") == status_of(box, "/-/ready") == 200
    assert status_of(box, "/", f"Bearer {TOKEN}", method="POST") == 405
    assert TOKEN not in box.logged()


@pytest.mark.parametrize("setting", ["token", "token_file"])
def test_a_secret_that_others_can_read_is_refused(box, setting):
    (path := box.folder / "token").write_text(TOKEN)
    box.configure(server={setting: f'"{TOKEN if setting == "token" else path}"'})
    for file in (path, box.config):
        file.chmod(0o644)
    refusal = box.gpud(*box.serve_arguments(), status=1).stderr
    assert "others can read it: run `chmod 600" in refusal
    assert TOKEN not in refusal


def test_tls_is_not_held_up_by_a_silent_caller_and_a_reload_renews_it(box):
    trust = certify(box)
    box.start()
    host, port = box.address.split(":")
    with socket.create_connection((host, port)):
        assert status_of(box, "/metrics", tls=trust) == 200
    with pytest.raises((OSError, http.client.HTTPException)):
        status_of(box, "/metrics")
    renewed = certify(box)
    box.process.send_signal(signal.SIGHUP)
    until(lambda: "reloaded the config" in box.logged())
    assert status_of(box, "/", tls=renewed) == 200
    (box.folder / "key.pem").write_text("not a key")
    box.process.send_signal(signal.SIGHUP)
    until(lambda: "are not a certificate and its key" in box.logged())
    assert status_of(box, "/", tls=renewed) == 200


def test_the_page_can_be_off_and_a_bad_reload_shows_in_the_metrics(box):
    box.configure(server={"web_page": "false"})
    box.start().finished(box.submit())
    assert [status_of(box, path) for path in (*PAGES, "/metrics")] == [404, 404, 404, 404, 200]
    box.config.write_text("[nonsense")
    box.process.send_signal(signal.SIGHUP)
    until(lambda: box.metric("gpud_config_last_reload_successful") == 0)
    assert "config was rejected" in box.gpud("status").stdout


def test_an_exporter_needs_no_root_and_leaves_nothing_behind(box, people):
    arguments = "serve", "--exporter-only", "--simulate", "2xA100", "--listen", "127.0.0.1:0"
    before = set(box.folder.rglob("*"))
    exporter = box.spawn(*box.command, *arguments, user=people.a, stderr=-1, text=True)
    announcement = next(line for line in exporter.stderr if "metrics at" in line)
    box.address = announcement.split("/")[2]
    assert f"web page at http://{box.address}/," in announcement
    assert len(box.series("gpud_gpu_temperature_celsius")) == 2
    assert box.series("gpud_storage_up") == []
    assert "2 of 2 simulated cards free" in box.get("/")
    exporter.terminate()
    assert exporter.wait(30) == 0
    assert set(box.folder.rglob("*")) == before


def test_an_exporter_says_who_is_on_each_card(box, plug_in):
    driver = plug_in(geforce())
    box.serve_arguments = lambda: (
        "serve",
        "--exporter-only",
        "--config",
        box.config,
        "--listen",
        box.address,
    )
    process = box.start().spawn("sleep", "600")
    driver.add_process(0, process.pid, mib=2048)
    until(lambda: box.metric("gpud_user_outside_seconds_total"))
    assert box.metric("gpud_gpu_outside_memory_bytes", gpu="0") == 2 * 2**30
    assert "outside gpud" in box.get("/")
    assert "users/" not in box.get("/")
    for path in PAGES[2:]:
        assert "only reports on the cards" in not_found(box, path)
