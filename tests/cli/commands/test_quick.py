"""The commands for quick jobs and loans, against a real daemon."""

import re
import subprocess

import pytest

from gpud.model.errors import GpudError
from gpud.model.formats.quantities import GIB
from gpud.model.options import Options
from gpud.model.request import Request
from tests.harness.box import GPUD, gated
from tests.harness.waiting import until
from tests.released.test_upgrade import released_source as released_source


def hinted_command(text):
    return re.search(r"It would start now with [^`]*`gpud (edit [^`]*)`", " ".join(text.split()))[1]


def test_the_hint_for_a_kept_card_is_in_each_command_and_is_true(box):
    box.configure(quick={"cards": 1, "max_time": '"45m"'})
    box.start().hold("long")
    dry_run = box.gpud("submit", "--dry-run", "true").stderr
    assert "It would start now with --time 45m." in dry_run
    assert hinted_command(box.gpud("submit", "true").stderr) == "edit 2 --time 45m"
    why = box.gpud("why", "2").stdout
    assert (hinted_command(why), why.count("now with --time")) == ("edit 2 --time 45m", 1)
    hint = {"flags": "--time 45m", "time_limit": 2700, "gpu_mem": None}
    assert box.client.why(2)["job"]["quick_hint"] == hint
    run = box.spawn(*GPUD, "run", "true", stderr=subprocess.PIPE, text=True)
    box.gpud(*hinted_command(next(line for line in run.stderr if "queued" in line)).split())
    assert (box.finished(3)["state"], box.state_of(2)) == ("succeeded", "pending")


def test_a_job_that_no_flag_would_start_gets_no_hint(daemon):
    def hint(**request):
        return daemon.client.submit(["true"], Request(**request), dry_run=True)["quick_hint"]

    daemon.hold("a")
    daemon.hold("b")
    assert hint() is None
    daemon.client.edit(1, pausable=True)
    until(hint)
    assert hint(cards=[1]) is None


def test_only_a_job_that_can_lend_is_made_pausable(daemon):
    both = daemon.hold("a", gpus=2)
    waiting = daemon.submit()
    assert "one whole card" in daemon.gpud("edit", str(both), "--pausable", status=2).stderr
    daemon.gpud("edit", str(waiting), "--pausable", "--no-pausable", status=2)
    with pytest.raises(GpudError, match="pausable"):
        daemon.client.edit(waiting, pausable="yes")
    assert daemon.client.edit(waiting, pausable=True)[0]["pausable"]
    assert daemon.client.edit(waiting, name="new")[0]["pausable"]
    assert not daemon.client.edit(waiting, pausable=False)[0]["pausable"]


def test_a_loan_from_the_hint_to_the_cancel_also_with_the_last_release(box, released_source):
    box.cards = "1xRTX3090"
    lender = box.start().hold("lender", options=Options(pausable=True))
    until(lambda: box.show(lender)["lending"] == {"rate": 0.75, "why_not": None})
    # The simulated lender's memory shows at the next poll.
    until(lambda: box.card(0)["memory_used"] > GIB)
    command = hinted_command(box.gpud("submit", "sh", "-c", gated("borrower")).stderr)
    assert command == "edit 2 --time 1h --shared --gpu-mem 6G"
    box.gpud(*command.split())
    assert [each["id"] for each in box.started(2)["lenders"]] == [lender]
    assert [job["id"] for job in box.client.queue(states="paused")] == [lender]
    assert box.client.wait(lender, until="started", timeout=0)["loan"]["borrower"] == 2
    assert box.metric("gpud_jobs", state="paused") == box.metric("gpud_pauses_total") == 1

    for words in ("queue", "show 1"):
        assert (
            "its card is lent to"
            in box.gpud(*words.split(), cwd=released_source, env={"COLUMNS": "200"}).stdout
        )
    for words in ("status", "top", "why 1"):
        box.gpud(*words.split(), cwd=released_source)

    assert "may finish" in box.gpud("edit", "1", "--no-pausable").stderr
    assert "Waiting for the borrower to end" in box.gpud("cancel", "1").stderr
    assert box.state_of(lender) == "paused"
    box.let_go("borrower")
    ended = box.finished(lender)
    assert (ended["state"], ended["pauses"], ended["loan"]) == ("cancelled", 1, None)
    assert ended["paused_seconds"] > 0


def test_an_edit_says_if_the_job_still_cannot_lend(box):
    box.configure(quick={"lend": "false"})
    said = box.start().gpud("edit", str(box.hold("a")), "--pausable").stderr
    assert "It cannot lend its card now, because lending is turned off" in said
