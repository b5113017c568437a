"""In a real browser."""

import re
import signal
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness.box import gated
from tests.harness.needs import need_program
from tests.harness.waiting import until

NAME = "<script>document.title='x'</script><img src=x>"
TOKEN = "a-token-of-enough-length"


@pytest.fixture
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=need_program("chromium"))
        yield chromium
        chromium.close()


@pytest.fixture
def busy(box):
    box.cards = "2xRTX3090,1xA100:3g.20gb+1g.5gb"
    box.start().gpud("submit", "--name", NAME, "sh", "-c", gated("secret-argument"))
    box.hold("b", mig="3g.20gb")
    box.gpud("submit", "--gpus", "2", "--name", NAME + "w" * 150, "true")
    box.reserve(mig="1g.5gb", start=time.time() + 86400)
    until(lambda: box.get("/").count('class="held"') == 2)
    return box


def test_it_shows_the_lab_keeps_names_as_text_and_fetches_nothing_from_elsewhere(browser, busy):
    page, fetched, complaints = browser.new_page(), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(home := f"http://{busy.address}/")
    expect(page.locator("article")).to_have_count(3)
    expect(page.locator("article").first).to_contain_text(NAME)
    expect(page.locator("#queue")).to_contain_text(NAME)
    expect(page.locator("#queue")).to_contain_text("needs 2 cards")
    expect(page.locator("#bookings")).to_contain_text("a 1g.5gb slice from")
    assert page.locator("#timeline rect").first.bounding_box()["width"] > 0
    assert page.locator("main script, main img").count() == 0
    assert "secret-argument" not in page.content()
    assert (sorted(fetched), complaints) == ([home, f"{home}page.css", f"{home}page.js"], [])


def test_it_fits_a_phone_in_light_and_in_dark(browser, busy):
    backgrounds = set()
    for scheme in ("light", "dark"):
        page = browser.new_page(viewport={"width": 360, "height": 700}, color_scheme=scheme)
        page.goto(f"http://{busy.address}/")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        expect(page.locator("#queue").get_by_text("needs 2 cards")).to_be_visible()
        name = page.locator("#queue .name")
        assert name.evaluate("e => e.scrollWidth <= e.clientWidth && e.clientWidth > 200")
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_it_refreshes_itself_behind_a_token_and_says_when_gpud_is_away(browser, box):
    box.configure(server={"token": f'"{TOKEN}"'})
    box.config.chmod(0o600)
    page = browser.new_page(http_credentials={"username": "anyone", "password": TOKEN})
    page.goto(f"http://{box.start().address}/")
    expect(page.locator("header")).to_contain_text("2 of 2")
    box.stop()
    expect(page.locator("#stale")).to_be_visible(timeout=60_000)
    box.start().hold("a")
    expect(page.locator("header")).to_contain_text("1 of 2", timeout=60_000)
    expect(page.locator("#stale")).to_be_hidden()


def opened(browser, box, **options):
    """Open the page on a phone, with a clock that only the test moves."""
    page = browser.new_page(viewport={"width": 360, "height": 400}, **options)
    page.set_default_timeout(60_000)
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.goto(f"http://{box.address}/")
    return page


def come_back(page):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def refresh_until(page, locator):
    until(lambda: come_back(page) or locator.is_visible())


def test_a_refresh_keeps_the_selection_the_focus_and_what_touch_or_keys_opened(browser, busy):
    page = opened(browser, busy, has_touch=True)
    first, last = page.locator("details").first, page.locator("details").last
    first.locator("summary").tap()
    last.locator("summary").press("Enter")
    for band in (first, last):
        expect(band.get_by_role("listitem").first).to_have_text(re.compile(r", \w{3} \d+ \w{3} "))
    page.locator("#queue .name").evaluate("e => getSelection().selectAllChildren(e)")
    state = "[getSelection().toString(), document.activeElement.parentNode.id]"
    before, top = page.evaluate(state), last.bounding_box()["y"]
    assert all(before)
    busy.finished(busy.submit("exit 3", gpus=0))
    refresh_until(page, page.locator("#ended"))
    assert page.evaluate(state) == before
    assert last.bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(page.locator("details[open]")).to_have_count(2)

    busy.client.cancel([3])
    refresh_until(page, page.get_by_text("Nothing is waiting."))
    expect(page.locator("#selected")).to_be_visible()
    assert page.evaluate(state) == before
    page.evaluate("getSelection().empty()")
    until(lambda: come_back(page) or page.locator("#stale").is_hidden())
    expect(page.locator("#queue table")).to_have_count(0)


def test_an_old_tab_is_marked_at_once_wherever_it_is_scrolled_to(browser, busy):
    page, asked = opened(browser, busy), []
    page.locator("#timeline").scroll_into_view_if_needed()
    page.route(page.url, lambda route: asked.append(route))
    page.clock.set_system_time(7200)
    come_back(page)
    expect(page.locator("#old")).to_be_in_viewport()
    until(lambda: page.evaluate("1") and asked)
    asked[0].abort()
    expect(page.locator("#away")).to_be_in_viewport(timeout=60_000)


def test_it_asks_for_the_token_when_that_changes(browser, box):
    page = opened(browser, box.start(), http_credentials={"username": "a", "password": "old"})
    box.configure(server={"token": f'"{TOKEN}"'})
    box.config.chmod(0o600)
    box.process.send_signal(signal.SIGHUP)
    refresh_until(page, page.get_by_role("link", name="Enter the token"))
    expect(page.locator("#away")).to_be_hidden()
