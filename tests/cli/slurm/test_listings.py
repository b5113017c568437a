"""The expected layouts are those that Debian's Slurm 22.05 prints for the same jobs."""

import getpass
import re
import socket
import time

import pytest

from gpud.cli.slurm import fields, jobs, sacct
from gpud.client import Client
from gpud.model.errors import BadInput, Unreachable
from gpud.model.jobs.state import State
from gpud.model.options import Options
from gpud.model.sweep import Spread

USER = getpass.getuser()


@pytest.fixture
def host(daemon):
    """Make job 1 failed, 2 running, 3 to 6 a waiting array and 7 blocked. Return the box's name."""
    daemon.finished(daemon.submit("exit 3"))
    daemon.client.edit(daemon.hold("a", gpus=2, time_limit=5400), name="a_long_name")
    daemon.pid_of("a")
    daemon.client.hold(range(first := daemon.submit(sweep=Spread("0-2,9", at_once=2)), first + 4))
    daemon.submit(options=Options(after=[2]))
    return daemon.client.status()["host"]


def test_squeue(slurm, host):
    assert [re.sub(r"\d:\d\d ", "0:00 ", line) for line in slurm.lines("squeue --me")] == [
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)",
        f"       3_[0-2,9%2]      gpud     true {USER:>8.8} PD       0:00      1 (JobHeldUser)",
        f"                 7      gpud     true {USER:>8.8} PD       0:00      1 (Dependency)",
        f"                 2      gpud a_long_n {USER:>8.8}  R       0:00      1 {host}",
    ]
    nextflow = slurm.run(f"squeue --noheader -o '%i %t' -t all -p big -u {USER}")
    assert sorted(nextflow.stdout.splitlines()) == [
        *("1 F", "2 R", "3_0 PD", "3_1 PD", "3_2 PD", "3_9 PD", "7 PD")
    ]
    assert nextflow.stderr == "squeue: gpud ignores --partition.\n"
    assert slurm.lines("squeue -h -j 1,2,3_9 -o '%T %B %l'") == [
        "PENDING n/a UNLIMITED",
        f"RUNNING {host} 1:30:00",
    ]
    assert slurm.lines("squeue -n true -S -i -j3_[1-2] -O jobid:3,state:.8,gres:") == [
        "JOB   STATETRES_PER_NODE",
        "5   PENDINGgres:gpu:1",
        "4   PENDINGgres:gpu:1",
    ]
    assert slurm.lines("squeue -h -j 1") == []
    assert slurm.refusal("squeue -j 99") == "slurm_load_jobs error: Invalid job id specified\n"


def test_sacct(slurm, host):
    assert slurm.lines("sacct -j 1,2") == [
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode ",
        "------------ ---------- ---------- ---------- ---------- ---------- -------- ",
        "1                  exit       gpud                     1     FAILED      3:0 ",
        "2            a_long_na+       gpud                     1    RUNNING      0:0 ",
    ]
    assert slurm.lines("sacct -o JobID,State,NodeList --parsable2 -j 3_9 -j 2 -j 99") == [
        "JobID|State|NodeList",
        f"2|RUNNING|{host}",
        "3_9|PENDING|None assigned",
    ]
    snakemake = "sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State"
    since = time.strftime("%Y-%m-%dT%H:00", time.localtime(time.time() - 86400))
    assert slurm.lines(f"{snakemake} --starttime {since} --endtime now --name exit") == ["1|FAILED"]
    assert slurm.lines(f"{snakemake} -S now+1hour -s F,R") == ["2|RUNNING"]
    assert not slurm.run(f"sacct -nu {USER} -o Account%256 '|' tail -1").stdout.strip()
    assert slurm.lines("sacct -j 1.0 --format=Reason --noheader") == []


def test_sinfo_and_scontrol_show(slurm, host, daemon):
    assert slurm.lines("sinfo") == [
        "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST",
        f"gpud*        up   infinite      1  alloc {host}",
    ]
    assert slurm.lines("sinfo -N -h -o '%P %G %T'") == ["gpud* gpu:2 allocated"]
    shown = slurm.run("scontrol show job 2").stdout
    assert shown.startswith("JobId=2 JobName=a_long_name\n   UserId=")
    expected = {"JobState=RUNNING", "TimeLimit=01:30:00", f"StdOut={daemon.show(2)['log']}"}
    assert expected <= set(shown.split())
    members = slurm.lines("scontrol -o show jobid=3")
    assert [line.split()[2] for line in members] == [f"ArrayTaskId={n}" for n in (0, 1, 2, 9)]
    assert re.search(r"(?m)^MaxArraySize += \d+$", slurm.run("scontrol show config").stdout)


@pytest.mark.parametrize(
    "line", ["squeue -h -j 1", "sacct", "sinfo", "scancel 1", "scontrol show job", "srun true"]
)
def test_without_the_daemon_a_command_fails_and_lists_nothing(slurm, line):
    said = slurm.refusal(line)
    assert "Unable to contact slurm controller" in said.splitlines()[0]
    if line.startswith("squeue"):
        assert said.startswith("slurm_load_jobs error: Unable to contact slurm controller")


def test_a_daemon_that_does_not_answer_is_given_up(box):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(box.socket))
        silent.listen()
        began = time.monotonic()
        with pytest.raises(Unreachable):
            Client(str(box.socket), patience=0.1).queue()
    assert time.monotonic() - began < 100


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("squeue -o %H", "%H"),
        ("squeue -t busy", "busy"),
        ("squeue -i 5", "--iterate"),
        ("sacct -o Energy", "Energy"),
        ("sacct --json", "--json"),
        ("scontrol suspend 1", "suspend"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(slurm, line, named):
    assert named in slurm.refusal(line)


def test_each_state_has_slurms_word_and_only_an_ended_job_has_a_final_one():
    def word(state, code=None):
        ended = "2027-01-01T00:00:00Z" if State(state).final else None
        return fields.state({"state": state, "finished_at": ended, "reason_code": code})

    assert {str(state): word(state) for state in State} == {
        "pending": "PENDING",
        "held": "PENDING",
        "running": "RUNNING",
        "paused": "RUNNING",
        "stopping": "COMPLETING",
        "succeeded": "COMPLETED",
        "failed": "FAILED",
        "cancelled": "CANCELLED",
        "timeout": "TIMEOUT",
        "lost": "NODE_FAIL",
    }
    assert word("failed", "out_of_memory") == "OUT_OF_MEMORY"


@pytest.mark.parametrize("word", ["", "x", "1_", "1_[", "1_[2-1]", "-1", "1" * 30, "1_[0-9999999]"])
def test_a_bad_id_is_refused_before_the_daemon_is_asked(word):
    with pytest.raises(BadInput):
        jobs.by_ids([word])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2027-01-15T09:30", (2027, 1, 15, 9, 30)),
        ("2027-01-15", (2027, 1, 15, 0, 0)),
        ("01/15/27-09:30", (2027, 1, 15, 9, 30)),
        ("011527", (2027, 1, 15, 0, 0)),
    ],
)
def test_sacct_reads_slurms_times(text, expected):
    assert time.localtime(sacct.read_time(text))[:5] == expected


@pytest.mark.parametrize(
    ("array", "word", "ids", "fetched"),
    [
        ("1-50", "2_7", [8], 2),
        ("1-50", "2_[3,9]", [4, 10], 3),
        ("0,5,6,20", "2_5", [3], 5),
        ("0,5,6,20", "2_[1,6]", [4], 6),
        ("5-7", "2_0", [], 4),
        ("5-7", "2_8", [], 4),
        ("5-7", "2", [2, 3, 4], 4),
    ],
)
def test_a_member_is_found_without_fetching_an_array_that_has_no_gaps(
    daemon, monkeypatch, array, word, ids, fetched
):
    daemon.reserve(gpus=2)
    daemon.submit(sweep=Spread(array))
    daemon.submit(sweep=Spread("8-9"))
    answers, queue = [], daemon.client.queue

    def noting(**conditions):
        answers.extend(found := queue(**conditions))
        return found

    monkeypatch.setattr(daemon.client, "queue", noting)
    monkeypatch.setattr(jobs, "client", lambda: daemon.client)
    assert [job["id"] for job in jobs.by_ids([word])[word]] == ids
    assert len(answers) == fetched
