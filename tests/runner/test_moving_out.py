"""A job is moved off its card and back, through each fault of the driver and each crash."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from gpud.model.cards.process import Process
from gpud.runner import pausing
from gpud.runner.pausing import Problem
from tests.harness.box import gated
from tests.harness.cuda import CHECKPOINTED, RUNNING
from tests.harness.driver import geforce
from tests.harness.waiting import TIMEOUT, is_alive, until
from tests.runner.loans import is_stopped

THERE_AND_BACK = ["lock", "checkpoint", "restore", "unlock"]


@pytest.fixture
def cuda(plug_in_cuda):
    made = plug_in_cuda(geforce(total_mib=4096))
    made.driver.set(time_scale=0.01)
    return made


@pytest.fixture
def training(cuda):
    return cuda.training("lender")


@pytest.fixture
def lender(training, loans):
    job = loans.submit(training.line)
    assert training.pid
    return job


def ends_well(lender, training):
    """Return whether the training goes on, in its first process, to a correct end."""
    training.advances()
    is_running = training.state == RUNNING
    training.finish()
    outcome = lender.outcome()
    return is_running and outcome.cause in (None, "supervisor_died") and not outcome.exit_code


def is_lost(lender, training, cause):
    outcome = lender.outcome()
    assert (outcome.cause, is_alive(training.pid)) == ("pause_failed", False)
    assert cause in outcome.detail
    caller = int(lender.folder.pause_record().caller.split(":")[1])
    return until(lambda: not is_alive(caller))


@pytest.fixture
def fill_card(box, cuda):
    """A function that starts a process outside any job, with this many MiB of the card."""

    def fill(mib):
        process = box.spawn("sleep", "999")
        cuda.driver.add_process(0, process.pid, mib)
        return process

    return fill


def test_a_job_leaves_its_card_and_comes_back(cuda, training, lender, loans):
    kill_order = Path(f"/proc/{training.pid}/oom_score_adj")
    usual = int(kill_order.read_text())
    for _ in range(2):
        assert lender.pause(training).paused
        assert (training.state, is_stopped(training.pid)) == (CHECKPOINTED, True)
        assert int(kill_order.read_text()) < usual
        large = cuda.training(f"large{len(cuda.calls())}", mib=3000)
        large.finish()
        assert loans.submit(large.line, lenders=[lender]).outcome().exit_code == 0
        assert lender.resume().problem is None
        until(lambda: int(kill_order.read_text()) == usual)
    assert cuda.calls() == 2 * THERE_AND_BACK
    assert ends_well(lender, training)


@pytest.mark.parametrize(
    ("fault", "problem", "detail", "calls"),
    [
        ("old_version", Problem.REFUSED, "older than version 580", []),
        ("missing_calls", Problem.REFUSED, "has no cuCheckpointProcessLock", []),
        ("lock_times_out", Problem.REFUSED, "did not stop in time", ["lock"]),
        ("checkpoint_unsupported", Problem.CALL_FAILED, "gave error 801", None),
        ("checkpoint_out_of_memory", Problem.CALL_FAILED, "gave error 2", None),
        ("unknown_code", Problem.CALL_FAILED, "gave error 12345", None),
        ("keeps_memory", Problem.CALL_FAILED, "did not free its card memory", THERE_AND_BACK),
    ],
)
def test_a_job_outlives_these_faults(
    cuda, training, lender, monkeypatch, fault, problem, detail, calls
):
    if fault == "keeps_memory":
        monkeypatch.setattr(pausing, "SETTLE_TIMEOUT", 3)
    cuda.remove_calls() if fault == "missing_calls" else cuda.fail(fault)
    state = lender.pause(training)
    assert (state.running, state.problem) == (True, problem)
    assert detail in state.detail
    assert cuda.calls() == (["lock", "checkpoint", "unlock"] if calls is None else calls)
    if problem is Problem.CALL_FAILED:
        assert detail in lender.pauser.obstacles([Process(training.pid, "card")]).pause
        assert lender.pause().problem is Problem.REFUSED
    assert ends_well(lender, training)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("lock_kills", "ended during the driver's Lock call"),
        ("checkpoint_unsupported_for_good", "Checkpoint call gave error 801"),
        ("unknown_state", "Checkpoint call had no effect"),
        ("exits_in_checkpoint", "ended during the driver's Checkpoint call"),
        ("killed_in_restore", "ended during the driver's Restore call"),
        ("restore_out_of_memory", "Restore call gave error 2"),
        ("restore_invalid", "Restore call gave error 1"),
        ("restore_unsupported", "Restore call gave error 801"),
    ],
)
def test_these_faults_end_a_job_through_no_fault_of_its_own(cuda, training, lender, fault, cause):
    cuda.fail(fault)
    state = lender.pause(training)
    state = lender.resume() if state.paused else state
    assert state.problem in (Problem.LOST, Problem.CALL_FAILED)
    assert is_lost(lender, training, cause)
    assert cuda.calls().count("restore") <= 1


@pytest.mark.parametrize(
    ("call", "orphaned"), [("lock", False), ("restore", False), ("checkpoint", True)]
)
def test_after_a_hang_the_job_and_its_caller_are_killed(
    cuda, training, lender, monkeypatch, call, orphaned
):
    monkeypatch.setattr(pausing, "HANG_TIMEOUT", 8)
    cuda.fail(f"{call}_hangs")
    pausing_it = lender.begin_pause(training)
    if orphaned:
        cuda.held()
        lender.kill_supervisor()
    if pausing_it.result(TIMEOUT).paused:
        lender.resume()
    assert is_lost(lender, training, f"{call.title()} call did not return")


@pytest.mark.parametrize(
    ("trouble", "detail"),
    [
        ("grown", "its card memory has just grown"),
        ("shared", "another process uses its card"),
        ("full", "its card is so full"),
        ("stopped", "its CUDA process is stopped"),
    ],
)
def test_when_in_doubt_a_job_is_not_moved(cuda, training, lender, fill_card, trouble, detail):
    if trouble == "shared":
        fill_card(10)
    elif trouble == "full":
        cuda.driver.set_card(0, total_mib=1600)
    elif trouble == "stopped":
        os.kill(training.pid, signal.SIGSTOP)
        until(lambda: lender.pauser.obstacles([Process(training.pid, "card")]).move)
    state = lender.pause(training, mib=10 if trouble == "grown" else 1100)
    assert (state.running, state.problem) == (True, Problem.REFUSED)
    assert detail in state.detail
    assert "checkpoint" not in cuda.calls()
    os.kill(training.pid, signal.SIGCONT)
    assert ends_well(lender, training)


def test_a_job_that_nearly_fills_its_card_comes_back(cuda, training, lender):
    cuda.driver.set_card(0, total_mib=1800)
    assert lender.pause(training).paused
    assert lender.resume().running
    assert ends_well(lender, training)


@pytest.mark.parametrize("taken", ["before_the_thaw", "after_the_thaw"])
def test_restore_is_not_tried_until_there_is_room_with_a_margin(
    cuda, training, lender, fill_card, taken
):
    assert lender.pause(training).paused
    if taken == "after_the_thaw":
        cuda.hold("state")
        lender.begin_resume()
        cuda.held()
    outsider = fill_card(2000)
    cuda.mend()
    state = lender.resume()
    assert (state.problem, state.running, state.paused) == (Problem.NO_ROOM, False, False)
    assert "it needs 2124 MiB" in state.detail
    until(lambda: is_stopped(training.pid))
    assert "restore" not in cuda.calls()
    outsider.kill()
    assert ends_well(lender, training)


@pytest.mark.parametrize("trouble", ["error", "hang"])
def test_a_job_stays_paused_while_its_card_cannot_be_read(
    cuda, training, lender, monkeypatch, trouble
):
    monkeypatch.setattr(pausing, "HANG_TIMEOUT", 8)
    assert lender.pause(training).paused
    cuda.driver.set_card(0, **{trouble: 999})
    assert ("gave error 999" if trouble == "error" else "does not answer") in lender.resume().detail
    assert (is_stopped(training.pid), training.state) == (True, CHECKPOINTED)
    cuda.driver.set_card(0, **{trouble: None})
    assert ends_well(lender, training)


def test_a_pipe_does_not_hide_that_a_call_killed_the_training(cuda, training, loans):
    lender = loans.submit(f"({training.line}) | cat")
    cuda.fail("lock_kills")
    lender.pause(training)
    assert is_lost(lender, training, "ended during the driver's Lock call")


def test_a_stop_moves_a_job_back_so_that_it_can_save(cuda, training, lender, loans):
    cuda.hold("checkpoint", "during")
    lender.begin_pause(training)
    caller = cuda.held()
    loans.go_away()
    # A shutdown with no systemd sends SIGTERM to every process.
    for pid in (caller, lender.supervisor().pid):
        os.kill(pid, signal.SIGTERM)
    cuda.mend()
    outcome = until(lambda: lender.folder.outcome(None))
    assert (outcome.cause, outcome.exit_code, training.saved()) == ("terminated", 0, True)
    assert not lender.folder.pause_record().was_interrupted


def test_a_stop_does_not_wait_for_room_for_ever(cuda, training, lender, fill_card, monkeypatch):
    monkeypatch.setattr(pausing, "STOP_TIMEOUT", 0)
    assert lender.pause(training).paused
    fill_card(3000)
    lender.stop()
    assert (lender.outcome().cause, lender.outcome().signal) == ("stop", signal.SIGKILL)
    assert "restore" not in cuda.calls()


def test_the_rest_of_a_job_goes_on_if_its_moved_process_is_killed(cuda, training, loans):
    lender = loans.submit(f"({training.line}); {gated('a')}")
    assert lender.pause(training).paused
    os.kill(training.pid, signal.SIGKILL)
    until(lambda: not is_alive(training.pid))
    calls = cuda.calls(states=True)
    assert lender.resume().problem is None
    loans.box.let_go("a")
    assert (lender.outcome().exit_code, cuda.calls(states=True)) == (0, calls)


def test_a_job_that_someone_stops_during_a_call_is_continued(cuda, training, lender):
    cuda.hold("checkpoint")
    pausing_it = lender.begin_pause(training)
    cuda.held()
    os.kill(training.pid, signal.SIGSTOP)
    cuda.mend()
    assert pausing_it.result(TIMEOUT).paused
    assert lender.resume().running
    assert ends_well(lender, training)


@pytest.mark.parametrize(
    ("call", "when", "who", "is_paused"),
    [
        ("thread", "before", "caller", False),
        ("lock", "before", "caller", False),
        ("lock", "after", "both", False),
        ("checkpoint", "before", "caller", False),
        ("checkpoint", "during", "caller", True),
        ("checkpoint", "during", "supervisor", True),
        ("checkpoint", "after", "both", True),
        ("restore", "before", "both", True),
        ("restore", "during", "caller", True),
        ("restore", "during", "supervisor", True),
        ("restore", "after", "caller", True),
        ("unlock", "before", "both", True),
        ("unlock", "after", "caller", True),
    ],
)
def test_a_crash_in_any_call_costs_no_job(
    cuda, training, lender, loans, call, when, who, is_paused
):
    cuda.hold(call, when)
    pausing_it = lender.begin_pause(training)
    if call in ("restore", "unlock"):
        assert pausing_it.result(TIMEOUT).paused
        lender.begin_resume()
    caller = cuda.held()
    loans.go_away()
    if who != "caller":
        lender.kill_supervisor()
    if who != "supervisor":
        psutil.Process(caller).kill()
        until(lambda: not is_alive(caller))
    cuda.mend()
    loans.come_back()
    if call not in ("restore", "unlock"):
        assert lender.pause(training, again=True).paused == is_paused
    assert lender.resume().running
    assert lender.pause(training).problem is Problem.REFUSED
    assert ends_well(lender, training)


def test_a_job_outlives_replies_that_are_out_of_step(cuda, training, lender):
    cuda.hold("checkpoint", "during")
    pausing_it = lender.begin_pause(training)
    caller = cuda.held()
    os.kill(caller, signal.SIGKILL)
    until(lambda: not is_alive(caller))
    cuda.fail("stale_replies")
    cuda.driver.set(hold_during_checkpoint=None)
    assert pausing_it.result(TIMEOUT).paused
    assert lender.resume().running
    assert ends_well(lender, training)


def test_a_job_is_lost_if_the_driver_contradicts_itself_after_a_crash(
    cuda, training, lender, monkeypatch
):
    monkeypatch.setattr(pausing, "SETTLE_TIMEOUT", 3)
    cuda.fail("keeps_memory")
    cuda.hold("checkpoint", "after")
    lender.begin_pause(training)
    os.kill(cuda.held(), signal.SIGKILL)
    assert is_lost(lender, training, "state is not known")
    assert "restore" not in cuda.calls()


def test_a_hang_before_the_lock_costs_only_the_caller(cuda, training, lender, monkeypatch):
    monkeypatch.setattr(pausing, "HANG_TIMEOUT", 8)
    cuda.fail("state_hangs")
    state = lender.pause(training)
    assert (state.running, state.problem) == (True, Problem.CALL_FAILED)
    assert "GetState call did not return" in state.detail
    assert cuda.calls() == []
    assert ends_well(lender, training)
