import pytest

from gpud.model.cards.card import Drain
from gpud.model.edits import Edit
from gpud.model.errors import Forbidden, NotFound, Refused
from gpud.model.jobs.state import State


def set_time(inside, user, job, seconds):
    return inside.services.edits.edit(user, Edit((job.id,), {"time_limit": seconds}))


async def test_only_the_owner_or_an_admin_may_change_a_reservation(inside):
    reservation = await inside.reserve(inside.ann)
    for attempt in (
        inside.control.cancel(inside.bob, [reservation.id]),
        inside.control.release(inside.bob, reservation.id),
        set_time(inside, inside.bob, reservation, 60),
        inside.control.environment(inside.bob, reservation.id, pid=1),
    ):
        with pytest.raises(Forbidden, match="reservation 1 belongs to ann"):
            await attempt
    assert await inside.services.queries.find_one(1) == reservation
    await inside.control.cancel(inside.admin, [reservation.id])
    assert (await inside.ended(reservation)).state is State.CANCELLED


async def test_a_cancel_with_one_unknown_id_cancels_nothing(inside):
    reservation = await inside.reserve(inside.ann)
    with pytest.raises(NotFound, match="there is no job 7"):
        await inside.control.cancel(inside.ann, [reservation.id, 7])
    assert (await inside.services.queries.find_one(1)).state is State.RUNNING


async def test_an_admins_hold_is_lifted_only_by_an_admin(inside):
    await inside.reserve(inside.bob)
    job = await inside.submit(inside.ann)
    await inside.control.hold(inside.admin, [job.id])
    with pytest.raises(Forbidden, match="held by root"):
        await inside.control.unhold(inside.ann, [job.id])
    assert [each.state for each in await inside.control.unhold(inside.ann, None)] == [State.HELD]
    (lifted,) = await inside.control.unhold(inside.admin, [job.id])
    assert lifted.state is State.PENDING


async def test_a_refusal_for_the_wrong_kind_of_job_names_its_kind(inside):
    reservation, job = await inside.reserve(inside.ann), await inside.submit(inside.ann)
    with pytest.raises(Refused, match="1 is a reservation, and only a submitted job"):
        await inside.control.hold(inside.ann, [reservation.id])
    with pytest.raises(Refused, match=r"2 is a submitted job, .* use `gpud cancel`"):
        await inside.control.release(inside.ann, job.id)


async def test_a_reservation_ends_at_its_extended_time_and_warns_before_each_end(inside):
    first = await inside.reserve(inside.ann, 3600, gpus=2)
    await inside.advance(3599)
    assert len(inside.services.notices.unread(inside.ann)) == 1
    await set_time(inside, inside.ann, first, 7200)
    await inside.advance(3600)
    assert (await inside.services.queries.find_one(first.id)).state is State.RUNNING
    assert inside.services.notices.unread(inside.ann)[-1].job_id == first.id
    assert inside.services.notices.unread(inside.ann)[-1].at == inside.database.now()
    await inside.advance(2)
    assert (await inside.ended(first)).finished_at == inside.database.now()
    with pytest.raises(Refused, match="reservation 1 has ended"):
        await set_time(inside, inside.ann, first, 9000)


async def test_only_an_admin_may_drain_and_a_drained_card_is_not_granted(inside):
    with pytest.raises(Forbidden, match="only an admin"):
        await inside.control.drain(inside.ann, [0], Drain("ann", None))
    assert await inside.control.drain(inside.admin, [0], Drain("root", None)) == [0]
    states = [(await inside.reserve(inside.ann)).state for _ in range(2)]
    assert states == [State.RUNNING, State.PENDING]
