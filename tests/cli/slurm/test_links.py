import os

import pytest

from gpud.cli.slurm import COMMANDS, links
from gpud.model.errors import Refused
from tests.harness.slurm import GPUD_PROGRAM, hide_real_slurm


def program(path, line="echo real $@"):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return path


def test_the_links_are_made_once_or_twice_and_removed_again(box):
    hide_real_slurm(box)
    folder = box.work / "new/bin"
    for _ in range(2):
        assert "not on your PATH" in box.gpud("slurm", "--link", "new/bin").stderr
    assert {path.name: path.readlink() for path in folder.iterdir()} == dict.fromkeys(
        COMMANDS, GPUD_PROGRAM
    )
    assert "are gpud's" in box.gpud("slurm", env={"PATH": str(folder)}).stdout
    (folder / "sinfo").unlink()
    program(folder / "sinfo")
    box.gpud("slurm", "--unlink", folder)
    assert os.listdir(folder) == ["sinfo"]
    assert "not a folder" in box.gpud("slurm", "--link", folder / "sinfo", status=1).stderr


@pytest.mark.parametrize("place", ["bin", "on-path"])
def test_no_link_is_made_beside_a_real_slurm(tmp_path, monkeypatch, place):
    real = program(tmp_path / place / "scancel")
    monkeypatch.setenv("PATH", str(tmp_path / "on-path"))
    with pytest.raises(Refused, match=f"{real} is not gpud's"):
        links.link(str(tmp_path / "bin"), str(GPUD_PROGRAM))
    assert list(tmp_path.glob("*/*")) == [real]


def test_a_slurm_that_comes_later_gets_the_call_but_not_inside_a_job(slurm, box):
    program(box.folder / "later/squeue")
    env = {"PATH": f"{box.env['PATH']}:{box.folder}/later"}
    assert slurm.lines("squeue --me", env=env) == ["real --me"]
    inside = env | {"GPUD_SLURM_FOLDER": str(slurm.folder)}
    assert "gpud" in slurm.run("squeue --version", env=inside).stdout


def test_the_links_follow_an_upgrade_and_can_be_removed_after_an_uninstall(box):
    hide_real_slurm(box)
    for release in ("old", "new"):
        program(box.folder / release / "gpud").write_bytes(GPUD_PROGRAM.read_bytes())
    (current := box.folder / "current").symlink_to("old")
    box.command = (str(current / "gpud"),)
    box.gpud("slurm", "--link", "bin")
    current.unlink()
    current.symlink_to("new")
    assert (box.work / "bin/srun").resolve() == box.folder / "new/gpud"
    current.unlink()
    assert links.unlink(str(box.work / "bin")) == list(COMMANDS)
