from dataclasses import replace

import pytest

from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Ending
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.state import State
from gpud.model.options import MAX_REQUEUES, Options
from gpud.model.reason import Reason
from tests.harness.build import card, job, running

STARTED = running(job(1, retries=1, time_limit=9), card(0))
DISPLACED = Ending(State.PENDING, Reason("displaced", "by 2"))
CANCELLED = Ending(State.CANCELLED, Reason("cancelled", "by a"))
REQUEUED = lifecycle.requeued_by("a")


@pytest.mark.parametrize(
    ("endings", "outcome", "state", "retries_used"),
    [
        ([], {"exit_code": 1}, "pending", 1),
        ([], {"signal": 9, "cause": "out_of_memory"}, "pending", 1),
        ([], {"cause": "reboot"}, "pending", 1),
        ([], {"exit_code": 0}, "succeeded", 0),
        ([], {"signal": 15, "cause": "time_limit"}, "timeout", 0),
        ([], {"cause": "supervisor_died"}, "lost", 0),
        ([], {"exit_code": 127, "cause": "cannot_execute"}, "failed", 0),
        ([CANCELLED], {"exit_code": 1}, "failed", 0),
        ([DISPLACED], {"exit_code": 0, "cause": "displaced"}, "pending", 0),
        ([DISPLACED], {"signal": 15, "cause": "stop"}, "pending", 0),
        ([DISPLACED], {"exit_code": 0}, "succeeded", 0),
        ([DISPLACED, CANCELLED], {"exit_code": 0, "cause": "displaced"}, "cancelled", 0),
        ([CANCELLED, DISPLACED], {"signal": 15, "cause": "stop"}, "cancelled", 0),
        ([REQUEUED], {"exit_code": 0}, "pending", 0),
        ([REQUEUED], {"exit_code": 1}, "pending", 0),
        ([REQUEUED], {"signal": 9, "cause": "time_limit"}, "pending", 0),
        ([REQUEUED, CANCELLED], {"signal": 15, "cause": "stop"}, "cancelled", 0),
    ],
)
def test_a_job_runs_again_only_as_its_owner_asked(endings, outcome, state, retries_used):
    stopping = STARTED
    for ending in endings:
        stopping = lifecycle.stop(stopping, ending, 1)
    after = lifecycle.finish(stopping, Outcome(5, **outcome))
    assert (after.state, after.retries_used) == (state, retries_used)
    assert (after.attempt is None) == (after.restarts == 1) == (state == "pending")


SAVING = replace(STARTED, options=Options(signal="USR1", warn=1, requeue=True))


@pytest.mark.parametrize(
    ("before", "outcome", "state"),
    [
        (SAVING, {"exit_code": 0, "warned": True}, "pending"),
        (SAVING, {"exit_code": 1, "warned": True}, "pending"),
        (SAVING, {"signal": 15, "cause": "time_limit"}, "pending"),
        (SAVING, {"exit_code": 0}, "succeeded"),
        (SAVING, {"exit_code": 1}, "failed"),
        (SAVING, {"signal": 9, "cause": "out_of_memory", "warned": True}, "failed"),
        (lifecycle.stop(SAVING, CANCELLED, 1), {"cause": "stop", "warned": True}, "cancelled"),
        (replace(SAVING, options=Options(warn=1)), {"exit_code": 0, "warned": True}, "succeeded"),
    ],
)
def test_a_job_is_requeued_only_if_its_limit_stopped_it(before, outcome, state):
    after = lifecycle.finish(before, Outcome(5, **outcome))
    assert (after.state, after.requeues) == (state, state == "pending")


def test_the_requeues_are_counted_and_come_to_an_end():
    last = replace(SAVING, requeues=MAX_REQUEUES - 1)
    requeued = lifecycle.finish(last, Outcome(5, signal=15, cause="time_limit"))
    assert requeued.setback.text == (
        "reached its time limit of 9s with no handler for the warning SIGUSR1, "
        "and used 20 of its 20 requeues"
    )
    ended = lifecycle.finish(running(requeued, card(0)), Outcome(9, exit_code=0, warned=True))
    assert ended.state == "timeout"
    assert ended.ending.reason.text.endswith("of 9s, and had used all of its 20 requeues")


@pytest.mark.parametrize(("ran_for", "pause"), [(5, 8), (3600, 0)])
def test_a_job_that_keeps_requeueing_itself_at_once_is_slowed(ran_for, pause):
    asked = lifecycle.stop(replace(STARTED, requeues=3), REQUEUED, 1)
    end = STARTED.attempt.started_at + ran_for
    assert (lifecycle.finish(asked, Outcome(end, exit_code=0)).not_before or end) == end + pause


@pytest.mark.parametrize("restart", [{}, {"retries": 1}, {"requeue": True}, {"service": True}])
def test_a_job_that_a_pause_has_lost_runs_again_for_free_if_any_restart_is_allowed(restart):
    started = running(job(1, **restart), card(0))
    lost = Outcome(9, signal=9, cause="pause_failed", detail="Restore gave 2")
    after = lifecycle.finish(started, lost)
    assert after.state is (State.PENDING if restart else State.LOST)
    assert "Restore gave 2" in (after.setback or after.ending.reason).text
    assert (after.retries_used, after.requeues) == (0, 0)
    cancelled = lifecycle.stop(started, lifecycle.cancelled_by("a"), 5)
    assert lifecycle.finish(cancelled, lost).state is State.CANCELLED
