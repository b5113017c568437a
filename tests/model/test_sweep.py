import pytest

from gpud.model.errors import BadInput
from gpud.model.formats.quantities import parse_array
from gpud.model.sweep import Spread, Task, parse_grid


def test_an_array_takes_ranges_lists_and_steps():
    assert parse_array("0-2,7, 10-30:10,2") == (0, 1, 2, 7, 10, 20, 30)


def test_a_grid_is_made_as_nested_loops_with_the_array_innermost():
    grid = parse_grid(["lr=0.1, 0.01", r"size=[1\,2]"])
    filled = [(t.index, t.fill("{lr} {size} {task}")) for t in Spread((4, 5), grid).tasks()]
    assert filled == [(i, f"{lr} [1,2] {i}") for lr in ("0.1", "0.01") for i in (4, 5)]
    assert [task.index for task in Spread(grid=grid).tasks()] == [0, 1]


def test_only_declared_names_are_replaced_and_only_once():
    task = Task(0, (("lr", "{seed}\\1"), ("seed", "3")))
    assert task.fill('{lr} {other} {"a": {seed}} ${lr} {}') == '{seed}\\1 {other} {"a": 3} ${lr} {}'


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: parse_array("5-1"), "backwards"),
        (lambda: parse_array("0-9%2"), "--at-once"),
        (lambda: parse_array("0-9:0"), "not a range"),
        (lambda: parse_array("0-9999999999"), "too many"),
        (lambda: parse_grid(["lr"]), "has no values"),
        (lambda: parse_grid(["a=1", "a=2"]), "twice"),
        (lambda: Spread(grid=parse_grid(["a=1,"])), "extra comma"),
        (lambda: Spread(grid={"a b": ("1",)}), "cannot be a grid's name"),
        (lambda: Spread((1,), {"task": ("1",)}), "another name"),
        (lambda: Spread(grid=dict.fromkeys("abcdefgh", ("1",) * 99)), "at most 100,000"),
        (lambda: Spread((1,), at_once=0), "from 1"),
        (lambda: Spread(at_once=2), "add --array"),
    ],
)
def test_a_bad_sweep_is_refused_with_the_cause(make, message):
    with pytest.raises(BadInput, match=message):
        make()
