import json
import re
import subprocess
import time

import pytest

from gpud.model.errors import OverLimit, Refused
from gpud.model.options import Options
from tests.harness.waiting import until


def test_every_box_shows_the_whole_lab_and_a_waiting_job_says_where_there_is_room(lab):
    office, colo = lab.start("office", "colo")
    running = office.hold("a")
    queued = office.gpud("submit", "--name", "<script>", "true")
    assert "There is room now on colo: submit it there instead." in queued.stderr
    waiting = int(queued.stdout)

    assert [(j["id"], j["host"], j["remote"]) for j in colo.client.queue()] == [
        (running, "office", True),
        (waiting, "office", True),
    ]
    there, here = office.show(waiting), colo.show(waiting)
    assert (here["reason"], bool(here["estimated_start"])) == (there["reason"], True)
    assert re.search(rf"(?s)colo: 1.*free.*office: 1.*job {running},", colo.gpud("status").stdout)
    assert re.search(rf"{waiting} .* office +needs 1", colo.gpud("queue").stdout)
    assert re.search(
        rf"(?s)room now on colo.*job {running} ", colo.gpud("why", str(waiting)).stdout
    )
    assert re.search(rf"(?s)2 boxes: 1 of 2.*{waiting} .* office ", colo.gpud("top").stdout)
    page = colo.get("/")
    assert "A card: <b>now</b> on colo" in page
    assert all(text in page for text in ("<h2>office</h2>", f"#{running}<", "&lt;script&gt;"))
    assert "<b>1 of 1</b> in the queue of office" in colo.get(f"/jobs/{waiting}")
    assert "is running on card 0 of office" in colo.get(f"/users/{there['user']}")

    colo.hold("b")
    assert office.show(waiting)["room_on"] == []
    office.let_go("a")
    assert colo.finished(waiting)["state"] == "succeeded"
    until(lambda: "succeeded" in colo.get(f"/jobs/{running}"))
    colo.let_go("b")
    until(lambda: not office.client.queue())
    report = json.loads(office.gpud("report", "--by", "host", "--json").stdout)
    assert {row["name"]: row["jobs"] for row in report["rows"]} == {"office": 2, "colo": 1}
    assert "The lab's 2 boxes" in office.gpud("report").stdout


def test_use_on_one_box_costs_a_turn_on_another(people, lab):
    office, colo = lab.start("office", "colo")
    office.finished(office.send(people.a, "sleep", "0.5"))
    colo.hold("a")
    heavy, light = (colo.send(user, "true") for user in (people.a, people.b))
    colo.let_go("a")
    assert colo.finished(light)["started_at"] < colo.finished(heavy)["started_at"]
    totals = [
        {it["user"]: it["total_seconds"] for it in b.client.fairshare()} for b in (colo, office)
    ]
    assert totals[0] == pytest.approx(totals[1])


def test_a_cap_holds_across_boxes_that_all_want_its_last_card_at_once(lab):
    members = lab.start("a", "b", "c", cards="2xRTX3090", limits={"max_gpus": 1})
    members[0].hold("first")
    line = "mkdir alone && sleep 0.05 && rmdir alone"
    jobs = [member.submit(line) for _ in range(4) for member in members[1:]]
    assert members[0].show(jobs[0])["reason_code"] == "user_cap"
    members[0].let_go("first")
    assert {members[0].finished(job)["state"] for job in jobs} == {"succeeded"}


def test_each_box_exports_only_its_own_so_sums_are_right(people, lab):
    a, b = lab.start("a", "b", accepts=True)
    first = a.send(people.a, "--host", "any", "--array", "0-4", "sleep", "600")
    a.started(first + 1)

    def total(state):
        return sum(it.value for box in (a, b) for it in box.series("gpud_jobs", state=state))

    until(lambda: (total("running"), total("pending")) == (2, 3))
    assert [len(box.series("gpud_gpu_up")) for box in (a, b)] == [1, 1]
    assert [it["waiting"] for it in b.client.fairshare()] == [3]
    assert f"--host any, and not yet taken: 3 jobs waiting (3 from {people.a.pw_name})" in " ".join(
        b.gpud("status").stdout.split()
    )
    assert "3 jobs waiting" in b.gpud("top").stdout
    b.gpud("cancel", "--all", user=people.a)
    until(lambda: total("running") + total("stopping") == 0)
    finished = "gpud_jobs_finished_total"
    until(lambda: sum(sample.value for box in (a, b) for sample in box.series(finished)) == 5)


def test_people_are_matched_by_name_and_never_by_uid(people, lab):
    office, colo = lab.start("office", "colo")
    job = office.finished(office.send(people.a, "echo", "private"))["id"]
    lab.sql("UPDATE jobs SET uid = %s", people.b.pw_uid)

    def command(user):
        return json.loads(colo.gpud("show", "--json", str(job), user=user).stdout)["command"]

    assert (command(people.a), command(people.b)) == (["echo", "private"], None)


@pytest.mark.parametrize(("then", "state"), [("exit 0", "succeeded"), ("exit 1", "cancelled")])
def test_a_job_can_come_after_one_on_another_box_even_across_a_restart(lab, then, state):
    office, colo = lab.start("office", "colo")
    far, near = office.hold("far", then), colo.hold("near")
    last = colo.submit(options=Options(after=((far, near),)))
    colo.let_go("near")
    colo.finished(near)
    assert colo.show(last)["reason_code"] == "after"
    colo.stop()
    office.let_go("far")
    office.finished(far)
    assert colo.start().finished(last)["state"] == state


def test_what_only_the_other_box_can_do_is_refused_with_the_way_there(lab):
    office, colo = lab.start("office", "colo")
    held, waiting, own = office.reserve(), office.submit(), colo.hold("a")
    assert f"ssh office gpud cancel {held}" in colo.gpud("cancel", str(held), status=1).stderr
    assert f"ssh office gpud hold {waiting}" in colo.gpud("hold", str(waiting), status=1).stderr
    near = colo.submit()
    said = colo.gpud("hold", "--all", status=1).stderr
    assert all(it in said for it in (f"Held: job {near}.", f"ssh office gpud hold {waiting}"))
    office.client.hold([waiting])
    until(lambda: colo.state_of(waiting) == "held")
    said = colo.gpud("unhold", "--all", status=1).stderr
    assert all(it in said for it in (f"Queued: job {near}.", f"ssh office gpud unhold {waiting}"))
    for ask in (colo.client.release, colo.client.env, lambda it: colo.submit(reservation=it)):
        with pytest.raises(Refused, match="is on office"):
            ask(held)
    assert f"ssh office gpud cancel {held}-" in colo.gpud("cancel", "--all", status=1).stderr
    assert (colo.finished(own)["state"], colo.state_of(held)) == ("cancelled", "running")


def test_logs_reads_a_shared_disk_and_otherwise_gives_the_ssh_line(lab):
    office, colo = lab.start("office", "colo")
    shared = office.finished(office.submit("echo hello; exit 3"))
    assert colo.gpud("logs", "-f", str(shared["id"]), status=3).stdout == "hello\n"
    (office.work / shared["log"]).unlink()
    # The same path on this box need not be the same file.
    named = office.gpud("submit", "--output", "out", "true").stdout.strip()
    colo.gpud("wait", named)
    for job in (str(shared["id"]), named):
        assert f"ssh office gpud logs -n 5 {job}" in colo.gpud("logs", "-n5", job, status=1).stderr


def test_notify_carries_a_change_long_before_the_next_heartbeat(lab):
    office, colo = (lab.add(name) for name in ("office", "colo"))
    for member in (office, colo):
        member.cluster["heartbeat"] = '"1h"'
        member.configure(limits={"max_gpus": 1}).start()
    office.hold("a")
    colo.submit("touch ran")
    office.let_go("a")
    until((colo.work / "ran").exists)


def test_bookings_and_services_count_for_their_limits_on_every_box(lab):
    limits = {"limits": {"services": 1}, "bookings": {"max_gpus": 1, "per_user": 2}}
    office, colo = lab.start("office", "colo", **limits)
    noon = time.time() + 86400
    office.reserve(start=noon)
    with pytest.raises(OverLimit, match="1 card booked at a time"):
        colo.reserve(start=noon + 60)
    colo.reserve(start=noon + 7200)
    with pytest.raises(OverLimit, match="2 bookings waiting to begin"):
        office.reserve(start=noon + 14400)
    office.submit("sleep 600", gpus=0, options=Options(service=True))
    with pytest.raises(OverLimit, match="1 service"):
        colo.submit("sleep 600", gpus=0, options=Options(service=True))


def test_a_groups_cap_counts_a_member_whom_this_box_has_never_seen(people, lab):
    subprocess.run(["usermod", "-aG", people.group, people.b.pw_name], check=True)
    office, colo = lab.start("office", "colo", **{f"groups.{people.group}": {"max_gpus": 1}})
    office.started(office.send(people.a, "sleep", "600"))
    assert colo.show(colo.send(people.b, "true"))["reason_code"] == "group_cap"


def test_a_refusal_names_the_box_that_could_run_the_job(lab):
    (office,), _ = lab.start("office"), lab.start("colo", cards="2xRTX3090")
    with pytest.raises(Refused, match=r"(?s)can never be granted.*could run on colo"):
        office.submit(gpus=2)
