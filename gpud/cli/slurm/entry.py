"""Each of Slurm's commands starts here, and here its errors get the form that Slurm's have."""

import os
from importlib import import_module

from gpud import __version__
from gpud.cli.slurm import links, messages
from gpud.model.errors import GpudError, Unreachable

# Programs choose their options by the version, and this one was the first to make log folders.
_SLURM_VERSION = "23.02.0"
# batchspawner forgets a running server unless the error of squeue begins exactly like this.
_FAILED_CALLS = {
    "sbatch": "sbatch: error: Batch job submission failed",
    "srun": "srun: error: Unable to allocate resources",
    "squeue": "slurm_load_jobs error",
    "scontrol": "slurm_load_jobs error",
    "sinfo": "slurm_load_partitions",
}


def run(path: str, arguments: list[str]) -> int:
    """Be the command that the link at this path is named after, and return its exit status."""
    name = os.path.basename(path)
    try:
        if other := links.shadowed_by(path):
            from gpud.cli.slurm import tasks

            tasks.execute([other, *arguments], tasks.own_environment())
        if arguments in (["-V"], ["--version"]):
            print(f"slurm {_SLURM_VERSION} (gpud {__version__})")
            return 0
        return int(import_module(f"gpud.cli.slurm.{name}").main(arguments))
    except Unreachable as error:
        call = _FAILED_CALLS.get(name, f"{name}: error")
        messages.say(f"{call}: Unable to contact slurm controller (connect failure)\n{error}")
    except GpudError as error:
        messages.say(f"{name}: error: {error}")
    return 1
