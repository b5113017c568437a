"""A lender is moved out of a stub card, and no fault of the driver goes untold."""

import json

import pytest

from gpud.model.options import Options
from tests.harness.cuda import CHECKPOINTED
from tests.harness.driver import geforce
from tests.harness.loans import allow_moving, log_lines, one_card
from tests.harness.waiting import until
from tests.notices.test_targets import for_admin, hears


@pytest.fixture
def cuda(box, plug_in_cuda):
    cuda = plug_in_cuda(geforce(total_mib=4096))
    allow_moving(one_card(box))
    return cuda


def train(box, cuda, **options):
    """Start a pausable training that fills its card, and wait until it could be moved out."""
    training = cuda.training("lender", mib=3000)
    job = box.submit(training.line, options=Options(pausable=True, **options))
    training.advances()
    return job, training


def test_quick_jobs_get_the_whole_card_in_turn_and_then_the_lender_does(box, cuda):
    lender, training = train(box.start(), cuda)
    quick = [cuda.training(name, mib=3000) for name in ("first", "second")]
    jobs = [box.submit(each.line, time_limit=600) for each in quick]
    for each in quick:
        each.advances()
        assert (box.state_of(lender), training.state) == ("paused", CHECKPOINTED)
        each.finish()
    assert [box.finished(job)["state"] for job in jobs] == ["succeeded"] * 2
    training.advances()
    assert cuda.calls() == ["lock", "checkpoint", "restore", "unlock"]
    borrowed = quick[0].steps()[0], quick[1].steps()[-1]
    assert not [step for step in training.steps() if borrowed[0] <= step <= borrowed[1]]
    assert "continues" in log_lines(box, lender, 3)[2]


def test_the_next_daemon_finishes_a_move_and_starts_the_borrower(box, cuda):
    cuda.hold("checkpoint", "after")
    _, training = train(box.start(), cuda)
    quick = box.submit(time_limit=600)
    cuda.held()
    box.kill()
    cuda.mend()
    assert box.start().finished(quick)["state"] == "succeeded"
    training.advances()
    assert cuda.calls() == ["lock", "checkpoint", "restore", "unlock"]


def test_a_refused_pause_is_not_tried_again_at_once(box, cuda):
    cuda.fail("lock_times_out")
    lender, training = train(box.start(), cuda)
    quick = box.submit(time_limit=600)
    until(lambda: "does not lend its card" in box.logged() and box.state_of(lender) == "running")
    for _ in range(3):
        box.finished(box.submit(gpus=0))
    training.advances()
    assert (box.state_of(quick), cuda.calls()) == ("pending", ["lock"])


def test_no_borrower_starts_on_a_card_that_cannot_be_read_after_the_pause(box, cuda):
    cuda.hold("checkpoint", "after")
    lender, training = train(box.start(), cuda)
    quick = box.submit(time_limit=600)
    cuda.held()
    box.client.drain(release_driver=True)
    cuda.mend()
    until(lambda: "its card could not be read" in box.logged())
    training.advances()
    until(lambda: box.state_of(lender) == "running")
    assert box.state_of(quick) == "pending"


def test_a_failed_call_is_told_once_and_turns_moving_off_for_good(box, cuda, hook):
    cuda.fail("checkpoint_unsupported")
    lender, training = train(for_admin(box, hook.url("admin")).start(), cuda)
    quick = box.submit(time_limit=600)
    hears(hook, "admin", r"No more jobs are moved out until .* job 1: .*801")
    assert "fault of the box" in log_lines(box, lender, 1)[0]
    cuda.mend()
    box.kill()
    box.start()
    training.finish()
    assert [box.finished(job)["state"] for job in (lender, quick)] == ["succeeded"] * 2
    assert box.logged().count("No more jobs are moved out") == 1
    assert "job 1" in json.loads((box.state / "moving.json").read_text())["failure"]


@pytest.mark.parametrize("retries", [0, 1])
def test_a_job_that_the_driver_loses_runs_again_only_if_its_owner_allows(box, cuda, retries):
    cuda.fail("restore_invalid")
    lender, training = train(box.start(), cuda, retries=retries)
    assert box.finished(box.submit(time_limit=600))["state"] == "succeeded"
    if retries:
        until(lambda: len(training.pids()) == 2)
        assert box.show(lender)["restarts"] == 1
    else:
        lost = box.finished(lender)
        assert (lost["state"], lost["reason_code"]) == ("lost", "pause_failed")
    assert "No more jobs are moved out" in box.logged()


def test_a_lender_without_room_says_so_and_resumes_once_there_is_room(box, cuda):
    lender, training = train(box.start(), cuda)
    box.hold("quick", time_limit=600)
    box.pid_of("quick")
    by_hand = cuda.training("by-hand", mib=2000)
    box.spawn(*by_hand.command)
    by_hand.advances()
    box.let_go("quick")
    until(lambda: f"Job {lender} of " in box.logged() and "stays paused" in box.logged())
    assert box.show(lender)["reason_code"] == "no_room"
    assert "restore" not in cuda.calls()
    by_hand.finish()
    training.advances()
    until(lambda: box.show(lender)["reason_code"] is None)
