"""The kernel's part is replaced here. tests/vm has the real one, with a real sshd."""

import errno
import os
from dataclasses import replace
from unittest.mock import AsyncMock, Mock

import pytest

from gpud.config.sections import Outside
from gpud.daemon.state.telemetry import Telemetry
from gpud.model.errors import Refused
from gpud.model.jobs.job import Change
from gpud.model.jobs.state import State
from gpud.runner import accounts, login_filter
from gpud.runner.desktops import Desktops
from gpud.runner.runner import Runner
from gpud.system import locations


class Kernel:
    """This remembers which cards' minor numbers each holder may open."""

    holders, refuses = None, False

    def install(self, holders):
        if self.refuses:
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))
        self.holders = {
            uids[0]: sorted(minor for _, minor in nodes if minor < 254)
            for uids, nodes in holders.items()
        }


@pytest.fixture
def kernel(monkeypatch, tmp_path):
    made = Kernel()
    monkeypatch.setattr(login_filter, "program", lambda cards, exempt, holders, until: holders)
    monkeypatch.setattr(login_filter, "install", made.install)
    monkeypatch.setattr(login_filter, "is_installed", lambda: made.holders is not None)
    monkeypatch.setattr(login_filter, "remove", lambda: setattr(made, "holders", None))
    monkeypatch.setattr(login_filter, "covers", lambda pid: True)
    monkeypatch.setattr(Desktops, "users", AsyncMock(return_value=set()))
    monkeypatch.setattr(accounts, "container_uids", lambda: {5001: [range(70000, 70100)]})
    monkeypatch.setattr(locations, "LOGIN_MESSAGE", str(tmp_path / "motd.d/gpud"))
    return made


@pytest.fixture
def real_cards(monkeypatch, kernel):
    simulated = Telemetry.cards.fget

    def cards(telemetry):
        return [replace(c, simulated=False, minor=7 - c.index) for c in simulated(telemetry)]

    monkeypatch.setattr(Telemetry, "cards", property(cards))
    monkeypatch.setattr(Runner, "fences", lambda runner, cards: True)


async def deny(inside):
    settings = inside.daemon.settings
    settings.replace(replace(settings.current, outside=Outside(logins="deny")))
    await inside.daemon.dispatch.logins.start()
    return (await inside.services.status.status())["logins"]


async def visible(inside, user, job):
    return (await inside.control.environment(user, job.id, pid=1))["CUDA_VISIBLE_DEVICES"]


async def test_a_daemon_with_simulated_cards_fences_no_login_and_says_why(inside, kernel):
    assert (await inside.services.status.status())["logins"] is None
    assert await deny(inside) == {"fenced": False, "spared": [], "error": "the cards are simulated"}
    assert kernel.holders is None


async def test_cards_open_with_the_grant_and_have_numbers_only_if_they_are_all_that_is_open(
    inside, kernel, real_cards
):
    await deny(inside)
    first = await inside.reserve(inside.ann, cards=(1,))
    assert kernel.holders == {5001: [6], 70000: [6]}
    assert await visible(inside, inside.ann, first) == "0"
    second = await inside.reserve(inside.ann, time_limit=60)
    for job in (first, second):
        assert await visible(inside, inside.ann, job) == job.grants[0].device.uuid
    (notice,) = inside.daemon.dispatch.local_notices.inbox.of("ann")
    assert f'eval "$(gpud env {first.id})"' in notice.text
    await inside.advance(61)
    await inside.ended(second)
    assert kernel.holders == {5001: [6], 70000: [6]}


async def test_a_reservation_from_before_the_fence_keeps_its_numbers(inside, kernel, real_cards):
    job = await inside.reserve(inside.ann, cards=(1,))
    assert (await deny(inside))["spared"] == ["5001"]
    assert (await visible(inside, inside.ann, job), kernel.holders) == ("1", {})


async def test_cards_that_could_not_be_opened_are_not_promised(inside, kernel, real_cards):
    await deny(inside)
    kernel.refuses = True
    job = await inside.reserve(inside.ann)
    with pytest.raises(Refused, match=r"kernel refused.*\nUse them with `gpud run --in 1`"):
        await visible(inside, inside.ann, job)
    kernel.refuses = False
    assert (await deny(inside))["error"] is None
    assert await visible(inside, inside.ann, job) == "0"


async def test_the_cards_of_a_job_that_is_queued_again_close_at_once(
    inside, kernel, real_cards, monkeypatch
):
    await deny(inside)
    running = await inside.reserve(inside.ann)
    monkeypatch.setattr(inside.database.ledger, "committed_active", dict)
    queued = replace(running, state=State.PENDING, attempt=None)
    inside.daemon.dispatch.logins.reconcile([Change(running, queued)])
    assert kernel.holders == {}


async def test_a_uid_that_is_also_in_a_range_for_containers_is_its_own_users(
    inside, kernel, real_cards, monkeypatch
):
    """useradd hands out ranges that a directory service also takes its uids from."""
    ranges = {5001: [range(5002, 6000)], 5002: [range(4000, 5002)]}
    monkeypatch.setattr(accounts, "container_uids", lambda: ranges)
    rules = []
    monkeypatch.setattr(kernel, "holders", {})
    monkeypatch.setattr(login_filter, "install", rules.append)
    await deny(inside)
    await inside.reserve(inside.ann, cards=(0,))
    await inside.reserve(inside.bob, cards=(1,))
    for uid, minor in ((5001, 7), (5002, 6)):
        assert (195, minor) in next(nodes for uids, nodes in rules[-1].items() if uid in uids)


async def test_the_desktop_is_exempt_from_the_start_even_if_names_cannot_be_looked_up(
    inside, kernel, real_cards, monkeypatch
):
    monkeypatch.setattr(Desktops, "users", AsyncMock(return_value={5001}))
    monkeypatch.setattr(accounts, "uids_of", Mock(side_effect=TimeoutError))
    await deny(inside)
    await inside.reserve(inside.ann)
    assert kernel.holders == {}


async def test_a_fault_in_the_fence_does_not_keep_the_daemon_from_starting(
    inside, kernel, real_cards, monkeypatch, caplog
):
    monkeypatch.setattr(accounts, "container_uids", Mock(side_effect=RuntimeError("odd")))
    await deny(inside)
    assert "fencing logins" in caplog.text
    caplog.clear()
