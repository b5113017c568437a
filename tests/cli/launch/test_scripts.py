import pytest

from gpud.cli.launch import scripts
from gpud.cli.launch.slurm.directives import directives_of
from gpud.model.errors import Refused
from gpud.model.formats.text import from_wire

SLURM = """\
#!/usr/bin/env bash
#SBATCH --job-name=old --partition=long
#SBATCH --gres=gpu:2 -c 1 --mem=1G --time=1:30
#SBATCH --array=3-4%1 --output=%x-%A_%a-%j.out
cd "$SLURM_SUBMIT_DIR"
echo "$0 $1 {task} $SLURM_ARRAY_TASK_ID"
env | cut -d= -f1 | grep -E 'TASK_ID|^SLURM_(CPUS_PER|SUBMIT_D|NT)|GPUD_SCRIPT' | sort | xargs
"""


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_a_slurm_script_with_no_run_bit_runs_as_it_was_at_the_submit(daemon, newline, encoding):
    (script := daemon.work / "job.sh").write_text(SLURM, encoding, newline=newline)
    daemon.client.drain()
    done = daemon.gpud("submit", "--time", "1h", "job.sh", "a b")
    assert (done.stdout, done.stderr.splitlines()[0]) == (
        "1-2\n",
        "In job.sh, gpud ignores --partition.",
    )
    script.write_text("echo edited $SLURM_ARRAY_TASK_ID #SLURM_")
    daemon.client.undrain()
    job = daemon.finished(2)
    asked = [job["request"][name] for name in ("gpus", "cpus", "mem", "time_limit")]
    assert (asked, job["name"], job["sweep"]["at_once"]) == ([2, 1, 2**30, 3600], "old", 1)
    assert (daemon.work / "old-1_4-2.out").read_text().splitlines() == [
        "job.sh a b {task} 4",
        "SLURM_ARRAY_TASK_ID SLURM_CPUS_PER_TASK SLURM_SUBMIT_DIR",
    ]
    assert "echo" not in str(job["command"]), "a script may hold secrets, and `ps` shows commands"
    daemon.gpud("rerun", "2", cwd="/")
    assert daemon.output(3).endswith("edited 4\n")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.sh", 'basename "${BASH_SOURCE[0]}"', "it uses BASH_SOURCE"),
        ("a.py", "#!/usr/bin/env python\n#SBATCH -G 0\nprint('a.py')", "it is not a shell script"),
    ],
)
def test_a_script_that_a_copy_would_break_runs_in_place_and_says_so(daemon, name, text, cause):
    (daemon.work / name).write_text(text)
    assert f"is not copied, because {cause}" in daemon.gpud("submit", name).stderr
    assert daemon.output(1) == f"{name}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_with_no_suffix_is_known_by_its_directives_in_any_encoding(tmp_path, encoding):
    (tmp_path / "job").write_text(SLURM + "echo é\n", encoding, newline="\r\n")
    assert scripts.find(str(tmp_path / "job")).text == SLURM + "echo é\n"


def test_a_scripts_bytes_that_are_not_text_pass_unchanged(tmp_path):
    (tmp_path / "job.sh").write_bytes(data := b"#SBATCH -G 2\necho caf\xe9\n")
    script = scripts.find(str(tmp_path / "job.sh"))
    assert (from_wire(script.text), directives_of(script).flags[0].value) == (data, "2")


def test_windows_line_ends_are_refused_only_in_a_shell_script_that_runs_in_place(tmp_path):
    (tmp_path / "a.py").write_bytes(b"#!/usr/bin/env python\r\n#SBATCH -G 0\r\n")
    assert scripts.find(str(tmp_path / "a.py")).why_not_copied
    (tmp_path / "a.sh").write_bytes(b"echo $BASH_SOURCE\r\n")
    with pytest.raises(Refused, match="Windows line ends"):
        scripts.find(str(tmp_path / "a.sh"))


def test_a_bad_directive_names_the_file_and_line(daemon):
    (daemon.work / "job.sh").write_text("#!/bin/sh\n#SBATCH -t soon\n")
    assert "job.sh, line 2: 'soon'" in daemon.gpud("submit", "job.sh", status=2).stderr


def test_a_percent_sign_in_the_directory_is_not_a_pattern(daemon):
    (folder := daemon.work / "50%j").mkdir()
    daemon.gpud("submit", "--output", "%j%%.log", "echo", "hi", cwd=folder)
    assert daemon.finished(1)["log"] == f"{folder}/1%.log"


def test_what_a_script_will_not_get_is_named(daemon):
    text = "#!/bin/bash -\necho $SLURM_ARRAY_TASK_ID $SLURM_SUBMIT_DIR ${SLURM_X:-}\nexit\n"
    (daemon.work / "job.sh").write_text(text + "module load cuda\ntime docker run i")
    said = daemon.gpud("submit", "job.sh").stderr
    for part in ("reads $SLURM_ARRAY_TASK_ID, which", "calls `module`", "give that container"):
        assert part in said
    assert daemon.output(1) == f"{daemon.work}\n"
