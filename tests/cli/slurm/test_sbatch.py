import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpud.cli.launch.slurm.variables import SET_AT_START
from tests.harness.box import gated
from tests.harness.waiting import TIMEOUT, until


@pytest.fixture
def sbatch(daemon):
    (link := daemon.folder / "sbatch").symlink_to(Path(sys.executable).with_name("gpud"))

    def run(*arguments, status=0, env=None, input=""):
        options = {"cwd": daemon.work, "text": True, "capture_output": True, "timeout": TIMEOUT}
        env = daemon.env | (env or {})
        done = subprocess.run([link, *arguments], env=env, input=input, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


def variables(text):
    return dict(entry.split("=", 1) for entry in text.split("\0") if entry)


def test_a_job_has_slurms_defaults_and_the_command_line_wins(daemon, sbatch):
    (daemon.work / "slurm-1.out").write_text("old\n")
    (script := daemon.work / "job").write_text("#!/bin/sh\n#SBATCH -J a -t 1 -c 1 -p x\nenv -0")
    daemon.client.drain()
    outer = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_NTASKS": "2", "GPUD_TASK": "1"}
    outer |= {"GPUD_PORT": "100", "MASTER_PORT": "101", "GPUD_SLURM_GPUS_PER_TASK": "1"}
    done = sbatch("--job=b", "job", env=outer | {"SBATCH_JOB_NAME": "c", "SBATCH_TIMELIMIT": "2"})
    assert done.stdout == "Submitted batch job 1\n"
    assert "ignores --partition" in done.stderr
    script.unlink()
    daemon.client.undrain()
    job, env = daemon.finished(1), variables(daemon.output(1))
    assert (job["name"], job["request"]["gpus"], job["request"]["time_limit"]) == ("b", 0, 120)
    assert job["log"] == f"{daemon.work}/slurm-1.out"
    assert "old" not in daemon.output(1)[:4]
    assert {f"SLURM_{name}" for name in SET_AT_START} <= env.keys()
    assert [env[f"SLURM_{name}"] for name in ("JOB_ID", "CPUS_PER_TASK")] == ["1", "1"]
    assert outer.keys() & env.keys() == {"SLURM_JOB_ID", "GPUD_PORT"}


def test_an_array_has_one_id_and_makes_its_folders_at_the_start(daemon, sbatch):
    line = "echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_COUNT; echo e >&2"
    done = sbatch("--parsable", "-H", "-a", "3,5%1", "-e", "%A/%j_%t/%a.err", "--wrap", line)
    assert (done.stdout, daemon.state_of(2), os.listdir(daemon.work)) == ("1\n", "held", [])
    daemon.client.unhold("1-2")
    assert daemon.output(2) == (daemon.work / "slurm-1_5.out").read_text() == "1 5 2\n"
    daemon.gpud("rerun", "2")
    assert daemon.output(3) == "1 5 2\n3 5 2\n", "a rerun must not erase the original's log"
    assert (daemon.work / "1/2_0/5.err").read_text() == "e\ne\n"


@pytest.mark.parametrize(
    "script",
    [
        '#!/bin/sh\necho "$1"; exit 3',
        "#!/usr/bin/env python\nimport sys; print(sys.argv[1]); sys.exit(3)",
        '#!/bin/bash\n[ "$BASH_SOURCE" = "$0" -a -f "$0" ] && echo "$1"; exit 3',
    ],
)
def test_any_script_can_come_on_stdin(daemon, sbatch, script):
    sbatch("--wait", "/dev/stdin", "a b", input=script, status=3)
    assert daemon.output(1) == "a b\n"


def test_braces_and_an_array_of_one_are_no_slips_in_slurm(daemon, sbatch):
    done = sbatch("-W", "-a", "7", "--wrap", "echo {task} {lr}")
    assert (daemon.output(1), "Warning" in done.stderr) == ("{task} {lr}\n", False)


def test_chdir_and_export_are_obeyed(daemon, sbatch):
    (folder := daemon.work / "50%j").mkdir()
    line = "echo $PWD $SLURM_SUBMIT_DIR $A $B $C"
    sbatch("--workdir", folder.name, "--export=A,C=3", "--wrap", line, env={"A": "1", "B": "2"})
    daemon.finished(1)
    assert (folder / "slurm-1.out").read_text() == f"{folder} {daemon.work} 1 3\n"


def test_dependencies_name_arrays_their_members_and_namesakes(daemon, sbatch):
    sbatch("-H", "-J", "a\t", "-a", "4-6", "--wrap", "true")
    sbatch("-d", "afterok:1_5,afterany:1", "-b", "now+1hour", "--wrap", "true")
    sbatch("-d", "singleton", "-J", "a\t", "-a", "1-2", "--wrap", "true")
    both, single = daemon.client.show_many([4, 5])
    assert (both["after"], both["after_any"], single["after_any"]) == ("2", "1-3", "1-3")
    assert both["earliest_start"]
    assert single["sweep"]["at_once"] == 1, "the members of an array have one name too"
    for dependency, cause in (("afternotok:1", "not afternotok"), ("afterok:9", "no job 9")):
        assert cause in sbatch("-d", dependency, "--wrap", "true", status=1).stderr


def test_a_dependency_sees_all_of_an_array_that_is_longer_than_a_listing(daemon, sbatch):
    sbatch("-H", "-a", "0-1001", "--wrap", "true")
    daemon.client.cancel("1-1001")
    sbatch("-d", "afterany:1", "--wrap", "true")
    sbatch("-d", "afterany:1_0", "--wrap", "true")
    assert [job["after_any"] for job in daemon.client.show_many("1003-1004")] == ["1-1002", "1"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("#SBATCH -N 2", "line 2: --nodes: a job runs on one box"),
        ("#SBATCH -D /nowhere", "--chdir: cannot enter '/nowhere'"),
        ("#SBATCH -e /proc/site/%j", "put --output=%j.log before the script"),
        ("#PBS -l walltime=1", "add --ignore-pbs"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(daemon, sbatch, line, cause):
    done = sbatch(input=f"#!/bin/sh\n{line}\ntrue", status=1)
    assert cause in done.stderr
    assert (done.stdout, daemon.client.queue(states="all")) == ("", [])


def test_mail_type_chooses_the_notices(daemon, sbatch, hook):
    assert "gpud notify set" in sbatch("--mail-type=END", "--wrap", "true").stderr
    daemon.client.set_target(hook.url("me"))
    sbatch("--mail-type=FAIL", "--wait", "--wrap", "true")
    sbatch("--mail-type=FAIL", "--wrap", "false")
    assert ["failed" in line for line in until(lambda: hook.heard("me"))] == [True]


@pytest.mark.parametrize(("target", "heard"), [("", "task"), ("B:", "shell")])
def test_the_warning_goes_to_the_tasks_or_to_the_shell(daemon, sbatch, target, heard):
    for name in ("task", "other"):
        (daemon.work / name).write_text(f"trap 'echo {name}' USR1; {gated(name)}")
    body = "trap 'echo shell' USR1; srun sh task & sh other & " + gated("shell", "wait")
    sbatch("-t", "60", f"--signal={target}USR1@600", input=f"#!/bin/sh\n{body}")
    for name in ("task", "other", "shell"):
        daemon.pid_of(name)
    daemon.client.edit(1, time_limit=600)
    until((daemon.work / "slurm-1.out").read_text)
    for name in ("task", "other", "shell"):
        daemon.let_go(name)
    assert daemon.output(1) == f"{heard}\n"
