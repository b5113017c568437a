"""Slurm's clients run unchanged here, in an environment that has no gpud, against a real daemon."""

from pathlib import Path

import pytest

from tests.harness.needs import need
from tests.harness.slurm import Slurm

CLIENTS = Path(__file__).parents[2] / ".venv/slurm-clients"


@pytest.fixture
def slurm(box):
    """Slurm's commands and their clients, with a running daemon."""
    need((CLIENTS / "installed.txt").exists(), "needs scripts/test-slurm-clients")
    commands = Slurm(box)
    box.env["PATH"] = f"{CLIENTS}/bin:{box.env['PATH']}"
    # submitit ignores SIGTERM, so a cancel takes the whole grace period.
    box.configure(jobs={"kill_grace": '"3s"'})
    box.start()
    return commands
