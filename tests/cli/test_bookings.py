import re
import time

from tests.harness.driver import geforce
from tests.harness.waiting import until

TOMORROW = ("reserve", "--gpus", "2", "--start", "tomorrow 9:00", "--time", "6h")


def status(lab):
    return " ".join(lab.gpud("status").stdout.split())


def test_a_booking_turns_firm_keeps_unlimited_jobs_out_and_survives_a_crash(lab):
    lab.hold("a")
    assert "(tentative)" in lab.gpud(*TOMORROW).stderr
    assert re.search(r"#2: 2 cards from \w+ \d+ 09:00 to \w+ \d+ 15:00 \(tentative\)", status(lab))
    lab.let_go("a")
    lab.finished(1)
    lab.kill()
    lab.start()
    until(lambda: "(firm)" in status(lab))
    unlimited = lab.submit()
    assert lab.finished(lab.submit(time_limit=60))["state"] == "succeeded"
    assert lab.show(unlimited)["reason_code"] == "booked"
    lab.gpud("release", "2")
    assert lab.finished(unlimited)["state"] == "succeeded"


def test_a_conflict_names_a_slot_that_can_be_pasted(lab):
    lab.gpud(*TOMORROW)
    slot = re.search(r'--start "(.* 15:00.*)"', lab.gpud(*TOMORROW, status=1).stderr)[1]
    assert "(firm)" in lab.gpud("reserve", "--gpus", "2", "--start", slot, "--time", "1h").stderr
    assert "run into" in lab.gpud("extend", "1", "1m", status=1).stderr
    assert (
        "--start: 9 is ambiguous"
        in lab.gpud("reserve", "--start", "9", "--time", "1h", status=2).stderr
    )


def test_it_begins_between_polls_runs_its_jobs_and_is_charged_in_full(box):
    box.configure(gpus={"poll_interval": '"1h"'})
    booking = box.start().reserve(time_limit=3, start=time.time() + 2, gpus=2)
    inside = box.submit(reservation=booking)
    assert box.finished(inside)["started_at"] >= box.show(booking)["booked_start"]
    assert (box.state_of(inside), box.finished(booking)["state"]) == ("succeeded", "timeout")
    assert box.client.fairshare()[0]["total_seconds"] > 4


def test_the_owner_hears_of_a_booking_that_never_got_its_cards(lab):
    lab.hold("a")
    booking = lab.reserve(time_limit=1, start=time.time(), gpus=2)
    assert lab.finished(booking)["reason_code"] == "booking_missed"
    assert "its time passed without its cards" in lab.gpud("queue").stderr


def test_a_booking_moves_off_a_card_on_which_an_outside_process_appears(box, plug_in):
    plug_in(geforce(), geforce())
    booking = box.start().reserve(start=time.time() + 3)
    box.driver.add_process(0, box.spawn("sleep", "999").pid)
    assert [gpu["index"] for gpu in box.started(booking)["gpus"]] == [1]


def test_why_gives_the_time_that_gets_a_job_in_before_a_booking_though_not_now(lab):
    lab.reserve(start=time.time() + 20 * 3600, gpus=2)
    lab.hold("a", time_limit=3600)
    assert "with --time 12h, in 1h" in lab.gpud("why", str(lab.submit(gpus=2))).stdout
