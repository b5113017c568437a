from gpud.metrics.events import Events
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Change, Kind
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.state import State
from gpud.model.options import Options
from tests.harness.build import card, job, running
from tests.released.test_interfaces import PROMISED


def by_reason(events, name):
    samples = (sample for family in events.collect() for sample in family.samples)
    return {sample.labels["reason"]: sample.value for sample in samples if sample.name == name}


def counted(*changes):
    """Return the failures and the requeues that these changes count as."""
    events = Events(bool)
    for change in changes:
        events.observe(change)
    found = (by_reason(events, name) for name in ("gpud_job_failures_total", "gpud_requeues_total"))
    return [{reason: value for reason, value in each.items() if value} for each in found]


def ended(waiting, **outcome):
    started = running(waiting, card(0))
    return Change(started, lifecycle.finish(started, Outcome(1, **outcome)))


def test_a_retry_is_a_requeue_and_only_the_last_attempt_is_a_failure():
    first = ended(job(1, retries=1), cause="out_of_memory")
    assert counted(first) == [{}, {"out_of_memory": 1}]
    assert counted(ended(first.after, exit_code=3)) == [{"exit_code": 1}, {}]


def test_a_failed_launch_is_no_requeue_even_after_a_real_one():
    retried = ended(job(1, retries=1), exit_code=3).after
    assert counted(ended(retried, cause="not_launched")) == [{}, {}]


def test_a_success_a_cancel_and_the_end_of_a_reservation_are_no_failures():
    expired = ended(job(3, kind=Kind.RESERVATION), cause="time_limit")
    assert expired.after.state is State.TIMEOUT
    assert counted(ended(job(1), exit_code=0), ended(job(2), cause="stop"), expired) == [{}, {}]


def test_the_series_that_start_at_zero_are_of_reasons_that_exist():
    events = Events(bool)
    failures = by_reason(events, "gpud_job_failures_total")
    requeues = by_reason(events, "gpud_requeues_total")
    assert failures["supervisor_died"] == failures["out_of_memory"] == requeues["displaced"] == 0
    assert {f"reason {code}" for code in failures | requeues} <= PROMISED


def test_only_quick_jobs_count_in_the_waits_of_quick_jobs(daemon):
    for time_limit in (60, 7200, None):
        daemon.finished(daemon.submit(time_limit=time_limit))
    assert daemon.metric("gpud_job_wait_seconds_count") == 3
    assert daemon.metric("gpud_quick_job_wait_seconds_count") == 1
    assert daemon.metric("gpud_pauses_total") == 0


def test_a_job_that_starts_again_at_once_is_still_counted_as_requeued(daemon):
    daemon.finished(daemon.submit("exit 3", options=Options(retries=2)))
    assert daemon.metric("gpud_requeues_total", reason="exit_code") == 2
    assert daemon.metric("gpud_job_failures_total", reason="exit_code") == 1
    assert daemon.metric("gpud_job_wait_seconds_count") == 1
