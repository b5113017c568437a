import os
import subprocess

import pytest

from gpud.model.errors import Refused
from gpud.snapshots import copies
from tests.harness.waiting import read_line, until

TRAIN = """
import os, lib
task = os.environ.get("GPUD_TASK")
said = " ".join([lib.VERSION, open("data/in").read(), open("../above").read()])
os.makedirs(f"runs/{task}")
for path in (f"runs/{task}/out", f"data/out{task}", f"../beside{task}", "model.tmp"):
    open(path, "w").write(said)
os.replace("model.tmp", "model")
print(said)
"""


@pytest.fixture(params=["git", "no git"])
def project(lab, request):
    (folder := lab.work / "project").mkdir()
    (folder / "data").mkdir()
    files = {"train.py": TRAIN, "lib.py": "VERSION = 'old'", "model": "0", "../above": "above"}
    for name, text in files.items():
        (folder / name).write_text(text)
    if request.param == "git":
        subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


def views(project):
    return list(project.glob(".gpud/*/job-*"))


def test_a_sweep_runs_the_old_code_on_present_data_and_its_outputs_come_home(lab, project):
    lab.client.drain()
    flags = ("--snapshot", "--array", "0-1", "--at-once", "1")
    lab.gpud("submit", *flags, "-c", "python train.py", cwd=project)
    (project / "lib.py").write_text("VERSION = 'new'")
    (project / "train.py").unlink()
    (project / "data/in").write_text("late")
    lab.client.undrain()
    assert [lab.output(1), lab.output(2)] == ["old late above\n"] * 2
    for path in ("runs/0/out", "runs/1/out", "data/out1", "../beside0", "model"):
        assert (project / path).read_text() == "old late above"
    assert sorted(set(os.listdir(project)) - {".git"}) == [
        ".gpud",
        "data",
        "lib.py",
        "model",
        "runs",
    ]
    assert (len(list(project.glob(".gpud/*/source"))), views(project)) == (1, [])
    assert lab.show(1)["name"] == "train.py"


def test_two_jobs_that_make_one_file_both_keep_theirs_even_when_cancelled(lab, project):
    line = "echo {task} > result; echo $$ > data/{task}.pid; sleep 99"
    lab.gpud("submit", "--snapshot", "--array", "0-1", "-c", line, cwd=project)
    for task in (0, 1):
        read_line(project / f"data/{task}.pid")
    lab.client.cancel([1, 2])
    assert [lab.finished(job)["signal"] for job in (1, 2)] == [15, 15]
    assert sorted(path.read_text() for path in project.glob("result*")) == ["0\n", "1\n"]


def test_what_a_killed_job_left_is_brought_home_and_only_then_is_an_old_copy_removed(lab, project):
    line = "echo precious > result; echo edited > lib.py; kill -9 $PPID"
    lab.gpud("submit", "--snapshot", "-c", line, cwd=project)
    lab.finished(1)
    (project / "lib.py").write_text("mine")
    (old,) = project.glob(".gpud/*/source")
    os.utime(old.parent, (0, 0))
    lab.gpud("submit", "--snapshot", "--dry-run", "true", cwd=project)
    names = ("result", "lib.py", "lib.py.job-1")
    assert [(project / name).read_text() for name in names] == ["precious\n", "mine", "edited\n"]
    assert list(project.glob(".gpud/*/source")) == []
    lab.gpud("rerun", "1")
    assert "is gone: submit it anew" in lab.output(2)


def test_the_copy_of_a_waiting_job_is_kept_however_old(lab, project):
    lab.client.drain()
    lab.gpud("submit", "--snapshot", "cat", "lib.py", cwd=project)
    os.utime(next(project.glob(".gpud/*/source")).parent, (0, 0))
    lab.gpud("submit", "--snapshot", "--gpus", "9", "true", cwd=project, status=1)
    lab.gpud("submit", "--snapshot", "--dry-run", "true", cwd=project)
    assert len(list(project.glob(".gpud/*/source"))) == 1
    lab.client.undrain()
    assert lab.output(1) == "VERSION = 'old'"
    until(lambda: not views(project))


def test_too_much_source_is_refused_with_the_largest_file(tmp_path):
    with (tmp_path / "table.py").open("w") as file:
        file.truncate(copies.LARGEST + 1)
    with pytest.raises(Refused, match=r"largest file is table\.py"):
        copies.take(tmp_path)
