"""These tests are of `gpud submit` with a script that was written for Slurm."""

import json
import os
from dataclasses import replace

import pytest

from gpud.cli.launch import scripts
from gpud.cli.launch.slurm.job import options_of
from gpud.model.jobs import lifecycle
from gpud.model.jobs.outcome import Outcome
from gpud.model.options import Options, SlurmTerms
from gpud.runner import slurm
from tests.harness import build


def submit(daemon, options, body="true", *flags, **more):
    (daemon.work / "job.sh").write_text(f"#!/bin/bash\n#SBATCH {options}\n{body}\n")
    return daemon.gpud("submit", *flags, "job.sh", **more).stderr


def test_it_keeps_one_card_its_port_and_appending_and_has_no_srun(daemon):
    (daemon.work / "out").write_text("old\n")
    body = "echo ${MASTER_PORT:+port} $SLURM_GPUS $SLURM_NTASKS; printenv SLURM_NTASKS; echo $PATH"
    submit(daemon, "-o out -n 2", body)
    assert daemon.output(1).splitlines() == ["old", "port 1 2", daemon.env["PATH"]]
    submit(daemon, "-o out --open-mode=truncate --mem=$SIZE", "echo new", "--mem=9M")
    assert daemon.output(2) == "new\n"


def test_srun_needs_no_linking_even_in_an_inner_script_of_a_login_shell(daemon):
    (daemon.work / "inner.sh").write_text("srun printenv SLURM_PROCID | sort | xargs")
    (daemon.work / "job.sh").write_text("#!/bin/bash -l\n#SBATCH -n 2\nsh inner.sh")
    daemon.gpud("submit", "job.sh")
    assert daemon.output(1).endswith("0 1\n")


def test_logs_and_the_diagnosis_read_the_error_file(daemon):
    submit(
        daemon,
        "--err logs/%j.err",
        "echo out; echo 'ModuleNotFoundError: No module named x' >&2; exit 1",
    )
    errors = "ModuleNotFoundError: No module named x\n"
    assert (daemon.output(1), (daemon.work / "logs/1.err").read_text()) == ("out\n", errors)
    assert daemon.client.diagnose(1)[0]["failure"]["cause"] == "missing_module"
    assert daemon.gpud("logs", "-f", "1", status=1).stdout == f"out\n{errors}"
    assert daemon.gpud("logs", "--failed", "1").stdout.endswith(f"1.err <--\n{errors}")
    assert json.loads(daemon.gpud("logs", "--json", "1").stdout)[0]["error_text"] == errors


def test_what_sbatch_would_refuse_is_accepted_with_a_warning_for_each(daemon):
    options = "-N 2 -D /nowhere -d afterok:99 -e /proc/site/e --gres=gpu:2,mps:5 --signal=x -L a"
    said = submit(daemon, options, "echo e >&2")
    for name in ("nodes", "chdir", "dependency", "error", "gres", "signal", "licenses"):
        assert any(line.startswith("Warning") and f"--{name}" in line for line in said.splitlines())
    assert (daemon.output(1), daemon.show(1)["request"]["gpus"]) == ("e\n", 2)


@pytest.mark.parametrize(
    "line",
    [
        *(r"#SBATCH -J 'a\'", "#SBATCH -J#x", "#SBATCH -J a\N{NO-BREAK SPACE}b", "#SBATCH -Wax"),
        *("#SBATCH --arr=x", f"#SBATCH --job={'a' * 999}", "#SBATCH --gres=GPU:a:b"),
        *("#SBATCH-t x", "#SBATCH-J 'a", "#SBATCH--- a heading ---", "#SLURM -t x y"),
        *("#SBATCH --gres=gpu:1,gpu:a:b", "#SBATCH -p -1 a", "#SBATCH -G 1,"),
    ],
)
def test_a_line_that_earlier_releases_accepted_is_accepted(line):
    script = scripts.Script("job.sh", f"{line}\n#SBATCH -t 5\ntrue")
    asked = options_of(script)
    assert (asked.time, asked.array, len(asked.name or "") < 9) == ("0d5m0s", None, True)


def test_what_earlier_releases_did_not_read_cannot_get_a_script_refused(daemon):
    for options, named in (
        ("--out=/proc/site/%j.out", "--output"),
        ("-D /proc -o %j.out", "--output"),
        ("--gres=gres:gpu:9", "--gpus 9"),
    ):
        assert named in submit(daemon, options)


def test_only_what_the_box_cannot_give_is_left_out_of_the_request(daemon):
    tasks = os.cpu_count() + 1
    said = submit(daemon, f"-n {tasks} -c 1 --gres=gpu:rtx_3090:1,VRAM:80G --mem-per-gpu=9")
    assert f"cannot have --gpu-mem 80G and --cpus {tasks}" in said
    asked = [daemon.show(1)["request"][name] for name in ("cpus", "gpu_mem", "model", "mem")]
    assert asked == [1, None, "rtx_3090", 9 * 2**20]
    said = submit(daemon, "--gpus=a100_1g.5gb:1")
    assert "ignores the card type a100_1g.5gb" in said
    assert daemon.finished(2)["gpus"]


def test_a_sites_own_log_is_refused_with_the_way_out(daemon):
    options = "-o /proc/site/%j.out -e /proc/site/%j.err"
    assert "put --output=%j.log before the script" in submit(daemon, options, status=1)
    submit(daemon, options, "echo e >&2", "--output=%j.log")
    assert daemon.output(1) == "e\n"


def test_a_preemptible_job_is_told_with_the_scripts_signal(daemon):
    submit(daemon, "--signal=USR2@90", "true", "--preemptible")
    job = daemon.show(1)
    assert (job["preemption"]["signal"], job["stop"]["signal"]) == ("USR2", None)


def test_slurms_requeue_is_for_a_reboot_and_keeps_the_log():
    options = Options(slurm=SlurmTerms(requeue=True, truncate=True))
    started = build.running(replace(build.job(1, time_limit=9), options=options), build.card(0))
    again = lifecycle.finish(started, Outcome(5, cause="reboot"))
    assert again.state == "pending"
    assert [slurm.order_keys(job)["truncate"] for job in (started, again)] == [True, False]
    assert lifecycle.finish(started, Outcome(9, signal=15, cause="time_limit")).state == "timeout"
    assert lifecycle.finish(started, Outcome(5, exit_code=1)).state == "failed"


def test_another_box_of_the_lab_runs_it_on_the_same_terms(people, lab):
    (office,), _ = lab.start("office"), lab.start("colo", accepts=True)
    lines = "#!/bin/sh\n#SBATCH -n 2 -e %N-%j.err\nsrun printenv SLURM_NTASKS >&2"
    (office.work / "job.sh").write_text(lines)
    job = office.finished(office.send(people.a, "--host", "colo", "job.sh"))
    assert (office.work / f"colo-{job['id']}.err").read_text() == "2\n2\n"
