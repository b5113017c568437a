"""Tests of pausing are worth only as much as the stub libcuda, so this checks how it behaves."""

import signal
import subprocess
import sys

import psutil
import pytest

from tests.harness.cuda import CHECKPOINTED, LOCKED, RUNNING
from tests.harness.driver import geforce
from tests.harness.waiting import TIMEOUT, until

CALLER = """
import ctypes, sys
for name in sys.argv[2:]:
    call = getattr(ctypes.CDLL("libcuda.so.1"), "cuCheckpointProcess" + name.rstrip("!"))
    memory = (ctypes.c_int * 16)(*[0] * 15, name.endswith("!"))
    result = call(int(sys.argv[1]), memory)
    print(memory[0] if name == "GetState" and not result else result, flush=True)
"""


@pytest.fixture
def cuda(plug_in_cuda):
    return plug_in_cuda(geforce(total_mib=2000))


@pytest.fixture
def training(box, cuda):
    made = cuda.training("lender", mib=1200)
    box.spawn(*made.command)
    return made


def begin(box, pid, names):
    command = sys.executable, "-I", "-S", "-c", CALLER, str(pid), *names.split()
    return box.spawn(*command, stdout=subprocess.PIPE)


def answers(caller):
    return list(map(int, caller.communicate(timeout=TIMEOUT)[0].split()))


def test_a_training_is_moved_out_and_back_in_the_one_right_order(box, cuda, training):
    early = begin(box, training.pid, "Checkpoint Lock! Lock GetState Checkpoint Unlock")
    assert answers(early) == [401, 1, 0, LOCKED, 0, 401]
    assert answers(begin(box, 1, "GetRestoreThreadId")) == [1]
    borrower = cuda.training("borrower", mib=1200)
    borrower.finish()
    until(lambda: box.spawn(*borrower.command).wait() == 0)
    assert answers(begin(box, training.pid, "Restore Unlock")) == [0, 0]
    training.advances()


def test_a_restore_on_a_full_card_can_never_be_repeated(box, cuda, training):
    assert answers(begin(box, training.pid, "Lock Checkpoint")) == [0, 0]
    other = box.spawn("sleep", "600")
    cuda.driver.add_process(0, other.pid, mib=1200)
    assert answers(begin(box, training.pid, "Restore")) == [2]
    other.kill(), other.wait()
    assert answers(begin(box, training.pid, "Restore Unlock GetState")) == [304, 401, CHECKPOINTED]


def test_a_call_outlives_its_caller_and_leaves_a_stale_reply(box, cuda, training):
    cuda.hold("lock", "during")
    caller = begin(box, training.pid, "Lock")
    assert cuda.held() == caller.pid
    caller.kill(), caller.wait()
    cuda.mend()
    until(lambda: training.state == LOCKED)
    cuda.fail("stale_replies")
    assert answers(begin(box, training.pid, "Checkpoint GetState GetState")) == [0, 2, 2]
    assert answers(begin(box, training.pid, "Unlock GetState")) == [0, 401]


def test_a_stopped_target_answers_nothing_and_a_dead_one_gives_304(box, cuda, training):
    process = psutil.Process(training.pid)
    process.send_signal(signal.SIGSTOP)
    until(lambda: process.status() == "stopped")
    caller = begin(box, training.pid, "Lock")
    until(cuda.calls)
    assert (caller.poll(), training.state) == (None, RUNNING)
    cuda.fail("lock_kills")
    process.send_signal(signal.SIGCONT)
    assert answers(caller) == [304]
