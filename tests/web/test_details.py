"""The pages of one job and of one user, read from their HTML."""

import html
import re
import time
from urllib.error import HTTPError

import pytest

from gpud.model.formats.quantities import DAY, HOUR
from gpud.model.options import Options
from gpud.model.sweep import Spread
from gpud.presentation import public
from gpud.web import links, plots
from tests.harness.lab import ANYWHERE
from tests.harness.loans import borrow, one_card, start_lender
from tests.harness.waiting import until
from tests.web.test_content import page_with, words


def not_found(box, path):
    with pytest.raises(HTTPError) as caught:
        box.get(path)
    with caught.value as answer:
        assert answer.status == 404
        return re.sub(r"\d\d:\d\d:\d\d", "", words(answer.read().decode()))


def every_page(box):
    """Follow all links from the overview, and return each page by its address."""
    pages, wanted = {}, {"", "week"}
    while wanted:
        address = wanted.pop()
        pages[address] = markup = box.get(f"/{address}")
        found = re.findall(r'<a href="((?:jobs|users)/[^"]*)"', markup)
        wanted |= set(map(html.unescape, found)) - pages.keys()
    return pages


def test_a_job_says_its_place_and_why_and_then_what_it_used_and_how_it_ended(daemon):
    user = daemon.started(first := daemon.hold("a", "exit 3", gpus=2, time_limit=HOUR))["user"]
    held, _, last = (daemon.submit(gpus=2, time_limit=HOUR) for _ in range(3))
    path = f"/jobs/{last}"
    shown = page_with(daemon, f"number 3 of 3 .* Ahead of it: 2 jobs of {user}.", path=path)
    assert re.search(f"Job {last} is queued: .* It should start in 3h", shown)
    assert "Asked for 2 cards, a time limit of 1h" in shown
    assert f"{user} has turn 1 of 1" in shown
    daemon.client.hold([held])
    page_with(daemon, "number 2 of 2", path=path)
    events = rf"Events .* submitted by {user} .* held by {user}$"
    assert "number" not in page_with(daemon, events, path=f"/jobs/{held}")

    plotted = r"Mean utilisation \w+ \d+%.* Peak memory \w+ [\d.]+G"
    page_with(daemon, "is running on cards 0,1", plotted, path=f"/jobs/{first}")
    own = rf"1 job running and 3 waiting.* #{held} .* held by .* #{last} true 2 cards 2 2h"
    page_with(daemon, own, path=f"/users/{user}")
    daemon.let_go("a")
    ended = "Events .* started .* failed: exited with code 3$"
    page_with(daemon, ended, plotted, path=f"/jobs/{first}")
    page_with(daemon, f"last week .*#{first} .* exited with code 3", path=f"/users/{user}")


def test_a_reservation_a_booking_and_a_long_sweep_have_pages(daemon):
    reservation = daemon.started(daemon.reserve(gpus=2))
    inside = daemon.started(daemon.hold("a", reservation=reservation["id"]))["id"]
    booking = daemon.reserve(start=time.time() + DAY)
    sweep = daemon.submit(sweep=Spread(grid={"n": tuple(map(str, range(40)))}))
    daemon.client.cancel([sweep])
    page_with(daemon, "Reservation 1 holds cards 0,1 until", path="/jobs/1")
    assert 'reservation <a href="jobs/1">' in daemon.get(f"/jobs/{inside}")
    assert "number" not in page_with(daemon, r"books 1 card from .*firm", path=f"/jobs/{booking}")
    counts = f"#{sweep} to #{sweep + 39}: 39 pending, 1 cancelled. Previous job Next job"
    page_with(daemon, counts, "number 5 of 39", path=f"/jobs/{sweep + 5}")
    folded = f"#{booking} .* books .* #{sweep + 1} and 38 more like it"
    page_with(daemon, folded, path=f"/users/{reservation['user']}")


def test_a_user_s_page_does_not_pass_the_charge_off_as_a_number_of_cards(daemon):
    daemon.gpud("submit", "--preemptible", "sleep", "600")
    path = f"/users/{daemon.show(1)['user']}"
    charge = r"What they hold now is charged as 0\.25 cards\."
    page_with(daemon, r"1 job running and 0 waiting\.", charge, path=path)


def test_a_paused_job_says_who_has_its_card(box):
    lender = start_lender(one_card(box).start())
    user = box.show(borrow(box))["user"]
    paused = f"is paused: {user}'s job 2 has card 0", f"paused for {user}'s job 2"
    page_with(box, *paused, path=f"/jobs/{lender}")
    page_with(box, f"borrowed from {user}'s job 1", path="/jobs/2")


def test_an_offer_and_a_job_of_a_silent_box_have_pages_even_in_an_outage(lab):
    office, colo = lab.start("office", "colo", accepts=True)
    running, waiting = office.hold("a"), office.submit()
    colo.started(own := colo.hold("b"))
    offer = colo.client.submit(["/secret/program"], cwd=colo.work, options=ANYWHERE)["id"]
    assert "number" not in page_with(office, "is queued for any box", path=f"/jobs/{offer}")
    page_with(colo, "number 1 of 1 in the queue of office", path=f"/jobs/{waiting}")
    office.kill()
    page_with(colo, "card 0 of office, but its box is out of contact", path=f"/jobs/{running}")
    assert not any("secret" in text for text in every_page(colo).values())
    lab.postgres.stop()
    page_with(colo, "cannot reach the lab", "is running on card 0", path=f"/jobs/{own}")
    page_with(colo, "cannot reach the lab", f"#{waiting} ", path=f"/users/{colo.show(own)['user']}")
    with pytest.raises(HTTPError, match="503") as caught:
        colo.get("/jobs/99")
    caught.value.close()


def test_what_is_unknown_gets_one_answer_whether_or_not_there_is_such_an_account(daemon):
    ids = "7", "0", "-1", "1.", "%D9%A1", "9" * 5000, "%3Cb%3E"
    [text] = {not_found(daemon, f"/jobs/{each}") for each in ids}
    assert "There is no such job" in text
    names = "root", "nobody", "no-such-account", "%00", "%FF", "a%2Fb", "%7B", "x" * 5000, "'"
    [text] = {not_found(daemon, f"/users/{each}") for each in names}
    assert "no record" in text


def test_no_page_shows_a_command_a_path_a_note_or_a_log_line(daemon):
    client, folder = daemon.client, daemon.work / "secret-folder"
    folder.mkdir()

    def submit(*command, **more):
        more = {"cwd": folder, "env": daemon.env | {"SECRET": "secret"}, "name": "plain"} | more
        return client.submit(command or ["sh", "-c", "sleep 600 # secret"], **more)["id"]

    daemon.finished(submit("sh", "-c", "echo ValueError: secret; exit 1", output="secret.log"))
    daemon.finished(submit("/secret/program"))
    daemon.finished(submit(output="/proc/secret/log"))
    daemon.finished(submit("true", "{secret}", sweep=Spread(grid={"secret": ("secret", "x")})))
    stopped = [daemon.started(submit(options=Options(retries=n)))["id"] for n in (0, 1)]
    client.cancel([submit()], note="secret")
    client.edit([edited := submit()], time_limit=4321)

    def check(least):
        assert "secret" in str(client.status()) + str(client.queue())
        pages = every_page(daemon)
        assert len(pages) >= least
        assert [address for address, text in pages.items() if "secret" in text.lower()] == []
        assert not any(str(daemon.folder) in text for text in pages.values())
        return pages

    client.drain(at=time.time() + 60, note="new driver")
    page_with(daemon, "Maintenance of .*new driver")
    assert words(check(12)[f"jobs/{edited}"]).endswith(f"edited by {daemon.show(1)['user']}")
    daemon.gpud("undrain", "--window")
    daemon.gpud("drain", "--at", "in 1s", "--stop")
    until(lambda: [daemon.state_of(each) for each in stopped] == ["cancelled", "pending"])
    page_with(daemon, "Restarts 1", path=f"/jobs/{stopped[1]}")
    page_with(daemon, "was cancelled: [^#]*maintenance", path=f"/jobs/{stopped[0]}")
    page_with(daemon, "drained by", "was cancelled: [^#]*maintenance")
    check(12)
    daemon.gpud("undrain", "--window")
    client.drain(note="secret")
    waiting = submit()
    page_with(daemon, f"#{waiting} .*out of service")
    check(13)


def test_an_error_or_a_reason_that_is_not_known_to_be_harmless_is_not_shown():
    for code in ("launch_failed", "storage", "declined", "out_of_contact", "of_a_later_gpud"):
        assert "secret" not in public.reason(code, "/secret")
    card = {"reason_code": "driver_error", "reason": "the driver failed: /secret"}
    box = {"cards": [card], "storage_error": "/secret is full"}
    box["loan_warnings"] = ["No job is moved out, because the selftest failed: secret."]
    assert "secret" not in str(public.overview(box | {"queue": None, "other_hosts": [box]}))


def test_ids_and_known_names_in_a_sentence_are_links_and_nothing_else_is():
    sentence = "held by a.b, not by a.c; LAB\\é x's job 12 waits for jobs 3,5-7 on card 0, by a."
    found = list(links.pieces(sentence, ["a", "a.b", "LAB\\é x"]))
    assert "".join(text for text, _ in found) == sentence
    assert [address for _, address in found if address] == [
        "users/a.b",
        "users/LAB%5C%C3%A9%20x",
        *(f"jobs/{each}" for each in (12, 3, 5, 7)),
        "users/a",
    ]


def test_a_plot_leaves_gaps_marks_restarts_and_is_given_in_words():
    history = {"seconds": 210, "step": 60, "restarts": [2]}
    history |= {"utilization": [0.5, None, 1, 0], "memory": [None] * 4}
    figure = plots.figure({"history": history, "memory_given": None})
    [plot] = figure.plots
    assert plot.outline == "M0.0 100V50.0H28.57V100M57.14 100V0.0H85.71V100.0H100.0V100"
    assert plot.summary == "between 0% and 100%, and 0% at the last reading"
    assert (figure.parts[-1], plot.parts) == ("3m to 3m30s", ["50%", "not read", "100%", "0%"])
    assert (figure.restarts, figure.has_gaps) == ([57.14], True)
    history |= {"utilization": [None] * 4}
    assert plots.figure({"history": history, "memory_given": None}) is None
