import time
from subprocess import PIPE, STDOUT

import pytest

from gpud.cli.slurm import scancel
from gpud.model.errors import Refused
from gpud.model.options import Options
from gpud.model.sweep import Spread
from tests.harness.box import gated
from tests.harness.waiting import read_line, until


def states(daemon):
    return [job["state"] for job in daemon.client.queue(states="all")]


def test_scancel_takes_members_arrays_and_filters(slurm, daemon):
    daemon.reserve(gpus=2)
    daemon.submit(sweep=Spread("5-7"))
    daemon.submit("false")
    slurm.run("scancel --clusters=all 2_6 99")
    assert states(daemon) == ["running", "pending", "cancelled", "pending", "pending"]
    for dangerous in "", "-p big --me", "--name= --me", "2.0", "-A lab", "--me ''", "-M big 2":
        slurm.refusal(f"scancel {dangerous}")
    slurm.run("scancel 2; scancel 2; scancel -n 'f*'; scancel --me -t R")
    assert states(daemon) == ["running", *["cancelled"] * 3, "pending"]
    slurm.run("scancel -u $(id -un)")
    assert states(daemon) == ["running", *["cancelled"] * 4]


def test_scancel_sends_many_jobs_in_parts_with_the_newest_first(daemon, monkeypatch):
    daemon.reserve(gpus=2)
    daemon.submit(sweep=Spread("1-5"))
    parts, cancel = [], daemon.client.cancel

    def noting(jobs, **terms):
        parts.append([job["id"] for job in cancel(jobs, **terms)])

    monkeypatch.setattr(daemon.client, "cancel", noting)
    monkeypatch.setattr(scancel.jobs, "client", lambda: daemon.client)
    monkeypatch.setattr(scancel, "_BATCH", 2)
    scancel.main(["2"])
    assert parts == [[6], [4, 5], [2, 3]]
    assert states(daemon) == ["running", *["cancelled"] * 5]


def test_no_job_starts_on_the_cards_that_one_part_of_a_scancel_frees(daemon, monkeypatch):
    daemon.submit(sweep=Spread("1-3"), options=Options(start=time.time() + 3600))
    daemon.started(daemon.hold("a", gpus=2))
    daemon.client.edit("1-3", start=time.time())
    cancel = daemon.client.cancel

    def slowly(jobs, **terms):
        for job in cancel(jobs, **terms):
            daemon.finished(job["id"])

    monkeypatch.setattr(daemon.client, "cancel", slowly)
    monkeypatch.setattr(scancel.jobs, "client", lambda: daemon.client)
    monkeypatch.setattr(scancel, "_BATCH", 2)
    scancel.main(["--me"])
    assert [job["started_at"] for job in daemon.client.show_many("1-3")] == [None] * 3
    assert states(daemon) == ["cancelled"] * 4


def test_other_users_see_a_job_but_cannot_change_it_or_read_its_command(people, slurm, daemon):
    (public := daemon.folder / "public").mkdir()
    daemon.gpud("submit", "sh", "-c", gated("secret"), user=people.a)
    daemon.pid_of("secret")
    for name in ("scancel", "scontrol", "sacct"):
        (public / name).symlink_to(daemon.command[0])

    def as_b(name, *words):
        ran = daemon.spawn(
            public / name, *words, user=people.b, stdout=PIPE, stderr=STDOUT, text=True
        )
        return ran.communicate()[0]

    for words in (
        ("scancel", "1"),
        ("scontrol", "requeue", "1"),
        ("scancel", "-u", people.a.pw_name),
    ):
        assert f"belongs to {people.a.pw_name}" in as_b(*words)
    shown = as_b("scontrol", "show", "job", "1")
    assert ("JobState=RUNNING" in shown, "secret" in shown, as_b("sacct", "-n")) == (
        True,
        False,
        "",
    )


def test_scancel_sends_a_signal(slurm, daemon):
    job = daemon.submit(f"trap 'exit 7' USR2; {gated('a')}")
    daemon.pid_of("a")
    slurm.run(f"scancel {job} --signal SIGUSR2")
    assert daemon.finished(job)["exit_code"] == 7


def test_scontrol_holds_releases_and_updates(slurm, daemon):
    daemon.reserve(gpus=2)
    daemon.submit(sweep=Spread("0-1"))
    slurm.run("scontrol hold 2; scontrol release 2_1; scontrol update JobId=2_0 TimeLimit=1-12")
    assert states(daemon)[1:] == ["held", "pending"]
    assert daemon.show(2)["request"]["time_limit"] == 36 * 3600
    assert "Invalid job id" in slurm.refusal("scontrol hold 2_2")
    assert "has not started" in slurm.refusal("scontrol requeue 2_1")


@pytest.mark.parametrize("then", ["exit 0", "kill -9 $$"])
def test_a_job_that_requeues_itself_runs_again_however_it_exits(slurm, daemon, then):
    first = f"trap '' TERM; scontrol requeue $SLURM_JOB_ID; trap - TERM; {then}"
    line = f'echo attempt; [ "$SLURM_RESTART_COUNT" ] || {{ {first}; }}'
    slurm.run('sbatch -o log --wrap "$LINE"', env={"LINE": line})
    job = daemon.finished(1)
    assert (job["state"], job["restarts"]) == ("succeeded", 1)
    assert (daemon.work / "log").read_text().splitlines().count("attempt") == 2


def test_the_first_member_of_an_array_requeues_only_itself(slurm, daemon):
    requeue = '[ "$SLURM_RESTART_COUNT" ] || scontrol requeue $SLURM_JOB_ID'
    wait = "until [ -e other.pid ]; do sleep 0.05; done"
    line = f"if [ $SLURM_ARRAY_TASK_ID = 0 ]; then {wait}; {requeue}; else {gated('other')}; fi"
    slurm.run('sbatch -a 0-1 --wrap "$LINE"', env={"LINE": line})
    assert daemon.finished(1)["restarts"] == 1
    assert (daemon.show(2)["restarts"], daemon.state_of(2)) == (0, "running")


def test_the_first_member_of_an_array_cancels_only_itself(slurm, daemon):
    line = "[ $SLURM_ARRAY_TASK_ID = 1 ] || scancel $SLURM_JOB_ID"
    slurm.run('sbatch -a 0-1%1 --wrap "$LINE"', env={"LINE": line})
    assert [daemon.finished(job)["state"] for job in (1, 2)] == ["cancelled", "succeeded"]


def test_a_requeue_outlasts_a_restart_and_is_not_repeated(slurm, daemon):
    job = daemon.submit(
        f"trap 'echo asked > told' TERM; while :; do ({gated('a')}) && exit 1; done"
    )
    daemon.pid_of("a")
    slurm.run(f"scontrol requeue {job}")
    read_line(daemon.work / "told")
    assert slurm.lines(f"sacct -nP -o State -j {job}") == ["COMPLETING"]
    daemon.kill()
    daemon.let_go("a")
    daemon.start()
    assert daemon.finished(job)["restarts"] == 1
    with pytest.raises(Refused, match="gpud rerun"):
        daemon.client.requeue(job)


def test_a_repeated_request_leaves_the_next_attempt_alone(daemon):
    job = daemon.hold("a")
    daemon.pid_of("a")
    daemon.client.requeue(job)
    until(lambda: (shown := daemon.show(job))["restarts"] and shown["state"] == "running")
    repeated = daemon.client._call("POST", f"/v1/jobs/{job}/requeue", {"restarts": 0})
    assert (repeated["state"], repeated["restarts"]) == ("running", 1)


def test_no_requeue_is_obeyed(slurm, daemon):
    slurm.run("sbatch --no-requeue --wrap 'scontrol requeue $SLURM_JOB_ID'")
    assert "--no-requeue" in daemon.output(1)
    assert daemon.show(1)["restarts"] == 0
