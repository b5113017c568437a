"""Most of a command's time goes to imports, so the usual commands must do without the slow ones."""

import subprocess
import sys

from gpud.cli import slurm

SLOW = {
    *("typer", "rich", "charset_normalizer", "msgspec", "asyncio", "logging", "pathlib"),
    *("shutil", "socket", "statistics", "tempfile", "urllib.parse", "gpud.model.jobs.job"),
}
# A submit builds the model's dataclasses and may run git. No other of these commands does.
FOR_QUEUEING = {"dataclasses", "inspect", "subprocess"}
# Launchers and scripts call some commands again and again, so those do without these too.
SLOW_FOR_POLLING = {"datetime", "signal", "threading", "gpud.model.formats.documents"}
QUEUEING = ["gpud submit --gpus 1 --time 1h true -x", "gpud submit job.sh", "sbatch job.sh"]
OTHERS = [
    *("gpud", "gpud status --json", "gpud queue --mine --expand"),
    *("gpud show 1", "gpud show 2", "gpud show last --json", "gpud show 1-3"),
    *("squeue -j 2", "sacct -j 1", "sinfo", "scontrol show job 2", "scancel 3"),
]


def imports(daemon, line):
    name, *words = line.split()
    command = [sys.executable, "-X", "importtime", daemon.work / name, *words]
    done = subprocess.run(command, env=daemon.env, cwd=daemon.work, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = [each.rpartition("|")[2].strip() for each in done.stderr.splitlines()]
    assert "gpud.client" in found
    # Whatever comes before `site` was imported by the venv's .pth files.
    return set(found[found.index("site") :])


def test_the_usual_commands_import_nothing_that_is_slow(daemon):
    for name in ("gpud", *slurm.COMMANDS):
        (daemon.work / name).write_text("from gpud.cli.main import main\nmain()\n")
    (daemon.work / "job.sh").write_text("#!/bin/sh\n#SBATCH -J a --gpus=1 --time=10\ntrue\n")
    daemon.client.wait(daemon.submit("echo ValueError: no; exit 1"))
    daemon.hold("first", gpus=2)
    slow = {line: imports(daemon, line) & SLOW for line in QUEUEING}
    slow |= {line: imports(daemon, line) & (SLOW | FOR_QUEUEING) for line in OTHERS}
    polled = [line for line in OTHERS if line.startswith(("gpud status", "squeue", "sacct"))]
    slow |= {f"{line} (polled)": imports(daemon, line) & SLOW_FOR_POLLING for line in polled}
    assert {line: found for line, found in slow.items() if found} == {}
