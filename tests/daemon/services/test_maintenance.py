from dataclasses import replace

import pytest

from gpud.daemon.state import window_file
from gpud.daemon.state.window_file import WindowFile
from gpud.model.errors import BadInput, Forbidden, NotFound
from gpud.model.formats.quantities import DAY, HOUR, MINUTE
from gpud.model.jobs.state import State
from gpud.model.planning.window import Window
from gpud.model.usage.usage import Boot


def announce(inside, after, cards=None, user=None, **fields):
    window = Window("root", inside.database.now() + after, **fields)
    return inside.services.maintenance.announce(user or inside.admin, cards, window)


def told(inside, user):
    return [notice.text for notice in inside.services.notices.unread(user)]


async def test_what_is_refused(inside):
    with pytest.raises(Forbidden, match="only an admin"):
        await announce(inside, HOUR, user=inside.ann)
    with pytest.raises(NotFound, match="no card 7"):
        await announce(inside, HOUR, [7])
    with pytest.raises(BadInput, match="--until must be later"):
        await announce(inside, HOUR, end=inside.database.now())
    await announce(inside, HOUR)
    with pytest.raises(Forbidden, match="only an admin"):
        await inside.services.maintenance.withdraw(inside.ann, None)


async def test_owners_hear_of_a_window_and_of_its_withdrawal_card_by_card(inside):
    await inside.reserve(inside.ann, DAY, cards=(0,))
    await inside.reserve(inside.bob, MINUTE, cards=(1,))
    await announce(inside, HOUR, [0, 1], note="dust")
    assert told(inside, inside.bob) == []
    assert "may not end before the maintenance" in told(inside, inside.ann)[0]
    await inside.services.maintenance.withdraw(inside.admin, [0])
    [only] = told(inside, inside.ann)
    assert "no longer affected" in only, "the warning, which she had not read, is gone"
    assert (await inside.services.status.status())["window"]["cards"] == [1]
    await inside.services.maintenance.withdraw(inside.admin, [1])
    assert WindowFile(inside.database.folder).announced is None


async def test_an_owner_who_was_away_hears_only_of_the_window_as_it_is_now(inside):
    await inside.reserve(inside.ann, DAY)
    for hours in (1, 2, 3):
        await announce(inside, hours * HOUR, note=f"plan {hours}")
    [only] = told(inside, inside.ann)
    assert "plan 3" in only


async def test_a_reboot_that_never_comes_holds_the_queue_only_until_the_given_end(inside, caplog):
    await announce(inside, -DAY, until_reboot=True, end=inside.database.now() + 3 * HOUR)
    waiting = await inside.reserve(inside.ann)
    assert "has not rebooted" not in caplog.text
    for _ in range(2):
        await inside.advance(HOUR + 1)
    assert caplog.text.count("has not rebooted") == 1
    assert (await inside.services.queries.find_one(waiting.id)).state is State.PENDING
    await inside.advance(HOUR)
    assert (await inside.services.queries.find_one(waiting.id)).state is State.RUNNING
    assert WindowFile(inside.database.folder).announced is None


@pytest.mark.parametrize(
    ("booted_at", "until_reboot", "stands"),
    [(-DAY, True, True), (-10 * MINUTE, True, False), (DAY, True, False), (DAY, False, True)],
)
def test_which_reboot_ends_a_window(tmp_path, monkeypatch, booted_at, until_reboot, stands):
    window = replace(Window("root", 9 * DAY), until_reboot=until_reboot)
    WindowFile(tmp_path).set(window)
    monkeypatch.setattr(window_file, "current_boot", lambda: Boot("next", 9 * DAY + booted_at))
    assert WindowFile(tmp_path).current(11 * DAY) == window
    monkeypatch.setattr(window_file, "boot_id", lambda: "next")
    assert (WindowFile(tmp_path).current(11 * DAY) == window) == stands


def test_a_damaged_file_means_no_window_and_is_logged(tmp_path, caplog):
    (tmp_path / "window.json").write_bytes(b"\xff[")
    assert WindowFile(tmp_path).current(0) is None
    assert "announce the window again" in caplog.text


async def test_a_mistyped_date_in_the_past_stops_no_job(inside):
    with pytest.raises(BadInput, match="is in the past, so --stop would stop"):
        await announce(inside, -300 * DAY, stop=True)
    assert WindowFile(inside.database.folder).announced is None
    # This is what `--at 9:00` means at half a minute past nine.
    await announce(inside, -30, stop=True)
