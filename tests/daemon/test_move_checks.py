import logging
import resource
from types import SimpleNamespace

from gpud.daemon.state.move_checks import MoveChecks
from gpud.model.cards.card import Card

CARDS = [Card("GPU-0", 0, "H100"), Card("GPU-1", 1, "H100"), Card("GPU-2", 2, "A100")]


def restarted(folder, driver="595.1"):
    return MoveChecks(folder, SimpleNamespace(driver=driver))


def test_a_pass_counts_for_one_model_on_one_driver(tmp_path):
    restarted(tmp_path).set_passed("H100", passed=True)
    assert restarted(tmp_path).movable_cards(CARDS) == {"GPU-0", "GPU-1"}
    assert not restarted(tmp_path, "595.2").movable_cards(CARDS)
    restarted(tmp_path, "595.2").set_passed("A100", passed=True)
    assert restarted(tmp_path, "595.2").movable_cards(CARDS) == {"GPU-2"}


def test_a_failure_outlasts_a_restart_and_each_model_must_pass_again(tmp_path):
    moves = restarted(tmp_path)
    moves.set_passed("H100", passed=True)
    moves.note_failure("job 7 was lost")
    moves = restarted(tmp_path)
    assert (moves.failure, moves.movable_cards(CARDS)) == ("job 7 was lost", set())
    moves.set_passed("A100", passed=True)
    assert (moves.failure, moves.movable_cards(CARDS)) == (None, {"GPU-2"})


def test_a_failure_that_cannot_be_written_still_turns_moving_off(tmp_path):
    moves = restarted(tmp_path)
    moves.set_passed("H100", passed=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    logging.disable()
    try:
        moves.note_failure("job 7 was lost")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        logging.disable(logging.NOTSET)
    assert (moves.failure, moves.movable_cards(CARDS)) == ("job 7 was lost", set())
    assert not restarted(tmp_path).movable_cards(CARDS)
