"""Others write to the lab's database. What is wrong in it costs one job, and never a box."""

import pytest

from gpud.model.options import Options
from tests.harness.waiting import until


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM environments",
        "UPDATE environments SET context = '{'",
        """UPDATE environments SET context = '{"env": 1}'""",
    ],
)
def test_an_offer_that_cannot_be_claimed_holds_up_no_other_job(people, lab, damage):
    office, colo = lab.start("office", "colo", accepts=True)
    colo.hold("a")
    broken = office.send(people.a, "--host", "colo", "/bin/true")
    until(lambda: colo.show(broken)["reason_code"] == "cards_busy")
    lab.sql(damage)
    behind = colo.submit()
    colo.let_go("a")
    assert colo.finished(behind)["state"] == "succeeded"
    until(lambda: "is damaged" in (colo.show(broken)["reason"] or ""))
    assert colo.is_connected()


@pytest.mark.parametrize(
    "change",
    [
        "sweep = '0'",
        "booking = '[]'",
        "task = 'false'",
        "attempt_token = 'none such'",
        "attempt_token = NULL",
        "state = 'dozing'",
    ],
)
def test_a_row_that_makes_no_sense_is_left_out(lab, change):
    office, colo = lab.start("office", "colo")
    far = office.hold("a")
    office.started(far)
    after = colo.submit(options=Options(after=((far, far),)))
    office.stop()
    colo.stop()
    lab.sql(f"UPDATE jobs SET {change} WHERE id = %s", far)
    colo.start()
    assert colo.finished(colo.submit())["state"] == "succeeded"
    assert [(job["id"], job["reason_code"]) for job in colo.client.queue()] == [(after, "after")]


def test_a_job_starts_although_one_that_it_came_after_has_been_pruned(lab):
    office, colo = lab.start("office", "colo")
    first, second = office.finished(office.submit())["id"], office.hold("a")
    last = colo.submit(options=Options(after=((first, second),)))
    lab.sql("DELETE FROM jobs WHERE id = %s", first)
    office.let_go("a")
    assert colo.finished(last)["state"] == "succeeded"


def test_a_row_that_ends_a_job_of_this_box_ends_no_wait_for_it(lab):
    (office,) = lab.start("office")
    ended, going = office.finished(office.submit())["id"], office.hold("a")
    office.started(going)
    until(lambda: lab.sql("SELECT 1 FROM jobs WHERE id = %s AND state = 'running'", going))
    lab.sql("UPDATE jobs SET state = 'lost', finished_at = 1 WHERE id = %s", going)
    assert [job["id"] for job in office.client.queue(states=("succeeded", "lost"))] == [ended]
    assert [job["state"] for job in office.client.queue(states="all")] == ["succeeded", "running"]
    waiting = office.spawn(*office.command, "wait", f"{ended},{going}")
    office.let_go("a")
    assert waiting.wait(timeout=60) == 0
