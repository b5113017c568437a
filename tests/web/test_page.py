"""In a real browser."""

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
    until(lambda: box.get("/").count("<rect") == 2)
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
