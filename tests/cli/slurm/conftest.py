import pytest

from tests.harness.slurm import Slurm


@pytest.fixture
def slurm(box):
    """Slurm's commands, for a box whose daemon runs only if the test also asks for `daemon`."""
    return Slurm(box)
