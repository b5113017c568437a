"""How long the usual commands take, against a Python that does nothing.

python -m benchmarks.commands
"""

import compileall
import os
import statistics
import sysconfig
import venv
from functools import partial
from pathlib import Path
from unittest.mock import patch

import gpud
from benchmarks.latency import ROUNDS, Times, started
from benchmarks.queues import SLOTS, Gpud
from benchmarks.timing import run, timed
from gpud.cli import slurm
from gpud.client import Client
from gpud.model.request import Request

BARE = "python -c pass"
# Job 1 has ended, job 2 runs, and job 3 waits. The scancel keeps the queue from growing.
LINES = [
    "gpud submit --name new --gpus 1 --time 1h python train.py",
    "gpud status",
    "gpud show 1",
    "gpud show 2",
    "gpud show 3",
    "sbatch -J new job.sh",
    "squeue -j 2,3",
    "sacct -j 1",
    "sinfo",
    "scontrol show job 3",
    "scancel --name new",
]


def install(folder: Path) -> Path:
    """Put gpud in a venv as a wheel would, and return the folder of its commands.

    The .pth file of an editable install would slow down the bare Python too, and flatter gpud.
    """
    venv.create(folder, symlinks=True)
    package = Path(gpud.__file__).parent
    compileall.compile_dir(package, quiet=1)
    Path(sysconfig.get_path("purelib", "venv", {"base": folder}), "gpud").symlink_to(package)
    program = folder / "bin/gpud"
    program.write_text(f"#!{folder}/bin/python\nfrom gpud.cli.main import main\nmain()\n")
    program.chmod(0o755)
    for name in slurm.COMMANDS:
        program.with_name(name).symlink_to(program)
    return program.parent


def measure() -> Times:
    with started(queue := Gpud()):
        programs = install(Path("venv").absolute())
        Path("train.py").touch()
        Path("job.sh").write_text("#!/bin/sh\n#SBATCH --gpus=1 --time=60\npython train.py\n")
        queue.resume()
        client = Client()
        client.wait(client.submit(["true"], output="log"))
        for _ in range(2):
            client.submit(["sleep", "inf"], Request(gpus=SLOTS), output="log")
        found: Times = {line: [] for line in (BARE, *LINES)}
        # Slurm's commands give way to any real ones on the PATH.
        with patch.dict(os.environ, PATH=str(programs)):
            for _ in range(ROUNDS):
                for line, times in found.items():
                    times.append(timed(partial(run, *line.split())))
        return found


if __name__ == "__main__":
    medians = {line: statistics.median(times) for line, times in measure().items()}
    for line, seconds in medians.items():
        print(f"{line:<58} {seconds * 1000:6.1f} ms {seconds / medians[BARE]:5.1f} times")
