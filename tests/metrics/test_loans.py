import pytest

from gpud.metrics import holders, loans
from gpud.metrics.events import Events
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Change
from gpud.model.jobs.loan import Method
from tests.harness.driver import geforce
from tests.harness.loans import allow_moving
from tests.presentation.loans import pair, view


def samples(families, name):
    return [sample for family in families for sample in family.samples if sample.name == name]


@pytest.mark.parametrize(
    ("method", "granted"), [(Method.FREEZE, {"a": 1 / 4, "b": 1 / 3}), (Method.MOVE, {"b": 1})]
)
def test_a_lent_card_names_both_users_and_is_not_granted_twice(method, granted):
    lender, _ = jobs = pair(method)
    [end] = samples(loans.collect(view(*jobs)), "gpud_loan_end_timestamp_seconds")
    labels = {"gpu": "0", "user": "a", "borrower": "b", "method": method, "phase": "lent"}
    assert (end.labels, end.value) == (labels | {"uuid": "GPU-0"}, lender.loan.until)
    ratios = samples(holders.collect(view(*jobs)), "gpud_gpu_granted_ratio")
    assert {ratio.labels["user"]: ratio.value for ratio in ratios} == granted


@pytest.mark.parametrize(("failure", "value"), [(None, 0), ("it failed", 1)])
def test_a_failed_call_is_a_gauge(failure, value):
    [failed] = samples(loans.collect(view(pause_failure=failure)), "gpud_pause_failed")
    assert failed.value == value


def test_a_pause_counts_once_however_many_borrowers_it_has():
    events, (paused, _) = Events(bool), pair()
    running = lifecycle.finish_resuming(paused, 0)
    again = lifecycle.lend(running, paused.loan, 0)
    next_borrower = lifecycle.lend(again, paused.loan, 0)
    for change in ((paused, running), (running, again), (again, next_borrower)):
        events.observe(Change(*change))
    [counted] = samples(events.collect(), "gpud_pauses_total")
    assert (counted.labels, counted.value) == ({"user": "a"}, 1)


def test_kept_and_movable_cards_are_marked(box, plug_in_cuda):
    plug_in_cuda(geforce(), geforce())
    box.configure(quick={"cards": 1})
    allow_moving(box)
    box.start()
    assert [box.metric("gpud_gpu_kept", gpu=gpu) for gpu in "01"] == [0, 1]
    assert [box.metric("gpud_gpu_movable", gpu=gpu) for gpu in "01"] == [1, 1]
    box.kill()
    (box.state / "moving.json").unlink()
    assert box.start().metric("gpud_gpu_movable", gpu="0") == 0
