"""In a real browser."""

import http.client
import re
import signal
import sqlite3
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from gpud.web.page import render
from tests.harness.box import gated
from tests.harness.needs import need_program
from tests.harness.waiting import until
from tests.web import scene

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


def test_the_standings_give_a_long_name_the_width_of_a_phone(browser, daemon):
    row = {"rank": 1, "user": "maximiliana-featherstone", "max_gpus": None, "waiting": 1}
    row |= {"fair_share": 1, "used_share": 1, "cards_held": 3.75}
    body = render(scene.content(1) | {"fairshare": [row]})
    page = browser.new_page(viewport={"width": 360, "height": 700})
    page.route("**/long", lambda route: route.fulfill(content_type="text/html", body=body))
    page.goto(f"http://{daemon.address}/long")
    assert page.locator("#fairshare .name").bounding_box()["width"] > 200


def test_axe_finds_no_fault_in_any_page(browser, busy):
    busy.finished(busy.submit("exit 3", gpus=0))
    until(lambda: "Ended lately" in busy.get("/"))
    full, user = scene.content(7), busy.client.show(1)["user"]
    silent = full | {"host": "far", "in_contact": False, "last_seen": "2026-01-01T00:00:00Z"}
    lab = render(full | {"other_hosts": [silent]})
    for scheme, width in ("light", 360), ("dark", 1920):
        page = browser.new_page(viewport={"width": width, "height": 1080}, color_scheme=scheme)
        page.set_default_timeout(60_000)
        page.route("**/lab", lambda route: route.fulfill(content_type="text/html", body=lab))
        for path in "", "lab", "jobs/1", "jobs/3", "jobs/99", f"users/{user}":
            page.goto(f"http://{busy.address}/{path}")
            page.locator("details").evaluate_all("all => all.forEach(it => it.open = true)")
            found = Axe().run(page)
            assert not found.violations_count, f"{scheme} /{path}: {found.generate_report()}"
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_wall_screen_shows_the_cards_the_timeline_and_the_queue_with_no_scrolling(browser, busy):
    for width in 1920, 3840:
        page = browser.new_page(viewport={"width": width, "height": width * 9 // 16})
        page.goto(f"http://{busy.address}/")
        for part in "#answers", "#boxes", "#timeline", "#queue":
            expect(page.locator(part)).to_be_in_viewport(ratio=1)
        assert page.locator("main").bounding_box()["width"] == width
        assert page.locator("h1").bounding_box()["height"] > width / 64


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
    # With `http_credentials`, Playwright would answer the prompt for a password, and so hide it.
    page = opened(browser, box.start())
    box.configure(server={"token": f'"{TOKEN}"'})
    box.config.chmod(0o600)
    box.process.send_signal(signal.SIGHUP)
    refresh_until(page, page.get_by_role("link", name="Enter the token"))
    expect(page.locator("#away")).to_be_hidden()


@pytest.fixture
def proxy(box):
    """Yield the address of a reverse proxy's sub-path, and the paths that it could not serve."""
    failed = []

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.removeprefix("/lab/gpus") if "/lab/gpus/" in self.path else "/outside"
            with closing(http.client.HTTPConnection(box.address, timeout=60)) as connection:
                connection.request("GET", path)
                answer = connection.getresponse()
                if answer.status != 200:
                    failed.append(self.path)
                self.send_response_only(answer.status)
                for header in answer.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(answer.read())

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/lab/gpus/", failed
        server.shutdown()


def test_links_work_under_a_sub_path_for_any_name_and_their_pages_fit_a_phone(browser, busy, proxy):
    user, (home, failed) = 'LAB\\<i>é/{a} "?#%41' + "w" * 60, proxy
    busy.stop()
    with closing(sqlite3.connect(busy.state / "gpud.db")) as database, database:
        database.execute("UPDATE jobs SET user_name = ? WHERE id = 3", [user])
    busy.start()
    page = browser.new_page(viewport={"width": 360, "height": 700})
    page.set_default_timeout(60_000)
    page.goto(home)
    for link, heading in (
        (user, user),
        ("#3", f"Job 3: {NAME}"),
        ("All cards", ""),
        ("#1", f"Job 1: {NAME}"),
    ):
        with page.expect_navigation():
            page.get_by_role("link", name=link).first.press("Enter")
        expect(page.locator("h1")).to_contain_text(heading)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("main script, main img, main i").count() == 0
    assert (page.url, failed) == (f"{home}jobs/1", [])
    plot = page.get_by_role("img", name="Peak memory over")
    assert plot.locator(".values").bounding_box()["width"] > 100
    page.get_by_text("The same as a table").press("Enter")
    expect(page.get_by_role("columnheader", name="Mean utilisation")).to_be_visible()


def test_a_job_s_page_refreshes_from_before_it_exists_and_is_marked_when_stale(browser, box):
    page = opened(browser, box.start(), http_credentials={"username": "a", "password": "old"})
    page.goto(f"{page.url}jobs/1")
    expect(page.locator("main")).to_contain_text("There is no such job")
    box.hold("a")
    refresh_until(page, page.get_by_role("img", name="Mean utilisation"))
    expect(page).to_have_title(re.compile("Job 1: "))
    box.configure(server={"web_page": "false"})
    box.process.send_signal(signal.SIGHUP)
    refresh_until(page, page.locator("#away"))
    box.configure(server={"token": f'"{TOKEN}"'})
    box.config.chmod(0o600)
    box.process.send_signal(signal.SIGHUP)
    refresh_until(page, link := page.get_by_role("link", name="Enter the token"))
    expect(link).to_have_attribute("href", page.url)
