import os
import subprocess
from types import SimpleNamespace

import pytest

from gpud.cli.launch import snapshot
from gpud.cli.output import console
from gpud.code_snapshots import copies
from gpud.model.errors import BadInput, GpudError, Refused, Unreachable

TRAIN = """
import pathlib, lib
beside = pathlib.Path(__file__).parent
data = [open("data/in").read(), (beside / "data/in").read_text(), open("../above").read()]
print("old", lib.VERSION, (beside / "conf.yaml").read_text(), *data)
open("out", "a").write("x")
"""


@pytest.fixture(params=["git", "no git"])
def project(daemon, request):
    (folder := daemon.work / "my project").mkdir()
    files = {"train.py": TRAIN, "lib.py": "VERSION = 'old'", "conf.yaml": "old", "../above": "up"}
    for name, text in files.items():
        (folder / name).write_text(text)
    if request.param == "git":
        subprocess.run(["git", "init", "-q", folder], check=True)
    return folder


def submit(daemon, project, *words, **options):
    return daemon.gpud("submit", "--snapshot", *words, cwd=project, **options)


def snapshots(project):
    return [path.parent for path in project.glob(".gpud/*/source")]


def test_jobs_run_the_old_code_on_present_data_and_write_to_the_real_directory(daemon, project):
    daemon.client.drain()
    submit(daemon, project, "--array", "0-1", "python", "train.py")
    assert len(snapshots(project)) == 1
    (project / "job.sh").write_text('cd "$(dirname "$0")"; python -u train.py')
    submit(daemon, project, "job.sh")
    submit(daemon, project, "python", "-m", "train")
    submit(daemon, project, "-c", f"cd data; cd ..; python '{project}/train.py'")
    for name in ("lib.py", "conf.yaml"):
        (project / name).write_text("VERSION = 'new'")
    (project / "train.py").unlink()
    (project / "data").mkdir()
    (project / "data/in").write_text("late")
    daemon.client.undrain()
    assert [daemon.output(job) for job in range(1, 6)] == ["old old old late late up\n"] * 5
    assert ((project / "out").read_text(), daemon.show(1)["name"]) == ("xxxxx", "train.py")
    assert "snapshot and not" not in daemon.gpud("wait", "1-5").stderr


def test_arguments_scripts_links_and_the_python_path_all_lead_to_the_copy(daemon, project):
    (project / "pkg").mkdir()
    (project / "link.py").symlink_to("pkg/m.py")
    for text in ("old", "new"):
        (project / "pkg/m.py").write_text(f"print('{text}')")
        (project / "conf.yaml").write_text(f"{text}\n")
        lines = (f"echo {text}", 'cat "${1#*=}"', "python link.py", "python -c 'import m'")
        (project / "go").write_text("\n".join(("#!/bin/sh", *lines)))
        (project / "go").chmod(0o755)
        if text == "old":
            daemon.client.drain()
            submit(daemon, project, f"PYTHONPATH={project}/pkg", "./go", "--config=conf.yaml")
    daemon.client.undrain()
    assert daemon.output(1) == "old\n" * 4


def test_an_old_copy_is_removed_unless_a_job_needs_it_or_wrote_into_it(daemon, project):
    (project / "save.py").write_text("import lib; open(__file__ + '.out', 'w').write('precious')")
    (project / "data").mkdir()
    (project / "data/in").write_text("real")
    submit(daemon, project, "python", "-c", "import lib")
    submit(daemon, project, "python", "save.py")
    assert "written into the snapshot" in daemon.gpud("wait", "1-2").stderr
    daemon.client.drain()
    submit(daemon, project, "cat", "lib.py")
    for copy in snapshots(project):
        os.utime(copy, (0, 0))
    submit(daemon, project, "--gpus", "9", "true", status=1)
    assert (
        "wrote files into the old snapshot" in submit(daemon, project, "--dry-run", "true").stderr
    )
    assert [path.read_text() for path in project.glob(".gpud/*/source/*.out")] == ["precious"]
    assert (len(snapshots(project)), (project / "data/in").read_text()) == (2, "real")
    daemon.client.undrain()
    daemon.gpud("rerun", "1")
    assert (daemon.output(3), "is gone: submit the job again" in daemon.output(4)) == (
        "VERSION = 'old'",
        True,
    )


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in a project, on a box whose daemon lists no job."""
    (tmp_path / "train.py").touch()
    monkeypatch.chdir(tmp_path)
    client = SimpleNamespace(queue=lambda mine: [], cut_off=False)
    monkeypatch.setattr(console, "connect", lambda: client)
    return client


def take_and_drop():
    with snapshot.take(["true"], keep=False):
        pass


def test_a_box_that_shares_the_home_leaves_the_copies_of_another_box(here, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "uname", lambda: SimpleNamespace(nodename="attic"))
        theirs = copies.take(tmp_path)
    for copy in (theirs, copies.take(tmp_path)):
        os.utime(copy, (0, 0))
    take_and_drop()
    assert snapshots(tmp_path) == [theirs]


def test_a_box_that_is_cut_off_from_its_lab_removes_no_copy(here, tmp_path):
    os.utime(copy := copies.take(tmp_path), (0, 0))
    here.cut_off = True
    take_and_drop()
    assert snapshots(tmp_path) == [copy]


@pytest.mark.parametrize(
    ("error", "kept"), [(Refused, 0), (BadInput, 0), (Unreachable, 1), (GpudError, 1)]
)
def test_a_copy_stays_after_an_error_unless_the_job_was_refused(here, tmp_path, error, kept):
    with pytest.raises(error), snapshot.take(["true"], keep=True):
        raise error("the daemon's answer")
    assert len(snapshots(tmp_path)) == kept


def test_too_much_source_is_refused_with_the_largest_file(tmp_path):
    with (tmp_path / "table.py").open("w") as file:
        file.truncate(copies.MAX_BYTES + 1)
    with pytest.raises(Refused, match=r"largest file is table\.py"):
        copies.take(tmp_path)


def test_several_people_can_take_snapshots_of_one_project(box, people):
    (shared := box.work / "shared").mkdir()
    (shared / "train.sh").write_text("echo ran")
    box.start()
    refusal = submit(box, shared, "sh", "train.sh", user=people.a, status=1).stderr
    assert f"cannot write to {shared}" in refusal
    shared.chmod(0o777)
    for user in (people.a, people.b, people.a, people.b):
        job = int(submit(box, shared, "cat", "train.sh", user=user).stdout)
        assert box.output(job) == "echo ran"
