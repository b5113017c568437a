from dataclasses import replace

import pytest

from gpud.model import lifecycle
from gpud.model.books import Entry
from gpud.model.card import CardRecord, Drain
from gpud.model.errors import StorageError
from gpud.model.job import Change
from gpud.model.outcome import Outcome
from gpud.model.process import ProcessId
from gpud.model.state import State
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


def run_to_end(store, at):
    waiting = store.add(build.job)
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
    waiting = store.add(lambda i: replace(build.job(i, parent=9, **request), spool="s", **odd))
    running = build.running(waiting, build.sliced(4, "1g.5gb"), at=5.0)
    store.commit(Entry([Change(waiting, running)]))
    done = run_to_end(store, at=7.0)
    record = CardRecord(
        replace(build.sliced(4, "1g.5gb"), drain=Drain("root", "fan")), "boot", 79, 2
    )
    store.save_cards([record])

    saved = store.load(Boot("another", 2.0))
    assert (saved.live, saved.cards, saved.boot) == ([running], [record], BOOT)
    assert store.finished("a", [State.FAILED], 5) == store.get([done.id]) == [done]
    assert store.by_key("a", done.key) == done
    assert store.by_key("b", done.key) is None


def test_a_change_from_a_state_that_the_row_is_not_in_changes_nothing(store):
    first, second = store.add(build.job), store.add(build.job)
    wrong = replace(second, state=State.RUNNING)
    with pytest.raises(StorageError, match="changed by something else"):
        store.commit(
            Entry([Change(first, build.running(first, build.card(0))), Change(wrong, second)])
        )
    assert store.load(BOOT).live == [first, second]


def test_pruning_keeps_usage_and_live_jobs_and_reuses_no_id(store):
    waiting = store.add(build.job)
    recent, old = run_to_end(store, at=200.0), run_to_end(store, at=50.0)
    assert store.prune(before=100) == 1
    assert store.get([waiting.id, recent.id, old.id]) == [waiting, recent]
    assert store.load(BOOT).accounts == {"a": Account(50, 50, 50)}
    assert store.add(build.job).id == old.id + 1


def test_a_renamed_box_keeps_its_queue_and_usage(store, tmp_path):
    run_to_end(store, at=7.0)
    store.add(build.job)
    renamed = Store(tmp_path / "gpud.db", "new-name")
    before = store.load(BOOT)
    assert renamed.load(BOOT) == before
    renamed.close()
