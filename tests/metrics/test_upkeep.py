import signal
import time

import pytest

from tests.harness.driver import geforce
from tests.harness.waiting import until


def selftest_state(box):
    states = ("passed", "failed", "missing")
    return [state for state in states if box.metric("gpud_selftest_state", state=state)]


def save_selftest(box, *, passed):
    body = {"passed": passed, "passed_cards": [0] * passed, "failed_cards": [0] * (not passed)}
    box.client._call("PUT", "/v1/selftest", body)


def test_the_selftests_result_lasts_until_the_driver_changes(box, plug_in):
    driver = plug_in(geforce())
    assert selftest_state(box.start()) == ["missing"]
    save_selftest(box, passed=False)
    assert selftest_state(box) == ["failed"]
    save_selftest(box, passed=True)
    box.kill()
    assert selftest_state(box.start()) == ["passed"]
    box.kill()
    driver.set(driver="580.65.06")
    assert selftest_state(box.start()) == ["missing"]


def test_a_window_has_its_times_and_counts_the_jobs_in_its_way(daemon):
    start, end = (f"gpud_maintenance_{edge}_timestamp_seconds" for edge in ("start", "end"))
    names, at = (start, end, "gpud_maintenance_overrunning_jobs"), time.time() + 3600
    daemon.hold("long", time_limit=7200)
    daemon.hold("short", time_limit=600)
    assert list(map(daemon.metric, names)) == [None, None, 0]
    daemon.client.drain(at=at, until_reboot=True)
    assert list(map(daemon.metric, names)) == [pytest.approx(at, abs=1), None, 1]
    daemon.client.drain(at=at, until=at + 600)
    assert daemon.metric(end) == pytest.approx(at + 600, abs=1)


def test_a_records_warning_shows_until_its_file_is_deleted(daemon):
    (daemon.state / "WARNING").write_text("The database was restored.")
    assert daemon.metric("gpud_records_warning") == 1
    (daemon.state / "WARNING").unlink()
    assert daemon.metric("gpud_records_warning") == 0


def test_a_fence_around_logins_fails_only_while_the_config_asks_for_it(box):
    box.configure(outside={"logins": '"deny"'})
    assert box.start().metric("gpud_login_fence_failed") == 1  # The cards are simulated.
    box.configure()
    box.process.send_signal(signal.SIGHUP)
    until(lambda: box.metric("gpud_login_fence_failed") == 0)
