"""Several users work while the daemon is killed at random. docs/reliability.md has the long run."""

import itertools
import json
import os
import random
import shutil
import time
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from tests.harness.driver import geforce
from tests.harness.waiting import until

KILLS = int(os.environ.get("GPUD_CRASH_KILLS", "15"))
SEED = os.environ.get("GPUD_CRASH_SEED", "1")
USER = Path(__file__).with_name("crash_user.py")


def marks(box, name):
    path = box.work / name
    return Counter(path.read_text().split() if path.exists() else ())


def run_the_storm(box, people, python):
    script = shutil.copy(USER, box.folder)
    chance, users = random.Random(SEED), []
    box.start()
    for number, user in enumerate((people.a, people.b, None)):
        with (box.folder / f"told{number}").open("w") as told:
            users.append(box.spawn(python, script, f"{SEED}-{number}", user=user, stdout=told))
    for _ in range(KILLS):
        # These pauses choose the moment of the kill. One kill in five comes during start-up.
        time.sleep(chance.uniform(0, 0.9))
        box.kill()
        box.start(wait=chance.random() > 0.2)
    box.kill()
    box.start()
    (box.work / "stop").touch()
    assert [user.wait(60) for user in users] == [0, 0, 0]
    until(lambda: not box.client.queue(), timeout=120)


def what_was_told(box):
    return [
        json.loads(line)
        for path in box.folder.glob("told*")
        for line in path.read_text().splitlines()
    ]


def check_true_state(job, told, cancels, started, completed):
    key = told["key"]
    assert started[key] <= 1
    if job["state"] in ("succeeded", "failed"):
        assert (completed[key], job["exit_code"]) == (1, told["code"])
        assert (job["state"] == "succeeded") == (told["code"] == 0)
        assert cancels.get(job["id"]) != "cancelled"
    elif job["reason_code"] == "reservation_ended":
        assert told["inside"]
    else:
        assert (job["state"], job["id"] in cancels) == ("cancelled", True)
    assert job["started_at"] or not started[key]


def check_grants_never_overlapped(jobs):
    spans = defaultdict(list)
    for job in jobs.values():
        for gpu in job["gpus"]:
            spans[job["reservation"], gpu["uuid"]].append((job["started_at"], job["finished_at"]))
    for held in spans.values():
        assert all(one[1] <= other[0] for one, other in itertools.pairwise(sorted(held)))


def check_the_books(box, client):
    """Returns the jobs. `box` has the folders in which the users worked."""
    told = what_was_told(box)
    jobs = {job["id"]: job for job in client.queue(states=["all"], limit=100_000)}
    acknowledged = [entry for entry in told if "id" in entry]
    cancels = {entry["cancelled"]: entry["state"] for entry in told if "cancelled" in entry}
    started, completed = marks(box, "started"), marks(box, "completed")

    assert sorted(entry["id"] for entry in acknowledged) == sorted(jobs)
    for entry in (entry for entry in acknowledged if "key" in entry):
        check_true_state(jobs[entry["id"]], entry, cancels, started, completed)
    assert not marks(box, "clashed")
    check_grants_never_overlapped(jobs)
    states = Counter(job["state"] for job in jobs.values())
    print(f"\n{KILLS} kills, {len(jobs)} acknowledged, {started.total()} ran: {dict(states)}")
    assert min(states["succeeded"], states["failed"], states["cancelled"]) > 0
    return jobs


def check_nothing_is_left(box):
    until(lambda: not [*box.state.glob("spool/*"), *box.state.glob("attempts/*")])
    assert box.stop() == 0
    until(lambda: not box.processes())


@pytest.mark.timeout(180 + 10 * KILLS)
def test_every_acknowledged_job_ends_once_and_truly(box, plug_in, people, public_gpud):
    plug_in(*[geforce()] * 4)
    run_the_storm(box, people, public_gpud.with_name("python"))
    check_the_books(box, box.client)
    check_nothing_is_left(box)
