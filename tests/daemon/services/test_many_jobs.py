"""A change to many jobs takes several transactions here, as each may change only four jobs."""

import asyncio
import logging
import secrets

import pytest

from gpud.daemon import pacing
from gpud.daemon.services import batches
from gpud.model.edits import Edit
from gpud.model.errors import Forbidden, StorageError
from gpud.model.jobs.job import Kind
from gpud.model.jobs.outcome import Outcome
from gpud.model.jobs.state import State
from gpud.model.options import Options
from gpud.model.request import Request
from gpud.model.submission import Context, Submission
from gpud.model.sweep import Spread


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(batches, "_BATCH", 4)
    monkeypatch.setattr(pacing, "_LONGEST_TURN", 0)


@pytest.fixture
def commits(inside, monkeypatch):
    """The ids that each transaction writes. The disk is full once `room` is 0."""

    class Commits(list):
        room = 1000

    seen, commit = Commits(), inside.database.store.commit

    def counted(writes):
        if writes.changes and not seen.room:
            raise StorageError("the disk is full")
        commit(writes)
        if writes.changes:
            seen.room -= 1
            seen.append([change.after.id for change in writes.changes])

    monkeypatch.setattr(inside.database.store, "commit", counted)
    return seen


async def sweep(inside, size, **options):
    """Queue jobs of ann's that each need both cards, and return their ids."""
    submission = Submission(
        secrets.token_hex(8),
        Kind.JOB,
        Request(gpus=2),
        ("true",),
        Context("/", {}, 0o022),
        options=Options(**options),
        sweep=Spread(tuple(range(size))),
    )
    first = await inside.services.submitter.submit(inside.ann, submission)
    return list(range(first.id, first.id + size))


async def states_on_disk(inside, ids):
    return [job.state for job in await inside.database.read(lambda archive: archive.get(ids))]


async def begin(inside, work):
    """Start the work, and return its task after its first transaction."""
    task, revision = asyncio.create_task(work), inside.database.store.revision
    await inside.database.changed.until(lambda: inside.database.store.revision > revision)
    return task


@pytest.mark.parametrize("verb", ["cancel", "hold"])
async def test_freed_cards_go_to_another_user_and_to_no_job_of_a_half_done_change(
    inside, commits, verb
):
    await inside.advance(1)
    blocker = await inside.reserve(inside.bob, gpus=2)
    await inside.advance(60)  # Ann now comes first by fair share.
    ids = await sweep(inside, 400)
    rival = await inside.reserve(inside.bob)
    change = await begin(inside, getattr(inside.control, verb)(inside.ann, None))
    await inside.control.release(inside.bob, blocker.id)
    await inside.services.queries.wait(rival.id, lambda state: state.in_progress, 60)
    assert (await states_on_disk(inside, ids))[0] is State.PENDING, "the change is still going on"
    state = State.CANCELLED if verb == "cancel" else State.HELD
    assert [(job.id, job.state, job.attempt) for job in await change] == [
        (job_id, state, None) for job_id in ids
    ]
    assert set(await states_on_disk(inside, ids)) == {state}
    assert max(map(len, commits)) == 4


async def test_the_owners_other_jobs_in_the_same_queue_keep_their_turn(inside):
    blocker = await inside.reserve(inside.bob, gpus=2)
    *named, other = [(await inside.reserve(inside.ann, gpus=2)).id for _ in range(6)]
    ids = await sweep(inside, 400)
    cancel = await begin(inside, inside.control.cancel(inside.ann, named + ids))
    await inside.control.release(inside.bob, blocker.id)
    await inside.services.queries.wait(other, lambda state: state.in_progress, 60)
    assert set(await states_on_disk(inside, named)) == {State.PENDING}
    await cancel


async def test_a_disk_that_fills_half_way_is_reported_with_the_part_that_was_done(inside, commits):
    await inside.reserve(inside.bob)
    ids = await sweep(inside, 12)
    commits.room = 2
    with pytest.raises(StorageError, match="full\nOnly this part was done: jobs 6-13\\. For the"):
        await inside.control.cancel(inside.ann, None)
    expected = [State.PENDING] * 4 + [State.CANCELLED] * 8
    assert await states_on_disk(inside, ids) == expected
    assert [job.state for job in await inside.services.queries.find(ids)] == expected
    await inside.advance(0)
    assert inside.daemon.box.last_plan.waits, "the planner considers the rest again"
    commits.room = 1
    assert [job.id for job in await inside.control.cancel(inside.ann, None)] == ids[:4]


async def test_a_cancel_that_meets_a_full_disk_says_that_it_stopped_a_running_job(
    inside, commits, monkeypatch
):
    async def run_until_stopped(job, terms):
        await terms.stop.wait()
        return Outcome(inside.database.now(), cause="stop")

    monkeypatch.setattr(inside.daemon.runner, "run_attempt", run_until_stopped)
    running = await inside.submit(inside.ann)
    ids = await sweep(inside, 8)
    commits.room = 1
    said = "done: job 9.*\nEven so, gpud is stopping job 1"
    with pytest.raises(StorageError, match=said):
        await inside.control.cancel(inside.ann, [running.id, *ids])
    commits.room = 1000
    await inside.services.queries.wait(running.id, lambda state: state.final, 60)
    assert await states_on_disk(inside, [running.id]) == [State.CANCELLED]


async def test_the_owner_gets_one_note_and_the_log_has_no_line_for_each_job(inside, caplog):
    await inside.reserve(inside.bob)
    await sweep(inside, 12)
    with caplog.at_level(logging.INFO):
        await inside.control.cancel(inside.admin, None, owner="ann", note="they fill /scratch")
    (notice,) = inside.services.notices.unread(inside.ann)
    assert notice.text == "root cancelled your jobs 2-13: they fill /scratch"
    assert "root cancelled jobs 2-13 of ann: they fill /scratch" in caplog.messages
    assert "jobs 10-13 of ann: cancelled (cancelled by root)" in caplog.messages


async def test_named_jobs_that_wait_for_each_other_are_all_cancelled_by_name(inside):
    await inside.reserve(inside.bob)
    await sweep(inside, 6)
    await sweep(inside, 6, after=((2, 7),))
    cancelled = await inside.control.cancel(inside.ann, None)
    assert [job.ending.reason.text for job in cancelled] == ["cancelled by ann"] * 12


@pytest.mark.parametrize("cause", ["cancel", "edit"])
async def test_a_change_that_must_be_whole_is_one_transaction_during_which_others_can_read(
    inside, commits, cause
):
    await inside.reserve(inside.bob)
    first = await inside.submit(inside.ann)
    ids = await sweep(inside, 300, after=((first.id, first.id),))
    before = await inside.services.queries.find(ids)
    if cause == "cancel":
        work = inside.control.cancel(inside.ann, [first.id])
    else:
        work = inside.services.edits.edit(inside.ann, Edit(tuple(ids), name="new"))
    task, ledger = asyncio.create_task(work), inside.database.ledger
    while not (1 < len(ledger.changed) < 300 or task.done()):  # noqa: ASYNC110
        await asyncio.sleep(0)
    assert not task.done(), "no other task ran in the middle of the change"
    assert [ledger.committed(job_id) for job_id in ids] == before
    await task
    assert set(ids) <= set(commits[-1])


async def test_an_unhold_that_is_refused_for_its_last_job_changes_none(inside):
    await inside.reserve(inside.bob)
    ids = await sweep(inside, 12)
    await inside.control.hold(inside.admin, ids[-1:])
    await inside.control.hold(inside.ann, ids)
    with pytest.raises(Forbidden, match="job 13 was held by root"):
        await inside.control.unhold(inside.ann, ids)
    assert set(await states_on_disk(inside, ids)) == {State.HELD}
