"""These tests cover ranges and `last` in show, why, logs, queue and wait."""

import json
import os
import re
import subprocess
import time

import pytest

from gpud.model.errors import BadInput, NotFound
from gpud.model.options import Options
from gpud.model.sweep import Spread
from tests.harness.box import next_message
from tests.harness.waiting import until

TRAIN = r"""echo start; case {seed} in
1|2) echo "RuntimeError: CUDA out of memory. Tried to allocate {seed}0.00 MiB"; exit 1;;
3|4) printf '\033[31mValueError: NaN at step {seed}00'; exit 1;;
5) kill -SEGV $$;;
esac"""


def flat(text):
    return " ".join(text.split())


def test_the_failures_of_a_sweep_are_grouped_in_each_command(box):
    box.cards = "2xRTX3090,A100"
    box.start().submit(TRAIN, model="3090", sweep=Spread(grid={"seed": tuple("0123456")}))
    waited = box.gpud("wait", "last", "--json", status=1)
    causes = [job["failure"] and job["failure"]["cause"] for job in json.loads(waited.stdout)]
    assert causes == [None, "card_memory", "card_memory", None, None, "signal", None]
    shown = box.gpud("show", "1-9")
    assert "There is no job 8-9." in shown.stderr
    assert max(map(len, shown.stdout.splitlines())) <= 80
    assert shown.stdout.startswith("Jobs 1-7: 5 failed, 2 succeeded.\n")
    assert (shown.stdout.count("CUDA out"), shown.stdout.count("ValueError")) == (1, 1)
    assert re.search(r"\n +4  seed=3  ran \S+ +… 300\n +5  seed=4  ran \S+ +… 400\n", shown.stdout)
    assert "`gpud rerun --failed 2-3 --gpu-mem 40G --model none`" in shown.stdout
    assert shown.stdout in waited.stderr
    assert box.gpud("why", "1-7").stdout == shown.stdout
    assert "A100-SXM4-40GB (40G)" in flat(box.gpud("why", "2").stdout)
    assert "  error      ValueError: NaN at step 300\n" in box.gpud("show", "4").stdout
    assert box.client.diagnose(6)[0]["failure"]["error"] is None

    logs = box.gpud("logs", "--failed", "1-5", "-n", "1").stdout
    assert re.findall(r"==> Job (\d) \(seed=\d\) failed", logs) == ["2", "3", "4", "5"]
    assert ("start" in logs, logs.endswith("step 400\n")) == (False, True)
    os.unlink(box.show(2)["log"])
    gone, kept = json.loads(box.gpud("logs", "--failed", "1-3", "--json").stdout)
    assert ("there is no log" in gone["unread"], kept["text"][:6]) == (True, "start\n")


def test_equal_errors_are_one_group_even_if_their_advice_differs(box):
    box.cards = "RTX3090,A100"
    box.start()
    for model in ("3090", "A100", "3090"):
        box.submit("echo RuntimeError: CUDA out of memory; exit 1", model=model)
    said = flat(box.gpud("wait", "1-3", status=1).stderr)
    assert said.count("CUDA out of memory") == 1
    assert re.search(r"3 jobs failed.* 1 .* 3 .*of 24G.* 2 .*of 40G.*No card", said)
    advice = re.search(r"`gpud (rerun [^`]+)`", said)[1].split()
    assert box.gpud(*advice).stdout == "4-5\n"


def test_the_row_of_a_sweep_describes_the_job_that_starts_next(daemon):
    daemon.hold("a", time_limit="1h")
    daemon.hold("b", time_limit="9h")
    daemon.submit(time_limit="1h", sweep=Spread((0, 1)))
    daemon.client.edit(3, gpus=2)
    until(lambda: re.search(r"3-4 .* needs 1 ", daemon.gpud("queue").stdout))


def test_what_a_log_says_reaches_only_its_owner(box, people):
    box.start().gpud("submit", "-c", "echo ValueError: $((6 * 7))x; exit 1", user=people.a)
    assert "42x" in box.gpud("wait", "last", user=people.a, status=1).stderr
    for reader in (people.b, None):
        failure = json.loads(box.gpud("show", "1", "--json", user=reader).stdout)["failure"]
        assert (failure["error"], "private" in failure["unread"]) == (None, True)
    with pytest.raises(NotFound, match="latest submit"):
        box.client.last()


def test_queue_selects_by_id_name_and_time_and_gives_dates(daemon):
    def submit(name, line="true"):
        return daemon.client.submit(["sh", "-c", line], name=name, env=daemon.env, cwd=daemon.work)

    def ids(**conditions):
        return [job["id"] for job in daemon.client.queue(states="all", **conditions)]

    for name in ("abl-1", "Abl-2", "a%l_"):
        daemon.finished(submit(name))
    since = time.time()
    daemon.finished(submit("other"))
    daemon.started(submit("abl-3", "sleep 99"))
    assert (ids(name="abl-?", limit=1), ids(name="a%l_")) == ([1, 5], [3])
    assert (ids(since=since), ids(ids="2,4-9"), ids(ids=[])) == ([4, 5], [2, 4, 5], [])
    with pytest.raises(BadInput, match="at most 200 ranges"):
        ids(ids=range(1, 500, 2))
    scattered = ",".join(map(str, range(1, 999, 2)))
    listed = daemon.gpud("queue", scattered, "--since", "yesterday", "--name", "abl*").stdout
    assert re.search(r"WHEN.*\n +1 .* \w{3} \d\d \d\d:\d\d\n +5 .*running.*\n$", listed)
    assert "--since: 'soon' is not" in daemon.gpud("queue", "--since", "soon", status=2).stderr


def test_wait_all_counts_a_whole_sweep_and_leaves_out_what_never_ends(daemon):
    daemon.finished(daemon.submit("exit 9"))
    daemon.submit("sleep 999", gpus=0, options=Options(service=True))
    daemon.reserve()
    daemon.hold("a{task}", "exit $((3 - {task}))", sweep=Spread((0, 3)))
    daemon.let_go("a0")
    daemon.finished(4)
    waiter = daemon.spawn(*daemon.command, "wait", "--all", stderr=subprocess.PIPE, text=True)
    assert "job 2: a service" in next_message(waiter.stderr)
    assert next_message(waiter.stderr) == "Waiting for job 5.\n"
    daemon.let_go("a3")
    assert waiter.wait(60) == 3
    assert "no job to wait for" in daemon.gpud("wait", "--all").stderr


def test_last_is_taken_wherever_an_id_is_and_is_never_a_run(daemon):
    daemon.reserve()
    daemon.gpud("run", "--in", "last", "true")
    daemon.gpud("submit", "--in", "last", "sleep", "99")
    daemon.gpud("submit", "--after-any", "last", "true")
    assert (daemon.show(3)["reservation"], daemon.show(4)["after_any"]) == (1, "3")
    assert daemon.gpud("cancel", "last").stderr == "Cancelled: job 4.\n"


def test_the_terms_of_a_job_and_the_reasons_of_a_range_are_given_in_words(daemon):
    terms = Options(start="in 2h", warn="5m", signal="USR1", grace="1m", requeue=True)
    daemon.submit(time_limit="1h", options=terms)
    daemon.hold("a", time_limit="1h")
    daemon.submit(gpus=2, sweep=Spread((0, 1)))
    shown = daemon.gpud("show", "1").stdout
    assert "warned by SIGUSR1 5m before its time limit, stopped by SIGUSR1 with 1m" in shown
    assert "0 of at most 20 times" in shown
    said = flat(daemon.gpud("why", "1-4").stdout)
    assert re.search(r"Job 1: waiting until [\w :]+, its --start time. Jobs 3-4: ", said)
    assert "Run `gpud edit 3 --gpus 1`." in flat(daemon.gpud("why", "3-4").stdout)
