import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from gpud.model import lifecycle
from gpud.model.books import Entry
from gpud.model.card import CardRecord, Drain
from gpud.model.code import Code
from gpud.model.errors import StorageError
from gpud.model.job import Booking, Change
from gpud.model.notice import Notice
from gpud.model.options import Options, Preemption
from gpud.model.outcome import Outcome
from gpud.model.process import ProcessId
from gpud.model.reason import Reason
from gpud.model.span import Span, Tenure
from gpud.model.state import State
from gpud.model.sweep import Sweep, Task
from gpud.model.usage import Account, Boot, Interval
from gpud.store.store import Store
from tests.harness import build

BOOT = Boot("boot", 1.0)


@pytest.fixture
def store(tmp_path):
    opened = Store(tmp_path / "gpud.db", "box")
    opened.load(BOOT)
    yield opened
    opened.close()


def add(store, make=build.job):
    return store.add(1, lambda job_id: [make(job_id)])[0]


def run_to_end(store, at):
    waiting = add(store)
    running = build.running(waiting, build.card(0))
    store.commit(Entry([Change(waiting, running)]))
    done = lifecycle.finish(running, Outcome(at, exit_code=3))
    charge = {
        "intervals": [Interval("a", 1, 0, at, done.id)],
        "accounts": {"a": Account(at, at, at)},
    }
    store.commit(Entry([Change(running, done)], **charge))
    return done


def test_every_field_comes_back(store):
    odd = {"command": ("caf\udce9", "", "a\nb"), "log": "/\udcff", "caller": ProcessId("b", 1, 2)}
    request = {"mig": "1g.5gb", "cards": (4,), "gpu_mem": 2**33, "time_limit": 1.5}
    odd |= {
        "cwd": "/\udcfe",
        "options": Options(
            -3,
            2,
            ((1, 4), (7, 7)),
            Preemption("USR1", 9.5),
            False,
            ("SEED",),
            Code("a" * 40, "1 2"),
        ),
        "sweep": Sweep(1, 8, 2),
        "task": Task(3, (("lr", "\udce9"),)),
        "booking": Booking(4.5, ("GPU-1",)),
        "setback": Reason("displaced", "by 4"),
        "queued_at": 2.5,
        "blocked": True,
        "held_by": "b",
        "restarts": 2,
        "retries_used": 1,
        "not_before": 3.5,
        "code_changed": True,
        "cards_used": 1,
    }
    waiting = add(store, lambda i: build.job(i, parent=9, spool="s", **request, **odd))
    running = build.running(waiting, build.sliced(4, "1g.5gb"), at=5.0)
    cheap = (replace(running.grants[0], rate=0.25),)
    running = replace(running, attempt=replace(running.attempt, grants=cheap))
    store.save_notices("a", [Notice("a", 3.0, 1, "idle")])
    store.commit(Entry([Change(waiting, running)]))
    done = run_to_end(store, at=7.0)
    record = CardRecord(
        replace(build.sliced(4, "1g.5gb"), drain=Drain("root", "fan")), "boot", 79, 2
    )
    store.save_cards([record])

    saved = store.load(Boot("another", 2.0))
    assert (saved.live, saved.cards, saved.boot) == ([running], [record], BOOT)
    assert (saved.recent, saved.notices) == ([done], [Notice("a", 3.0, 1, "idle")])
    assert store.finished("a", [State.FAILED], 5) == store.get([done.id]) == [done]
    assert store.by_key("a", done.key) == done
    assert store.by_key("b", done.key) is None


def test_a_change_from_a_state_that_the_row_is_not_in_changes_nothing(store):
    first, second = add(store), add(store)
    wrong = replace(second, state=State.RUNNING)
    with pytest.raises(StorageError, match="changed by something else"):
        store.commit(
            Entry([Change(first, build.running(first, build.card(0))), Change(wrong, second)])
        )
    assert store.load(BOOT).live == [first, second]


def test_a_sweep_is_stored_whole_or_not_at_all(store):
    def with_a_repeated_key(first):
        return [replace(build.job(i), key=str(i % 900)) for i in range(first, first + 901)]

    with pytest.raises(StorageError):
        store.add(901, with_a_repeated_key)
    assert store.load(BOOT).live == []


def test_the_attempts_before_a_restart_are_kept(store, tmp_path):
    waiting = add(store, lambda i: build.job(i, retries=1))
    running = build.running(waiting, build.card(0))
    again = lifecycle.finish(running, Outcome(7, exit_code=1))
    store.commit(Entry([Change(waiting, running)]))
    store.commit(Entry([Change(running, again)]))
    assert store.load(BOOT).live == [again]
    with closing(sqlite3.connect(tmp_path / "gpud.db")) as db:
        assert db.execute("SELECT started_at, ended_at FROM attempts").fetchall() == [(0, 7)]


def test_a_step_of_the_clock_moves_all_the_spans_of_a_running_job(store):
    waiting = add(store)
    running = build.running(waiting, build.card(0))
    where = running.attempt.token, "a", running.id, "GPU-0", 0, "", 1
    hours = [Span(str(at), Tenure.GRANTED, *where, at, at + 10) for at in (0, 10)]
    store.commit(Entry([Change(waiting, running)], spans=hours))
    store.commit(Entry([Change(running, lifecycle.shift_clock(running, -100))]))
    assert sorted(span.end for span in store.load(BOOT).spans) == [-90, -80]


def test_pruning_keeps_usage_and_live_jobs_and_reuses_no_id(store):
    waiting = add(store)
    recent, old = run_to_end(store, at=200.0), run_to_end(store, at=50.0)
    assert store.prune(before=100) == 1
    assert store.get([waiting.id, recent.id, old.id]) == [waiting, recent]
    assert store.load(BOOT).accounts == {"a": Account(50, 50, 50)}
    assert add(store).id == old.id + 1


def test_a_renamed_box_keeps_its_queue_and_usage(store, tmp_path):
    run_to_end(store, at=7.0)
    add(store)
    renamed = Store(tmp_path / "gpud.db", "new-name")
    before = store.load(BOOT)
    assert renamed.load(BOOT) == before
    renamed.close()
