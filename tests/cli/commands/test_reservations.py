import shlex
import subprocess

from tests.harness.box import next_message
from tests.harness.waiting import TIMEOUT, is_alive


def test_a_reservation_from_reserve_to_release(daemon):
    assert daemon.gpud("reserve", "--card", "1", "--time", "1h").stdout == "1\n"
    use = (
        f'eval "$({shlex.join(daemon.command)} env 1)"; echo $CUDA_VISIBLE_DEVICES $GPUD_GPU_UUIDS'
    )
    assert (
        daemon.spawn("sh", "-c", use, stdout=subprocess.PIPE).communicate()[0]
        == b"1 GPU-simulated-1\n"
    )
    assert daemon.gpud("run", "--in", "1", "printenv", "CUDA_VISIBLE_DEVICES").stdout == "1\n"

    inside, outside = daemon.hold("a", reservation=1), daemon.submit(cards=(1,))
    queued = int(daemon.gpud("submit", "--in", "1", "true").stdout)
    pid = daemon.pid_of("a")
    assert "2h30m long" in daemon.gpud("extend", "1", "90m").stderr
    assert [daemon.state_of(job) for job in (queued, outside)] == ["pending", "pending"]

    daemon.gpud("release", "1")
    daemon.gpud("wait", "1", str(outside))
    assert not is_alive(pid)
    assert {daemon.show(job)["reason_code"] for job in (inside, queued)} == {"reservation_ended"}
    assert daemon.show(inside)["finished_at"] <= daemon.show(outside)["started_at"]
    for arguments in (("env", "1"), ("extend", "1", "1h"), ("submit", "--in", "1", "true")):
        assert "has ended" in daemon.gpud(*arguments, status=1).stderr


def test_a_reservation_waits_its_turn_and_its_time_starts_with_its_cards(box):
    box.configure(gpus={"poll_interval": '"1h"'})
    box.start().hold("a", gpus=2)
    reservation = box.reserve(time_limit=12)
    inside = box.submit("sleep 99", reservation=reservation)
    assert "no cards yet" in box.gpud("env", str(reservation), status=1).stderr
    waiter = box.spawn(
        *box.command, "env", "--wait", "2", stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    assert "queued" in next_message(waiter.stderr)
    box.let_go("a")
    assert b"export GPUD_JOB_ID=2\n" in waiter.communicate(timeout=TIMEOUT)[0]
    assert [box.finished(job)["state"] for job in (reservation, inside)] == ["timeout", "timeout"]
    assert box.show(reservation)["finished_at"] >= box.show(reservation)["deadline"]


def test_a_reserved_slice_and_its_time_survive_a_restart(box):
    box.cards = "A100:1g.5gb"
    reservation = box.start().reserve(mig="1g.5gb")
    before = box.client.extend(reservation, 60)
    box.kill()
    assert box.start().client.queue() == [before]
    job = box.submit("echo $CUDA_VISIBLE_DEVICES", reservation=reservation)
    assert box.output(job) == "MIG-simulated-0-1g.5gb-0\n"


def test_a_job_that_forgets_the_shells_reservation_is_told(daemon):
    env = daemon.client.env(daemon.reserve())
    assert "add --in 1" in daemon.gpud("submit", "true", env=env).stderr
    assert "add --in" not in daemon.gpud("submit", "--in", "1", "true", env=env).stderr


def test_misuse_names_the_cause(daemon):
    job = str(daemon.hold("a"))
    assert "add --time" in daemon.gpud("reserve", status=2).stderr
    assert (
        "at least one card"
        in daemon.gpud("reserve", "--gpus", "0", "--time", "1h", status=2).stderr
    )
    assert "not a reservation" in daemon.gpud("release", job, status=1).stderr
    assert "no time limit" in daemon.gpud("extend", job, "1h", status=1).stderr
    assert "above 0" in daemon.gpud("extend", str(daemon.reserve()), "0s", status=2).stderr
    assert daemon.state_of(1) == "running"
