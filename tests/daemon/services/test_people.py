"""These test who did what, `cancel --user`, and the bookings of deleted accounts."""

import logging
from dataclasses import replace

import pytest

from gpud.config import accounts
from gpud.config.sections import UserSettings
from gpud.model.edits import Edit
from gpud.model.errors import Forbidden
from gpud.model.jobs import events
from gpud.model.jobs.event_kinds import MAX_EVENTS
from gpud.model.jobs.job import Kind
from gpud.model.jobs.state import State
from gpud.model.request import Request
from gpud.model.submission import Context, Submission
from gpud.model.sweep import Spread
from gpud.presentation import jobs as documents
from gpud.store.tables import jobs as jobs_table


async def stored(inside, job):
    """Return the job as the database has it."""
    (found,) = await inside.database.read(lambda archive: archive.get([job.id]))
    return found


def unread(inside, user):
    return [notice.text for notice in inside.daemon.dispatch.local_notices.inbox.of(user.name)]


def book(inside, user):
    start, request = inside.database.now() + 3600, Request(gpus=2, time_limit=600)
    submission = Submission("a-booking", Kind.RESERVATION, request, start=start)
    return inside.services.submitter.submit(user, submission)


async def test_each_change_is_stored_and_logged_once_with_its_actor(inside, caplog):
    caplog.set_level(logging.INFO, "gpud")
    ann, admin, edit = inside.ann, inside.admin, inside.services.edits.edit
    await inside.reserve(inside.bob)
    job = await inside.submit(ann)
    for _ in "twice":
        await edit(ann, Edit((job.id,), {"time_limit": 60}, name="secret"))
    await edit(admin, Edit((job.id,), {"time_limit": 7200}))
    for change, user in [(inside.control.hold, admin)] * 2 + [(inside.control.unhold, admin)] * 2:
        await change(user, [job.id])
    await inside.control.cancel(admin, [job.id], note="disk\x1b[2J full")
    await inside.control.drain(admin, [1], None)

    assert [line for line in caplog.messages if line.startswith(("ann ", "root "))] == [
        "ann submitted job 2",
        "ann edited job 2: --time 1m --name secret",
        "root extended job 2 of ann: --time 2h",
        "root held job 2 of ann",
        "root unheld job 2 of ann",
        r"root cancelled job 2 of ann: disk\x1b[2J full",
        "root undrained card 1",
    ]
    assert unread(inside, ann) == [r"root cancelled your job 2: disk\x1b[2J full"]

    job = await stored(inside, job)
    own, admins, others = (documents.events(job, u)["events"] for u in (ann, admin, inside.bob))
    assert [(event["kind"], event["by"]) for event in own] == [
        *(("submit", "ann"), ("edit", "ann"), ("extend", "root")),
        *(("hold", "root"), ("unhold", "root"), ("cancel", "root")),
    ]
    assert own == admins != others == [event | {"detail": None} for event in own]
    assert job.ending.reason.text == "cancelled by root"


async def test_a_job_keeps_its_submit_and_its_latest_events(inside):
    await inside.reserve(inside.bob)
    job = await inside.submit(inside.ann)
    for number in range(MAX_EVENTS + 1):
        await inside.services.edits.edit(inside.ann, Edit((job.id,), name=f"n{number}"))
    first, *rest = events.of(await stored(inside, job))
    assert (first.kind, len(rest), rest[0].detail) == ("submit", MAX_EVENTS, "--name n1")


async def test_damaged_events_do_not_harm_the_job(inside):
    job = await inside.reserve(inside.ann)
    with inside.database.store.transaction() as db:
        db.execute(jobs_table.update().values(events=[{"kind": 7}]))
    assert await stored(inside, job) == job


async def test_an_admin_cancels_all_of_one_user_with_one_notice_and_one_log_line(inside, caplog):
    caplog.set_level(logging.INFO, "gpud")
    own = await inside.reserve(inside.admin)
    context = Context("/", {}, 0o022)
    sweep = Submission(
        "one-sweep",
        Kind.JOB,
        Request(gpus=2),
        ("true",),
        context,
        sweep=Spread(array=tuple(range(30))),
    )
    await inside.services.submitter.submit(inside.ann, sweep)
    await book(inside, inside.ann)
    with pytest.raises(Forbidden, match="only an admin"):
        await inside.control.cancel(inside.bob, None, owner="ann")
    assert await inside.control.cancel(inside.admin, [own.id], owner="ann") == []

    ended = await inside.control.cancel(inside.admin, None, owner="ann", note="bye")
    assert [(job.id, job.state) for job in ended] == [(n, State.CANCELLED) for n in range(2, 33)]
    assert (await stored(inside, own)).state is State.RUNNING
    assert unread(inside, inside.ann) == ["root cancelled your jobs 2-32: bye"]
    assert caplog.messages.count("root cancelled jobs 2-32 of ann: bye") == 1


async def test_a_booking_keeps_no_cards_while_its_account_is_gone(inside, monkeypatch):
    booking, daemon = await book(inside, inside.ann), inside.daemon
    monkeypatch.setattr(accounts, "_has_directory_service", lambda: False)
    for missing, code in ((True, "no_account"), (False, "booking_firm")):
        monkeypatch.setattr(accounts, "_is_missing", lambda user, missing=missing: missing)
        await daemon.settings.look_up_owners([booking])
        await daemon.trigger.wake_and_wait()
        assert daemon.box.reason(booking).code == code


async def test_a_bar_stops_what_waits_until_it_is_lifted(inside):
    settings, first = inside.daemon.settings, await inside.reserve(inside.bob, gpus=2)
    waiting, config = await inside.reserve(inside.ann), settings.current
    settings.replace(replace(config, users={"ann": UserSettings(max_gpus=0)}))
    await inside.control.release(inside.bob, first.id)
    assert inside.daemon.box.reason(await stored(inside, waiting)).code == "barred"
    assert await inside.services.explanations.explain(waiting) is None
    rows = await inside.services.status.fairshare()
    assert {row["user"]: row["max_gpus"] for row in rows} == {"ann": 0, "bob": None}
    settings.replace(config)
    await inside.services.queries.wait(waiting.id, lambda state: state.in_progress, timeout=60)
    assert (await stored(inside, waiting)).state is State.RUNNING
