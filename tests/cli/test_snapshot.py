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


def run(lab, project, line, *flags):
    job = int(lab.gpud("submit", "--snapshot", *flags, "-c", line, cwd=project).stdout)
    return lab.output(job)


def test_a_checkpoint_that_is_written_after_its_wrapper_has_died_comes_home(lab, project):
    saving = "trap 'until ! kill -0 $1; do sleep 0.02; done; echo late > final; exit' TERM"
    (project / "save.sh").write_text(f"{saving}\necho $$ > data/pid\nwhile :; do sleep 0.05; done")
    lab.gpud("submit", "--snapshot", "-c", "sh save.sh $$; echo done", cwd=project)
    read_line(project / "data/pid")
    lab.client.cancel([1])
    lab.finished(1)
    assert (project / "final").read_text() == "late\n"


def test_renaming_a_file_or_a_folder_loses_neither(lab, project):
    (project / "data/in").write_text("in")
    (project / "last").write_text("older")
    line = (
        "mv model data/; mv last prev; mv data data.bak; mkdir data; tee model last data/x <<< new"
    )
    run(lab, project, f"sleep 99 & {line}")
    found = {
        name: (project / name).read_text() for name in ("data.bak/model", "prev", "last", "data/x")
    }
    assert found == {"data.bak/model": "0", "prev": "older", "last": "new\n", "data/x": "new\n"}
    assert not any(path.is_symlink() for path in project.iterdir())


def test_a_file_that_someone_else_changed_meanwhile_is_not_replaced(lab, project):
    run(lab, project, f"sed -i s/0/job/ model; echo user >> {project}/model")
    assert [(project / n).read_text() for n in ("model", "model.job-1")] == ["0user\n", "job"]


def test_a_retry_after_a_kill_finds_the_newest_checkpoint(lab, project):
    line = "cat model; test $GPUD_RESTARTS = 1 || { echo 50 > t; mv t model; kill -9 $PPID $$; }"
    assert run(lab, project, line, "--retries", "1").endswith("\n50\n")


def test_a_view_that_could_not_be_finished_harms_no_source(lab, project):
    (project / "lib.py").write_text(text := "#" * 60_000)
    copy = copies.take(project)
    limited = [
        "sh",
        "-c",
        'ulimit -f 8; exec "$@"',
        "sh",
        *lab.command,
        "in-snapshot",
        copy,
        "true",
    ]
    assert lab.spawn(*limited, cwd=project, stderr=subprocess.DEVNULL).wait(30) != 0
    copies.tidy(copy.parent, set)
    assert ((project / "lib.py").read_text(), views(project)) == (text, [])


def test_scripts_with_no_suffix_links_and_the_python_path_all_lead_to_the_copy(lab, project):
    (project / "pkg").mkdir()
    (project / "link.py").symlink_to("pkg/m.py")
    for text in ("old", "new"):
        (project / "pkg/m.py").write_text(f"print('{text}')")
        (project / "go").write_text(f"#!/bin/sh\necho {text}; python link.py; python -c 'import m'")
        if text == "old":
            lab.client.drain()
            lab.gpud("submit", "--snapshot", f"PYTHONPATH={project}/pkg", "sh", "go", cwd=project)
    lab.client.undrain()
    assert lab.output(1) == "old\n" * 3
