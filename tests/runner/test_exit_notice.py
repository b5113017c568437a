"""A card is handed on once the exit record is written, even if its supervisor is still alive."""

import socket

import pytest

from gpud.runner.folder import AttemptFolder
from tests.harness.box import gated
from tests.harness.driver import compile_stub
from tests.harness.waiting import is_alive, until


@pytest.fixture
def slow_sync(box):
    """A file. Until it is deleted, the box's supervisors cannot finish syncing their records."""
    library = compile_stub(box.folder / "lib", source="slow_sync.c", library="slow.so") / "slow.so"
    (switch := box.folder / "slow").touch()
    box.env |= {"LD_PRELOAD": str(library), "SLOW_SYNC": str(switch)}
    return switch


def running_attempt(box, then="exit 0"):
    job = box.hold("a", then)
    box.pid_of("a")
    (path,) = box.state.glob("attempts/*")
    return job, AttemptFolder(path)


def test_the_next_job_does_not_wait_for_the_sync_but_the_clean_up_does(box, slow_sync):
    box.cards = "RTX3090"
    first, folder = running_attempt(box.start(fork=False), "exit 3")
    second = box.hold("b")
    box.let_go("a")
    box.pid_of("b")
    assert (box.show(first)["exit_code"], box.state_of(second)) == (3, "running")
    assert is_alive(folder.supervisor().pid)
    slow_sync.unlink()
    until(lambda: not folder.path.exists())


def test_a_crash_during_the_sync_is_not_taken_for_a_restore(box, slow_sync):
    first, _ = running_attempt(box.start(fork=False))
    box.let_go("a")
    box.finished(first)
    box.kill()
    box.start()
    assert not (box.state / "WARNING").exists()


def test_a_notice_with_no_record_ends_nothing(box):
    job, folder = running_attempt(box.start(), "exit 3")

    def is_heard():
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
            try:
                sender.sendto(b"written", folder.order()["exit_notice"])
            except ConnectionRefusedError:
                return False
            except BlockingIOError:
                pass
            return True

    until(is_heard)
    until(lambda: not is_heard())
    assert box.show(job)["reason"] is None
    box.let_go("a")
    assert box.finished(job)["exit_code"] == 3


def test_a_borrower_ends_only_when_its_lender_can_take_the_next(slow_sync, loans):
    lender = loans.submit(gated("a"))
    loans.pid_of("a")
    lender.pause()
    borrower = loans.submit(gated("b"), lenders=[lender])
    loans.pid_of("b")
    loans.box.let_go("b")
    until(lambda: borrower.folder.outcome(None))
    with pytest.raises(TimeoutError):
        borrower.outcome(timeout=0.2)
    slow_sync.unlink()
    assert borrower.outcome().exit_code == 0
    assert loans.submit("true", lenders=[lender]).outcome().exit_code == 0
