import csv
import io
import itertools
import json
import random
import shlex
from dataclasses import replace

import pexpect

from gpud.config import Config
from gpud.config.policy import policy_of
from gpud.replay import results
from gpud.replay.playback import plain_cards, play
from gpud.replay.trace import Row

POLICY = policy_of(Config())
TRACE = "job,user,submit_s,duration_s,gpus\n1,a,0,100,2\n2,a,1,100,2\n=3,b\x1b,2,50,2\n"


def random_trace():
    chance = random.Random(1)
    return [
        Row(
            str(i),
            chance.choice("abcd"),
            i * 900,
            chance.expovariate(1e-4),
            chance.choice([1, 1, 2, 4]),
        )
        for i in range(200)
    ]


def test_every_job_runs_once_for_its_length_on_cards_of_its_own():
    runs = list(play(rows := random_trace(), plain_cards(4), POLICY))
    assert sorted(run.row.job for run in runs) == sorted(row.job for row in rows)
    for run in runs:
        assert run.start >= run.row.submit
        assert (run.end, len(run.cards)) == (run.start + run.row.duration, run.row.gpus)
    for card in range(4):
        spans = [(run.start, run.end) for run in runs if card in run.cards]
        assert all(one[1] <= other[0] for one, other in itertools.pairwise(spans))


def test_the_planner_does_not_see_a_duration_before_the_job_has_ended():
    runs = list(play(rows := random_trace(), plain_cards(4), POLICY))
    moment = runs[100].start
    unknown = {run.row.job for run in runs if run.end > moment}
    longer = [replace(r, duration=r.duration * 50 + 1e6) if r.job in unknown else r for r in rows]
    again = itertools.islice(play(longer, plain_cards(4), POLICY), 101)
    assert [(r.row.job, r.start) for r in again] == [(r.row.job, r.start) for r in runs[:101]]


def test_the_command_prints_delays_by_user_and_writes_the_schedule(box):
    (box.work / "t.csv").write_text(TRACE)
    table = box.gpud("replay", "t.csv", "--gpus", "2", "--schedule", "out.csv").stdout
    assert [line.split() for line in table.splitlines()[1:3]] == [
        ["a", "2", "0.1", "1m14s", "1m14s", "2m29s"],
        ["b\\x1b", "1", "0.0", "1m38s", "1m38s", "1m38s"],
    ]
    assert list(csv.reader((box.work / "out.csv").read_text().splitlines())) == [
        ["job", "start_s", "end_s", "cards"],
        ["1", "0", "100", "0 1"],
        ["'=3", "100", "150", "0 1"],
        ["2", "150", "250", "0 1"],
    ]
    assert (
        json.loads(box.gpud("replay", "t.csv", "--gpus", "6", "--json").stdout)["worst_delay"] == 0
    )


def test_the_command_tries_a_config_and_overwrites_neither_input(box):
    (box.work / "t.csv").write_text(TRACE)
    (trial := box.work / "c.toml").write_text('[limits]\ndefault_time = "1m"')
    assert "cut 2 jobs short" in " ".join(
        box.gpud("replay", "t.csv", "--config", trial).stdout.split()
    )
    trial.write_text("[users.a]\nmax_gpus = 1\n[users.z]\nweight = 2")
    done = box.gpud("replay", "t.csv", "--config", trial, "--json")
    assert (json.loads(done.stdout)["refused"], done.stderr[:22]) == (2, "[users.z] does nothing")
    assert (
        "would overwrite" in box.gpud("replay", "t.csv", "--schedule", "./t.csv", status=1).stderr
    )
    assert (box.work / "t.csv").read_text() == TRACE


def test_a_progress_bar_is_shown_on_a_terminal_and_nowhere_else(box):
    (box.work / "t.csv").write_text(TRACE)
    assert box.gpud("replay", "t.csv").stderr == ""
    command = shlex.join([*box.command, "replay", "t.csv"])
    assert b"Replaying" in pexpect.run(command, cwd=box.work, env=box.env | {"TERM": "xterm"})


def test_a_lender_has_a_row_for_each_stretch_with_the_time_to_pause_and_resume():
    rows = [
        Row("long", "a", 0, 5000, 1, pausable=True),
        Row("first", "b", 1000, 100, 1, time_limit=600),
        Row("second", "b", 1010, 50, 1, time_limit=600),
        Row("rested", "b", 1200, 10, 1, time_limit=600),
    ]
    runs, file = list(play(rows, plain_cards(1), POLICY)), io.StringIO()
    results.write_schedule(runs, file)
    _, *lines = csv.reader(file.getvalue().splitlines())
    assert [(job, float(start), float(end)) for job, start, end, _ in lines] == [
        ("long", 0, 1030),
        ("first", 1030, 1130),
        ("second", 1130, 1180),
        ("long", 1180, 1825),
        ("rested", 1825, 1835),
        ("long", 1835, 5250),
    ]
    summary = results.summary(runs, cards=1, refused=0)
    assert (summary["pauses"], summary["paused_seconds"], summary["cut_short"]) == (2, 250, 0)
    assert summary["users"][0]["mean_delay"] == 250
