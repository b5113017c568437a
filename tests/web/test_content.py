"""What the page says, read from its HTML."""

import html
import re
import time

from gpud.daemon.services import page_content
from gpud.daemon.services.status import _fronts
from gpud.model.formats.quantities import DAY, HOUR
from gpud.model.jobs.state import State
from gpud.model.options import Options
from gpud.model.planning.backlog import Backlog
from gpud.presentation import fields, job_text
from gpud.scheduling.bookings.free_until import free_until
from gpud.web import page
from tests.harness import build
from tests.harness.loans import one_card, start_lender
from tests.harness.waiting import until
from tests.presentation.loans import CARDS, overview
from tests.presentation.test_timeline import day, span
from tests.web import scene


def words(markup):
    text = re.sub("<[^>]*>", " ", re.sub("</?a( [^>]*)?>", "", markup))
    return " ".join(html.unescape(text).split())


def page_with(box, *patterns, path="/"):
    """Wait until one page has all of these, and return its words.

    The parts of a page are read one after another, so one can show a change before the others.
    """

    def complete():
        found = words(box.get(path))
        return all(re.search(pattern, found) for pattern in patterns) and found

    return until(complete)


def test_a_row_never_mixes_users_requests_or_held_jobs():
    def after_7(job_id, user, **more):
        return build.job(job_id, user, after=((7, 7),), blocked=True, **more)

    jobs = [after_7(8, "a"), after_7(9, "b"), after_7(10, "a", gpus=4), after_7(11, "a")]
    jobs += [after_7(12, "a"), after_7(13, "a", state=State.HELD)]
    assert [(job.id, count) for job, count in _fronts(Backlog(jobs))] == [(8, 3), (9, 1), (10, 1)]


def test_it_says_when_a_card_can_be_had_and_whose_turn_it_is(box):
    shown = page_with(box.start(), "When a new job would start A card: now")
    assert ("2 cards: now" in shown, "4 cards" in shown, "slice" in shown) == (True, False, False)
    ends = [box.started(box.hold(f"j{n}", time_limit=n * HOUR))["deadline"] for n in (2, 5)]
    first, last = (rf"in [\dhm]+ \({job_text.clock(end)}\)" for end in ends)
    frees = rf"has run \w+ It frees {first}.* It frees {last}"
    shown = page_with(box, f"A card: {first} .*2 cards: {last}", frees)
    assert re.search(r"Holds Waiting 1 \S+ 100% \d+% 2 0 ", shown)
    assert len(box.client.queue()) == 2


def test_it_says_how_much_of_a_busy_card_a_quick_job_could_borrow_now(box):
    one_card(box).start()
    assert "of a shared card" not in page_with(box, "A card for up to 1h: now")
    start_lender(box)
    offer = r"(\d+G) of a shared card for up to 1h: now"
    size = re.search(offer, page_with(box, offer))[1]
    words = "submit", "--dry-run", "--time", "1h", "--shared", "--gpu-mem", size, "true"
    assert "It would start now." in box.gpud(*words).stderr


def test_every_kind_of_job_can_be_found_and_none_shows_its_command(box):
    box.start().finished(box.submit("exit 3"))
    missing = box.client.submit(["/secret/program"], cwd=box.work, env=box.env)["id"]
    cause = box.finished(missing)["reason"]
    box.started(box.hold("a", gpus=0))
    box.started(reservation := box.reserve())
    box.started(box.hold("b", reservation=reservation))
    later = Options(start=time.time() + DAY)
    box.client.hold([box.submit(options=later) for _ in range(3)])
    running = "running with no card", f"running in reservation #{reservation}"
    shown = page_with(box, "and 2 more like it", "held by", *running)
    assert "failed: exited with code 3" in shown
    assert (f"#{missing} " in shown, cause in shown, "secret" in shown) == (True, False, False)


def test_a_firm_booking_limits_as_many_cards_as_it_needs(box):
    booking = box.start().show(box.reserve(start=time.time() + DAY))
    limit = f"Free for jobs that end by {job_text.clock(booking['booked_start'])}"
    listed = rf"{booking['name']} #1: 1 card from .* \(firm\), among cards 0"
    shown = page_with(box, f"{limit}, when {booking['user']}'s booking #1 begins.", listed)
    assert shown.count(limit) == 1


def test_a_free_card_is_limited_by_a_window_that_names_it_unless_a_booking_comes_first():
    content = scene.content(1)
    window = content["window"]
    limit = f"Free for jobs that end by {job_text.clock(window['start'])}, when maintenance begins."
    assert words(page.render(content)).count(limit) == 1
    assert limit not in words(page.render(content | {"window": window | {"cards": [2]}}))
    for hours, is_first in (1, True), (30, False):
        booking = {"id": 10, "user": "e", "start": fields.stamp(time.time() + hours * HOUR)}
        booked = content | {"free_until": {content["host"]: {"GPU-3": booking}}}
        shown = words(page.render(booked))
        assert ("booking #10 begins" in shown, limit not in shown) == (is_first, is_first)


def test_each_card_is_free_until_the_first_booking_that_cannot_do_without_it():
    cards = build.cards(3)
    bookings = build.booking(1, 2 * DAY, cards, gpus=2), build.booking(2, DAY, cards)
    found = free_until(build.snapshot(cards, *bookings), {card.uuid for card in cards}, 0)
    assert {uuid: slot.job.id for uuid, slot in found.items()} == {"GPU-1": 1, "GPU-2": 2}


def test_a_card_says_that_its_holder_is_idle_and_that_its_end_is_a_guess():
    now = time.time()
    reservation = build.running(build.reservation(1, time_limit=DAY), CARDS[0], at=now - HOUR)
    jobs = reservation, build.running(build.job(2), CARDS[1], at=now - HOUR)
    content = {"ends": {}, "idle": {}, "timeline": None}
    snapshot = build.snapshot(CARDS, *jobs, idle={"GPU-0": 1800, "GPU-1": 5})
    page_content._add_holders(content, snapshot, now)
    shown = words(page.render(overview(*jobs) | content))
    end = job_text.clock(fields.stamp(reservation.deadline))
    assert f"idle for 30m It frees in 23h ({end})." in shown
    assert re.search(r"has run 1h It frees in about 1h \(.*, estimated\)", shown)


def test_a_user_keeps_one_colour_whoever_else_comes():
    def colours(users):
        spans = [span(user, 10 * n, 10 * n + 10) for n, user in enumerate(users)]
        markup = page.render(overview() | {"timeline": day(spans, 0, 200)})
        return {user: fill for fill, user in re.findall(r'<rect fill="(.*?)".*<title>(\w)', markup)}

    before, after = colours("bcdefghijkl"), colours("abcdefghijkl")
    assert before.items() < after.items()
    assert len(set(after.values())) == 12


def test_the_events_of_a_cancelled_job_name_the_cancel_once(daemon):
    user = daemon.started(job := daemon.hold("a"))["user"]
    daemon.client.cancel([job])
    page_with(daemon, f"Events .* cancelled by {user} .* ended$", path=f"/jobs/{job}")
