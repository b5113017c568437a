from dataclasses import replace

from gpud.daemon.services import queue_places
from gpud.model.formats.quantities import DAY


async def test_all_pages_share_one_order_until_a_job_comes_that_is_not_in_it(inside, monkeypatch):
    monkeypatch.setattr(queue_places, "_MIN_KEEP", DAY)
    places = inside.services.status.places
    await inside.reserve(inside.ann)
    first, second = [await inside.submit(inside.ann) for _ in range(2)]
    order = await places.order_with(second)
    assert await places.order_with(first) is order
    assert (order.places[second.id], order.ahead_of(second)) == (2, {"ann": 1})

    of_a_lighter_user = await inside.submit(replace(inside.bob, home="/home/bob"))
    order = await places.order_with(of_a_lighter_user)
    assert [order.places[job.id] for job in (of_a_lighter_user, first, second)] == [1, 2, 3]


async def test_a_job_that_was_held_since_it_was_read_costs_no_new_order(inside, monkeypatch):
    monkeypatch.setattr(queue_places, "_MIN_KEEP", DAY)
    places = inside.services.status.places
    await inside.reserve(inside.ann)
    as_it_was = await inside.submit(inside.ann)
    await inside.control.hold(inside.ann, None)
    assert await places.order_with(as_it_was) is await places.order_with(as_it_was)
