"""`gpud selftest --pause` makes a real loan on the stub driver, and so turns moving on."""

import json
import signal
import subprocess
import time

import pytest

from gpud.model.errors import Refused
from gpud.selftest.jobs import AdminClient
from tests.harness.cuda import DRIVER
from tests.harness.driver import a100, geforce
from tests.harness.loans import allow_moving
from tests.harness.waiting import TIMEOUT, until

SMALL = {"total_mib": 3000}


@pytest.fixture
def cuda(plug_in_cuda):
    return plug_in_cuda(geforce(**SMALL))


def begin(box):
    command = *box.command, "selftest", "--pause", "--json"
    return box.spawn(*command, stdout=subprocess.PIPE)


def outcome(running):
    """Return the exit status, and the checks that did not pass."""
    checks = json.loads(running.communicate(timeout=2 * TIMEOUT)[0])["checks"]
    bad = [it for it in checks if it["status"] != "passed"]
    return running.returncode, [f"{it['check']} {it['status']}: {it['detail']}" for it in bad]


def is_on(box):
    return [card["on"] for card in box.client.status()["moving"]["cards"]]


def test_it_keeps_the_box_empty_and_turns_moving_on_until_the_driver_changes(box, plug_in_cuda):
    cuda = plug_in_cuda(geforce(**SMALL), geforce(**SMALL), a100(mig_mode=1, utilization=None))
    box.configure(quick={"lend": "false", "max_time": '"1m"'}, limits={"max_gpus": 1})
    assert is_on(box.start()) == [False] * 3
    cuda.hold("checkpoint")
    running = begin(box)
    cuda.held()
    other = box.submit()
    assert (box.show(other)["reason_code"], is_on(box)) == ("selftest", [False] * 3)
    cuda.release()
    status, rest = outcome(running)
    assert (status, rest[0]) == (0, "pause skipped: the card is in MIG mode")
    assert cuda.calls() == ["lock", "checkpoint", "restore", "unlock"]
    ends = [job["finished_at"] for job in box.client.queue(states=["all"]) if job["id"] != other]
    assert box.finished(other)["started_at"] >= max(ends)
    box.kill()
    assert is_on(box.start()) == [True, True, False]
    box.kill()
    cuda.driver.set(driver="595.1")
    assert box.start().client.status()["moving"]["tested_driver"] == DRIVER
    assert is_on(box) == [False] * 3


@pytest.mark.parametrize(
    ("fault", "seen"),
    [
        ("restore_corrupts", "result failed: its result differs"),
        ("checkpoint_unsupported", "Checkpoint call gave error 801"),
    ],
)
def test_a_failure_turns_moving_off_across_restarts(box, cuda, fault, seen):
    allow_moving(box)
    cuda.fail(fault)
    status, rest = outcome(begin(box.start()))
    assert (status, seen in rest[0]) == (1, True), rest
    box.kill()
    assert is_on(box.start()) == [False]
    assert box.client.status()["moving"]["failure"]


def test_an_old_library_is_never_asked_to_pause(box, cuda):
    cuda.fail("old_version")
    status, rest = outcome(begin(box.start()))
    assert (status, "needs CUDA 13.0" in rest[0], cuda.calls(states=True)) == (1, True, [])


def test_a_killed_selftest_gives_the_box_back_with_moving_off(box, cuda):
    allow_moving(box)
    cuda.hold("checkpoint", "after")
    running = begin(box.start())
    cuda.held()
    other = box.submit()
    running.send_signal(signal.SIGKILL)
    cuda.release()
    assert box.finished(other)["state"] == "succeeded"
    until(lambda: not box.client.queue())
    assert (is_on(box), cuda.calls()[-1]) == ([False], "unlock")


def test_it_does_not_begin_unless_the_box_is_empty(box, cuda):
    allow_moving(box)
    client, uuid = AdminClient(str(box.socket)), box.start().card(0)["uuid"]

    def is_refused(why):
        with pytest.raises(Refused, match=f"only on an empty box, and {why}"):
            client.begin_pause_test(uuid)

    job = box.hold("cpu", gpus=0)
    is_refused(f"job {job} has not ended")
    box.let_go("cpu")
    box.finished(job)
    booking = box.reserve(start=time.time() + 400)
    is_refused(f"booking {booking} is due")
    box.client.cancel([booking])
    cuda.driver.add_process(0, -7, mib=10)
    until(lambda: box.card(0)["processes"])
    is_refused("process 7 is using card 0")
    assert is_on(box) == [True]
    with pytest.raises(Refused):
        client.finish_pause_test(passed=True)
