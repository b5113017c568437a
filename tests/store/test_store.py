import asyncio
from contextlib import closing
from dataclasses import replace

import pytest

from gpud.model.cards.card import CardRecord, Drain
from gpud.model.cards.process import ProcessId
from gpud.model.code import Code
from gpud.model.errors import StorageError
from gpud.model.jobs import lifecycle
from gpud.model.jobs.job import Booking, Change, Job
from gpud.model.jobs.notice import Notice
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.selection import Selection
from gpud.model.jobs.state import State
from gpud.model.options import Dependencies, Options, Preemption
from gpud.model.planning.lab import Member, Predecessors
from gpud.model.reason import Reason
from gpud.model.submission import Context
from gpud.model.sweep import Sweep, Task
from gpud.model.usage.history import UsageHistory
from gpud.model.usage.records import WriteSet
from gpud.model.usage.span import HolderKind, Span
from gpud.model.usage.usage import Account, Boot, Interval
from gpud.store.lab import members, offers, publish, revisions
from gpud.store.lab.link import Link
from gpud.store.store import Store
from gpud.store.tables import histories
from tests.harness import build

BOOT = Boot("boot", 1.0)


@pytest.fixture
def store(tmp_path):
    opened = Store(tmp_path / "gpud.db", "box")
    opened.load(BOOT)
    yield opened
    opened.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def ask(request, store):
    """Put a question to the archive: the store's own, or the lab's once it has been told all."""
    if request.param == "sqlite":
        yield lambda question: question(store.archive)
        return
    postgres, me = (
        request.getfixturevalue("postgres").start(),
        Member("box", store.install_id, 1, "seat"),
    )
    link = Link(postgres.url(postgres.new_database()), timeout=60)

    async def ask_the_lab(question):
        await link.call(members.join_lab, me, 0)
        while await link.call(publish.publish, me, store, ()) < store.revision:
            pass
        found = await link.read(question)
        jobs = isinstance(found, list) and all(isinstance(it, Job) for it in found)
        return [replace(job, away=None) for job in found] if jobs else found

    yield lambda question: asyncio.run(ask_the_lab(question))
    link.close()


def add(store, make=build.job):
    return store.add(1, lambda job_id: [make(job_id)])[0]


def run_to_end(store, at, code=3):
    waiting = add(store)
    running = build.running(waiting, build.card(0))
    store.commit(WriteSet([Change(waiting, running)]))
    done = lifecycle.finish(running, Outcome(at, exit_code=code))
    charge = {
        "intervals": [Interval("a", 1, 0, at, done.id)],
        "accounts": {"a": Account(at, at, at)},
    }
    store.commit(WriteSet([Change(running, done)], **charge))
    return done


def test_every_field_comes_back(store, ask):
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
        "follows_away": True,
        "held_by": "b",
        "restarts": 2,
        "retries_used": 1,
        "requeues": 1,
        "rerun_of": 2**40,
        "not_before": 3.5,
        "code_changed": True,
        "cards_used": 1,
    }
    waiting = add(store, lambda i: build.job(i, parent=9, spool="s", **request, **odd))
    running = build.running(waiting, build.sliced(4, "1g.5gb"), at=5.0)
    cheap = (replace(running.grants[0], rate=0.25),)
    running = replace(running, attempt=replace(running.attempt, grants=cheap))
    store.save_notices("a", [Notice("a", 3.0, 1, "idle")])
    store.commit(WriteSet([Change(waiting, running)]))
    done = run_to_end(store, at=7.0)
    record = CardRecord(
        replace(build.sliced(4, "1g.5gb"), drain=Drain("root", "fan")), "boot", 79, 2
    )
    store.save_cards([record])

    saved = store.load(Boot("another", 2.0))
    assert (saved.live, saved.cards, saved.boot) == ([running], [record], BOOT)
    assert (saved.recent, saved.notices) == ([done], [Notice("a", 3.0, 1, "idle")])
    assert ask(lambda it: it.finished(Selection([State.FAILED], "a"), 5)) == [done]
    assert ask(lambda it: it.get([running.id, done.id])) == [running, done]
    assert store.by_key("a", done.key) == done
    assert store.by_key("b", done.key) is None


def test_finished_jobs_are_found_by_their_name_and_their_end(store, ask):
    for name, end in (("lr_1%/a", 5), ("LR_1%/a", 30), ("lrx1\\", 10), ("other", 20)):
        waiting = add(store, lambda job_id, name=name: build.job(job_id, name=name))
        done = lifecycle.finish(build.running(waiting), Outcome(end, exit_code=0))
        store.commit(WriteSet([Change(waiting, done)]))

    def ids(**wanted):
        return [job.id for job in ask(lambda it: it.finished(Selection(State, **wanted), 5))]

    names = "lr_1%/a", "lr?1*", "*\\", "*", "\0", "\udce9", "x" * 10**5
    assert [ids(name=name) for name in names] == [[1], [1, 3], [3], [1, 2, 3, 4], [], [], []]
    assert [ids(since=since) for since in (5, 20, 30, 31)] == [[1, 2, 3, 4], [2, 4], [2], []]
    assert ask(lambda it: [job.id for job in it.running_between(10, 40)]) == [2, 4]


def test_a_change_from_a_state_that_the_row_is_not_in_changes_nothing(store, ask):
    first, second = add(store), add(store)
    wrong = replace(second, state=State.RUNNING)
    with pytest.raises(StorageError, match="changed by something else"):
        store.commit(
            WriteSet([Change(first, build.running(first, build.card(0))), Change(wrong, second)])
        )
    assert ask(lambda it: it.get([1, 2])) == store.load(BOOT).live == [first, second]


@pytest.mark.parametrize(
    ("field", "value"),
    [("log", "/new"), ("rerun_of", 1), ("command", ("ls",)), ("spool", "other")],
)
def test_a_change_that_the_row_would_lose_is_refused_with_its_whole_commit(store, field, value):
    first, second = add(store), add(store)
    changes = [
        Change(first, lifecycle.hold(first, "a")),
        Change(second, replace(second, **{field: value})),
    ]
    with pytest.raises(AssertionError, match=f"change to the {field} of job 2"):
        store.commit(WriteSet(changes))
    assert store.load(BOOT).live == [first, second]


def test_a_change_that_an_offer_would_lose_is_refused(store, postgres):
    me = Member("box", store.install_id, 1, "seat")
    link = Link(postgres.start().url(postgres.new_database()), timeout=60)

    async def change_and_hold():
        await link.call(members.join_lab, me, 0)
        (offer,) = await link.call(offers.offer, me, [build.job(1)], Context("/", {}, 0))
        with pytest.raises(AssertionError, match="change to the log of job 1"):
            await link.call(offers.amend, [1], lambda job: replace(job, log="/new"))
        await link.call(offers.amend, [1], lambda job: lifecycle.hold(job, "a"))
        assert await link.read(lambda archive: archive.get([1])) == [lifecycle.hold(offer, "a")]

    asyncio.run(change_and_hold())
    link.close()


def test_every_change_that_the_daemon_makes_is_stored(store):
    card = build.card(0)
    job = add(
        store, lambda i: build.job(i, time_limit=9, retries=1, blocked=True, booking=Booking(4.5))
    )
    for change in (
        lambda job: lifecycle.unblock(job, 1),
        lambda job: lifecycle.hold(job, "a"),
        lambda job: lifecycle.unhold(job, 2),
        lambda job: replace(job, name="new", options=replace(job.options, priority=5)),
        lambda job: build.running(job, card, at=5),
        lambda job: replace(job, request=replace(job.request, time_limit=99)),
        lambda job: replace(job, parent=7),
        lambda job: lifecycle.shift_clock(job, 100),
        lambda job: lifecycle.rebind(job, build.running(job, build.card(1)).grants),
        lambda job: lifecycle.finish(job, Outcome(110, exit_code=1, code_changed=True)),
        lambda job: replace(lifecycle.stop(job, lifecycle.cancelled_by("a"), 120), cards_used=1),
    ):
        before, job = job, change(job)
        assert job != before
        store.commit(WriteSet([Change(before, job)]))
        assert store.archive.get([job.id]) == [job]


def test_a_sweep_is_stored_whole_or_not_at_all(store, ask):
    with pytest.raises(StorageError):
        store.add(901, lambda first: [build.job(first + i % 900) for i in range(901)])
    assert ask(lambda it: it.states_of(1, 901)) == {}


def test_more_than_one_transaction_takes_arrives_whole(store, ask):
    for _ in range(3):
        store.add(1100, lambda first: [build.job(first + i) for i in range(1100)])
    assert ask(lambda it: it.states_of(1, 3300)) == {State.PENDING: 3300}


def test_a_large_sweep_is_published_in_portions(store, postgres):
    store.add(5000, lambda first: [build.job(first + i) for i in range(5000)])
    me = Member("box", store.install_id, 1, "seat")
    link = Link(postgres.start().url(postgres.new_database()), timeout=60)

    async def first_portion():
        await link.call(members.join_lab, me, 0)
        await link.call(publish.publish, me, store, ())
        return await link.read(lambda it: it.states_of(1, 5000).total())

    assert asyncio.run(first_portion()) == 2500
    link.close()


def test_how_the_jobs_before_one_stand(store, ask):
    good, bad, live = run_to_end(store, 1, code=0).id, run_to_end(store, 2).id, add(store).id
    assert [
        ask(lambda it, ids=ids: it.predecessors(Dependencies(tuple((i, i) for i in ids), ())))
        for ids in ([good], [good, live], [good, 99], [good, bad, live])
    ] == [
        Predecessors(True, None),
        Predecessors(False, None),
        Predecessors(True, None, complete=False),
        Predecessors(False, (bad, State.FAILED)),
    ]


def test_the_attempts_before_a_restart_are_kept(store, ask):
    waiting = add(store, lambda i: build.job(i, retries=1))
    running = build.running(waiting, build.card(0))
    again = lifecycle.finish(running, Outcome(7, exit_code=1))
    store.commit(WriteSet([Change(waiting, running)]))
    store.commit(WriteSet([Change(running, again)]))
    assert store.load(BOOT).live == [again]
    assert ask(lambda it: it.get([again.id])) == [again]
    last = build.running(again, build.card(0), at=9)
    store.commit(WriteSet([Change(again, replace(last, attempt=replace(last.attempt, token="2")))]))
    (found,) = ask(lambda it: list(it.running_between(0, 10)))
    assert (found.length(0, 10), found.first_started_at, found.restarts) == (8, 0, 1)
    assert ask(lambda it: [job.length(20, 30) for job in it.running_between(20, 30)]) == [10]


def test_a_step_of_the_clock_moves_all_the_spans_of_a_running_job(store, ask):
    waiting = add(store)
    running = build.running(waiting, build.card(0))
    where = running.attempt.token, "a", running.id, "GPU-0", 0, "", 1
    hours = [Span(str(at), HolderKind.GRANTED, *where, at, at + 10) for at in (0, 10)]
    store.commit(WriteSet([Change(waiting, running)], spans=hours))
    assert ask(lambda it: sorted(span.end for span in it.spans_between(0, 20))) == [10, 20]
    store.commit(WriteSet([Change(running, lifecycle.shift_clock(running, -100))]))
    assert ask(lambda it: sorted(span.end for span in it.spans_of(running.id))) == [-90, -80]


def test_a_history_is_stored_apart_from_its_job_and_replaced_as_it_grows(store, ask):
    done = run_to_end(store, at=50.0)
    first = UsageHistory("token").with_reading(2, 2, 0.5, 2**34)
    for history in (first, first.with_reading(900, 2, None, None)):
        store.commit(WriteSet(histories={done.id: history}))
        assert ask(lambda it: it.history_of(done.id)) == history


def test_a_history_reaches_the_lab_though_its_job_comes_in_a_later_portion(store, ask, monkeypatch):
    monkeypatch.setattr(revisions, "PORTION", 1)
    early, history = add(store), UsageHistory("token").with_reading(2, 2, 0.5, 1)
    store.commit(WriteSet(histories={early.id: history}))
    for _ in range(4):
        add(store)
    store.commit(WriteSet([Change(early, lifecycle.hold(early, "a"))]))
    assert ask(lambda it: it.history_of(early.id)) == history


async def test_the_lab_gets_a_history_only_when_it_changes_and_prunes_it_with_its_job(
    store, postgres
):
    me, database = Member("box", store.install_id, 1, "seat"), postgres.start().new_database()
    waiting = add(store)
    store.commit(WriteSet(histories={waiting.id: UsageHistory("token")}))
    with closing(Link(postgres.url(database), timeout=60)) as link:

        async def published():
            await link.call(publish.publish, me, store, ())
            return await link.call(lambda db: db.execute(histories.select()).all())

        await link.call(members.join_lab, me, 0)
        (first,) = await published()
        cancelled = lifecycle.stop(waiting, lifecycle.cancelled_by("a"), 50)
        store.commit(WriteSet([Change(waiting, cancelled)]))
        assert await published() == [first]
        assert await link.call(publish.prune, me, 100) == 1
        assert await published() == []


def test_a_history_goes_with_its_pruned_job_and_a_late_save_does_not_bring_it_back(store):
    waiting, old, history = add(store), run_to_end(store, at=50.0), UsageHistory("token")
    store.commit(WriteSet(histories={waiting.id: history, old.id: history}))
    assert store.load(BOOT).histories == {waiting.id: history}
    store.prune(before=100)
    store.commit(WriteSet(histories={old.id: history}))
    with store.transaction() as db:
        assert [row.job_id for row in db.execute(histories.select())] == [waiting.id]


@pytest.mark.parametrize(
    "record",
    [
        "",
        "[]",
        '{"attempt": "t", "step": 0}',
        '{"attempt": "t", "length": 1e300}',
        '{"attempt": "t", "polled_at": 1e300}',
    ],
)
def test_a_damaged_history_is_left_out(store, record):
    waiting = add(store)
    with store.transaction() as db:
        db.execute(histories.insert().values(job_id=waiting.id, revision=1, record=record))
    assert store.load(BOOT).histories == {}


def test_pruning_keeps_usage_and_live_jobs_and_reuses_no_id(store):
    waiting = add(store)
    recent, old = run_to_end(store, at=200.0), run_to_end(store, at=50.0)
    assert store.prune(before=100, through=store.revision - 1) == 0
    assert store.prune(before=100) == 1
    assert store.archive.get([waiting.id, recent.id, old.id]) == [waiting, recent]
    assert store.load(BOOT).accounts == {"a": Account(50, 50, 50)}
    assert add(store).id == old.id + 1


def test_a_renamed_box_keeps_its_queue_and_usage(store, tmp_path):
    run_to_end(store, at=7.0)
    add(store)
    renamed = Store(tmp_path / "gpud.db", "new-name")
    before = store.load(BOOT)
    assert renamed.load(BOOT) == before
    renamed.close()
