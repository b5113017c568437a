import json
import signal
from collections import Counter

import pytest

from gpud.model.errors import Refused
from gpud.model.options import Options
from tests.harness.box import gated
from tests.harness.lab import ANYWHERE
from tests.harness.needs import need_root
from tests.harness.waiting import is_alive, until


def test_a_job_runs_on_the_named_box_as_its_owner_and_can_be_followed_and_cancelled(people, lab):
    (office,), (colo,) = lab.start("office"), lab.start("colo", accepts=True)
    line = 'echo "$(id -un) $WORD $PWD"; exit 4'
    job = office.send(people.a, "--host", "colo", "WORD=caf\udce9", "sh", "-c", line)
    followed = office.gpud(
        "logs", "-f", str(job), user=people.a, status=4, errors="surrogateescape"
    )
    assert followed.stdout == f"{people.a.pw_name} caf\udce9 {office.work}\n"
    assert (office.show(job)["host"], colo.show(job)["remote"]) == ("colo", False)

    again = int(office.gpud("rerun", str(job), user=people.a, env={"WORD": "x"}).stdout)
    assert office.finished(again)["host"] == "colo"

    job = office.send(people.a, "--host", "colo", "sh", "-c", gated("a"))
    pid = office.pid_of("a")
    assert "belongs to" in office.gpud("cancel", str(job), user=people.b, status=1).stderr
    office.gpud("cancel", str(job), user=people.a)
    assert office.finished(job)["reason"] == f"cancelled by {people.a.pw_name}"
    assert not is_alive(pid)


def test_each_job_of_a_sweep_runs_once_on_whichever_box_has_room(people, lab):
    members = lab.start("a", "b", "c", accepts=True)
    line = "echo $GPUD_TASK >> ran; until [ $(wc -l < ran) -ge 3 ]; do sleep 0.02; done"
    first = members[0].send(people.a, "--host", "any", "--array", "0-29", "sh", "-c", line)
    hosts = Counter(members[1].finished(job)["host"] for job in range(first, first + 30))
    assert sorted(map(int, (members[0].work / "ran").read_text().split())) == list(range(30))
    assert hosts.keys() == {"a", "b", "c"}
    until(lambda: not [path for member in members for path in member.state.glob("spool/*")])


def test_only_a_remote_jobs_environment_is_in_the_database_and_only_until_its_claim(people, lab):
    office, _ = lab.start("office", "colo", accepts=True)
    office.hold("a")
    office.send(people.a, "KEY=stays-here", "true")
    sent = office.send(people.a, "--host", "colo", "KEY=travels", "sh", "-c", gated("b"))
    office.pid_of("b")
    waiting = office.send(people.a, "--host", "colo", "KEY=waits", "true")

    def found():
        dump = lab.postgres.dump(lab.database)
        return [word for word in ("stays-here", "travels", '"waits') if word in dump]

    until(lambda: found() == ['"waits'])
    office.client.cancel([waiting])
    assert (found(), office.state_of(sent)) == ([], "running")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("user_name = 'stranger'", "colo has no user stranger"),
        ("uid = uid + 1", "by another uid"),
        ("uid = 0", "no remote job of root or a system account"),
        ("user_name = 'nobody', uid = 65534", "no remote job of root or a system account"),
        ("cwd = '/no/such/place'", "colo lacks its directory"),
        ("cwd = '/root'", "colo lacks its directory"),
        (r"command = 'no-such-program\000'", "colo lacks its program"),
        ("""request = '{"gpus": 4}'""", "4 cards can never be granted"),
    ],
)
def test_a_box_declines_what_it_cannot_run_and_the_job_waits_with_that_reason(
    people, lab, change, reason
):
    """One machine has one set of users and disks, so the row is made to differ instead."""
    office, colo = lab.start("office", "colo", accepts=True)
    colo.stop()
    job = office.send(people.a, "--host", "colo", "true")
    lab.sql(f"UPDATE jobs SET {change}")
    colo.start()
    for member in (office, colo):
        until(lambda member=member: reason in member.show(job)["reason"])
        assert (member.state_of(job), member.show(job)["reason_code"]) == ("pending", "declined")


def test_a_declined_job_starts_once_its_program_is_there(people, lab):
    office, colo = lab.start("office", "colo", accepts=True)
    colo.stop()
    (program := office.work / "tool").symlink_to("/bin/true")
    job = office.send(people.a, "--host", "colo", "./tool")
    program.unlink()
    colo.start()
    until(lambda: office.show(job)["reason_code"] == "declined")
    program.symlink_to("/bin/true")
    assert office.finished(job)["state"] == "succeeded"


def test_what_no_box_could_take_is_refused_at_once(people, lab):
    office, colo = lab.start("office", "colo")
    for host, cause in (("colo", "ssh colo"), ("any", "no box of the lab"), ("x", "colo, office")):
        assert cause in office.send(people.a, "--host", host, "true", status=1)
    assert office.finished(office.submit(options=Options(host="office")))["requested_host"] is None
    colo.configure(accepts=True).process.send_signal(signal.SIGHUP)
    until(lambda: office.other("colo")["accepts_remote_jobs"])
    assert "on colo, 2 cards" in office.send(
        people.a, "--host", "any", "--gpus", "2", "true", status=1
    )
    assert (
        "start now"
        in office.gpud("submit", "--host", "any", "--dry-run", "true", user=people.a).stderr
    )
    assert [job["id"] for job in office.client.queue(states=["all"])] == [1]


def test_a_box_on_its_own_is_any_box(daemon):
    assert daemon.finished(daemon.submit(options=ANYWHERE))["state"] == "succeeded"
    with pytest.raises(Refused, match="not in a lab"):
        daemon.submit(options=Options(host="colo"))


def test_at_once_fail_fast_holds_chains_and_notices_span_the_boxes(people, lab, hook):
    a, b, _ = lab.start("a", "b", "c", accepts=True)
    a.gpud("notify", "set", hook.url("mine"), user=people.a)
    line = "mkdir alone || exit 9; sleep 0.05; rmdir alone; test $GPUD_TASK != 2"
    flags = "--host any --notify --array 0-5 --at-once 1 --fail-fast 1"
    first = a.send(people.a, *flags.split(), "sh", "-c", line)
    after = [b.send(people.a, "--host", "any", "--after", str(first + n), "true") for n in (2, 5)]
    until(lambda: b.state_of(first + 3) == "held")
    assert b.finished(after[0])["reason_code"] == "after_failed"
    assert b.show(after[1])["reason_code"] == "after"
    b.gpud("unhold", "--all", user=people.a)
    assert b.finished(after[1])["state"] == "succeeded"
    assert [b.show(job)["exit_code"] for job in range(first, first + 6)] == [0, 0, 1, 0, 0, 0]
    until(lambda: len(hook.heard("mine")) == 2)
    assert "held after 1 failure" in hook.heard("mine")[0]
    assert "5 succeeded, 1 failed" in hook.heard("mine")[1]


def test_only_the_box_that_wins_an_offer_preempts_a_job_for_it(people, lab):
    members = lab.start("a", "b", "c", accepts=True)
    preemptible = [member.send(people.b, "--preemptible", "sleep", "600") for member in members]
    members[0].finished(members[0].send(people.a, "--host", "any", "true"))
    assert sorted(members[0].show(job)["restarts"] for job in preemptible) == [0, 0, 1]


def test_a_box_that_has_not_opted_in_runs_and_stops_nothing_on_the_databases_word(people, lab):
    (closed,), (other,) = lab.start("closed"), lab.start("other", accepts=True)
    done = closed.finished(closed.submit("echo own >> ran"))["id"]
    running, waiting = closed.hold("a"), closed.submit("echo own >> ran")
    other.hold("b")
    offer = other.send(people.a, "--host", "any", "sh", "-c", "echo offer >> ran")
    closed.stop()
    forged = b"sh\0-c\0echo forged >> ran\0"
    lab.sql("UPDATE jobs SET command = %s, cancelled_by = 'root' WHERE host = 'closed'", forged)
    lab.sql("UPDATE jobs SET state = 'stopping', end_state = 'cancelled' WHERE id = %s", running)
    lab.sql("UPDATE jobs SET host = 'closed' WHERE id = %s", offer)
    lab.sql("""UPDATE jobs SET request = '"nonsense"' WHERE host = 'other'""")
    closed.start()
    again = closed.client.rerun([done], env=closed.env)["id"]
    closed.let_go("a")
    assert [closed.finished(job)["state"] for job in (running, waiting, again)] == ["succeeded"] * 3
    assert (closed.work / "ran").read_text() == "own\n" * 3
    assert json.loads(closed.gpud("show", "--json", str(offer)).stdout)["started_at"] is None


def test_a_box_that_has_not_opted_in_leaves_offers_alone_beside_a_free_card(people, lab):
    (closed,), (other,) = lab.start("closed"), lab.start("other", accepts=True)
    other.hold("a")
    offers = [other.send(people.a, "--host", "any", "true") for _ in range(2)]
    closed.stop()
    aimed = """UPDATE jobs SET options = replace(options::text, '"any"', '"closed"')::json"""
    lab.sql(f"{aimed} WHERE id = %s", offers[1])
    closed.start()
    assert closed.show(offers[1])["requested_host"] == "closed"
    for _ in range(3):
        closed.finished(closed.submit())
    assert lab.sql("SELECT id FROM jobs WHERE host IS NULL ORDER BY id") == [(i,) for i in offers]


def test_a_claimed_job_is_held_only_on_its_own_box(people, lab):
    office, colo = lab.start("office", "colo", accepts=True)
    job = office.send(people.a, "--host", "colo", "--preemptible", "sleep", "600")
    office.started(job)
    colo.hold("a")
    until(lambda: office.state_of(job) == "pending")
    assert f"ssh colo gpud hold {job}" in office.gpud("hold", str(job), status=1).stderr


def test_cancelling_a_large_sweep_starts_no_more_of_it(people, lab):
    office, _ = lab.start("office", "colo", accepts=True)
    line = "echo $GPUD_TASK >> ran; exec sleep 600"
    first = office.send(people.a, "--host", "any", "--array", "0-4499", "sh", "-c", line)
    ran = office.work / "ran"
    until(lambda: ran.exists() and len(ran.read_text().split()) == 2)
    office.client.cancel(range(first, first + 4500))
    until(lambda: not office.client.queue())
    assert lab.sql("SELECT count(*) FROM attempts") == [(2,)]


def test_root_is_promised_no_start_on_another_box(lab):
    need_root()
    office, _ = lab.start("office", "colo", accepts=True)
    for flags in (["--dry-run"], []):
        said = " ".join(office.gpud("submit", "--host", "colo", *flags, "true").stderr.split())
        assert "colo takes no remote job of root" in said
        assert "start" not in said


def test_a_box_with_a_window_takes_only_the_offers_that_end_before_it(people, lab):
    (office,), (colo,) = lab.start("office"), lab.start("colo", accepts=True)
    colo.client.drain(at="in 2h", until_reboot=True, note="new driver")
    until(lambda: office.other("colo")["window"])
    sent = office.gpud("submit", "--host", "colo", "--time", "1d", "true", user=people.a)
    assert "Maintenance of colo begins" in sent.stderr
    until(lambda: office.show(int(sent.stdout))["reason_code"] == "maintenance")
    short = office.send(people.b, "--host", "any", "--time", "1h", "true")
    assert (office.finished(short)["host"], office.state_of(int(sent.stdout))) == (
        "colo",
        "pending",
    )
    colo.client.undrain(window=True)
    assert office.finished(int(sent.stdout))["state"] == "succeeded"
