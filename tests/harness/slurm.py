"""Gives a box gpud's links for Slurm's commands, and runs them as a user would."""

import shutil
import subprocess
import sys
from pathlib import Path

from gpud.cli.slurm import COMMANDS
from tests.harness.waiting import TIMEOUT

GPUD_PROGRAM = Path(sys.executable).with_name("gpud")


def hide_real_slurm(box):
    """Take Debian's Slurm off the box's PATH, since gpud's links would give way to it."""
    if any(shutil.which(name, path=box.env["PATH"]) for name in COMMANDS):
        (others := box.folder / "programs").mkdir()
        for program in Path("/usr/bin").iterdir():
            if program.name not in COMMANDS:
                (others / program.name).symlink_to(program)
        box.env["PATH"] = f"{GPUD_PROGRAM.parent}:{others}"


class Slurm:
    """This runs Slurm's commands from a folder of links, which is first on the box's PATH."""

    def __init__(self, box):
        self.box, self.folder = box, box.folder / "bin"
        hide_real_slurm(box)
        self.folder.mkdir()
        for name in COMMANDS:
            (self.folder / name).symlink_to(GPUD_PROGRAM)
        box.env["PATH"] = f"{self.folder}:{box.env['PATH']}"

    def run(self, line, *, status=0, env=None, input=""):
        """Run a line with bash to its end, and check its exit status unless `status` is None."""
        done = subprocess.run(
            ["bash", "-c", line],
            cwd=self.box.work,
            env=self.box.env | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=5 * TIMEOUT,
        )
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def lines(self, line, **options):
        return self.run(line, **options).stdout.splitlines()

    def refusal(self, line, **options):
        """Return what a command that must fail, and print no answer, says."""
        done = self.run(line, status=1, **options)
        assert (done.stdout, "Traceback" in done.stderr) == ("", False), done
        return done.stderr
