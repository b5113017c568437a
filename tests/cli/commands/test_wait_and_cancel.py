import json
import subprocess
import sys

from gpud.model.sweep import Spread
from tests.harness.waiting import until

COUNTING_WAITS = """
import sys
from gpud.cli.commands import wait
from gpud.cli.main import main
from gpud.client import Client

real, wait._BATCH, wait._CLOSING_LINE = Client.wait, 4, float(sys.argv.pop(1))
Client.wait = lambda client, job: print("asked", job, file=sys.stderr) or real(client, job)
main()
"""


def test_wait_exits_as_the_first_job_that_did_not_exit_0(daemon):
    for line in ("true", "exit 3", "kill -TERM $$"):
        daemon.submit(line)
    daemon.submit("sleep 99", time_limit=0.1)
    daemon.started(daemon.hold("a", gpus=2))
    daemon.client.cancel([daemon.submit()])
    for ids, status in [("1", 0), ("1-3", 3), ("3", 143), ("4", 124), ("6", 125), ("5-7", 125)]:
        daemon.gpud("wait", ids, status=status)


def test_wait_asks_one_by_one_only_for_jobs_whose_logs_may_still_change(daemon):
    daemon.finished(daemon.submit("exit 3"))
    daemon.hold("a", gpus=2)
    daemon.submit(sweep=Spread("1-8"))
    daemon.client.cancel("3-10")

    def wait(closing_time):
        words = sys.executable, "-c", COUNTING_WAITS, closing_time, "wait", "--json", "1,3-10"
        waiting = daemon.spawn(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        printed, said = waiting.communicate(timeout=60)
        assert waiting.returncode == 3
        return json.loads(printed), [line for line in said.splitlines() if line.startswith("asked")]

    (fresh, asked_when_fresh), (old, asked_when_old) = wait("9999"), wait("-1")
    assert (asked_when_fresh, asked_when_old) == (["asked 1"], [])
    assert fresh == old
    assert [job["id"] for job in old] == [1, *range(3, 11)]
    assert old[1] == json.loads(daemon.gpud("wait", "--json", "3", status=125).stdout)[0]


def test_a_large_cancel_goes_on_with_the_next_daemon_if_this_one_is_killed(daemon):
    daemon.hold("a", gpus=2)
    daemon.submit(sweep=Spread("1-3000"))
    cancel = daemon.spawn(*daemon.command, "cancel", "2-3001", stderr=subprocess.DEVNULL)
    until(lambda: ": cancelled" in daemon.logged())
    daemon.kill()
    daemon.start()
    assert cancel.wait(timeout=60) == 0
    jobs = daemon.client.show_many("2-3001")
    assert {(job["state"], job["started_at"]) for job in jobs} == {("cancelled", None)}
    assert daemon.state_of(1) == "running"


def test_cancel_takes_ranges_and_reports_each_group(daemon):
    daemon.finished(daemon.submit())
    daemon.submit("trap '' TERM; echo $$ > a.pid; sleep 99", gpus=2)
    daemon.pid_of("a")
    waiting = [daemon.submit() for _ in range(3)]
    assert "no job 6-9" in daemon.gpud("cancel", "3-9", status=1).stderr
    assert daemon.state_of(3) == "pending"
    said = daemon.gpud("cancel", "1-4").stderr
    assert said == "Already ended: job 1. Stopping: job 2. Cancelled: jobs 3-4.\n"
    daemon.gpud("cancel", "--all")
    assert {daemon.state_of(job) for job in waiting} == {"cancelled"}
    assert "either ids" in daemon.gpud("cancel", status=2).stderr
