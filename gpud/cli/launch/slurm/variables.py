"""These are Slurm's variables as far as the submit knows them. `runner/slurm.py` adds the rest."""

import os
import re
from collections.abc import Collection
from itertools import pairwise

from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.launch.slurm.options import SlurmOptions
from gpud.model.formats.quantities import MIB
from gpud.model.formats.text import to_wire

SET_AT_START = (
    *("JOB_ID", "JOBID", "JOB_NAME", "JOB_USER", "JOB_UID", "JOB_NODELIST", "NODELIST", "NNODES"),
    *("JOB_NUM_NODES", "TMPDIR", "TASKS_PER_NODE", "CPUS_ON_NODE", "JOB_CPUS_PER_NODE"),
)
"""Every job gets these from the daemon, with SLURM_ before each."""
_COUNTS, _RANKS = ("NTASKS", "NPROCS", "NTASKS_PER_NODE"), ("PROCID", "LOCALID", "NODEID")
_MAX_LABEL = 200


def at_submit(asked: SlurmOptions, submit_dir: str, array: Collection[int]) -> dict[str, str]:
    """Return the variables that are the same in all attempts and reruns of a submit's jobs."""
    labels = {"partition": "gpud"} | {name: value for name, value in asked.given.items() if value}
    found = {
        "SUBMIT_DIR": submit_dir,
        "SUBMIT_HOST": os.uname().nodename,
        "CLUSTER_NAME": "gpud",
        "GPUS_PER_TASK": asked.gpus_per_task,
        "GPU_BIND": asked.binding,
        "CPUS_PER_GPU": asked.cpus_per_gpu,
        "MEM_PER_CPU": asked.mem_per_cpu and asked.mem_per_cpu // MIB,
        "MEM_PER_GPU": asked.mem_per_gpu and asked.mem_per_gpu // MIB,
    }
    for name in labels.keys() & {"partition", "account", "qos"}:
        found[f"JOB_{name.upper()}"] = labels[name][:_MAX_LABEL]
    if indices := sorted(array):
        steps = {later - index for index, later in pairwise(indices)}
        found["ARRAY_TASK_COUNT"] = len(indices)
        found["ARRAY_TASK_MIN"], found["ARRAY_TASK_MAX"] = indices[0], indices[-1]
        found["ARRAY_TASK_STEP"] = steps.pop() if len(steps) == 1 else 1
    named = {f"SLURM_{name}": value for name, value in found.items()}
    named["GPUD_SLURM_GPUS_PER_TASK"] = asked.gpus_per_task
    return {name: to_wire(str(value)) for name, value in named.items() if value is not None}


def for_shell(text: str, tasks: int) -> str:
    """Return commands that set the variables of srun's tasks which a script reads.

    They are not exported, or Lightning would believe that srun had started all its processes.
    """
    values = dict.fromkeys(_COUNTS, tasks) | dict.fromkeys(_RANKS, 0)
    read = (name for name in values if re.search(rf"\bSLURM_{name}\b", text))
    return "".join(f": ${{SLURM_{name}={values[name]}}}; " for name in read)


def lacking(text: str, known: Collection[str], flags: RequestFlags) -> list[str]:
    """Return those that a script reads with no default, and that its job will not have.

    `known` has the names from `at_submit`.
    """
    names = [*SET_AT_START, *_COUNTS, *_RANKS, "RESTART_COUNT"]
    names += ["CPUS_PER_TASK"] * bool(flags.cpus) + ["MEM_PER_NODE"] * bool(flags.mem)
    if flags.gpus != 0:
        names += ["GPUS", "GPUS_ON_NODE", "GPUS_PER_NODE", "JOB_GPUS"]
    if "SLURM_ARRAY_TASK_COUNT" in known:
        names += ["ARRAY_JOB_ID", "ARRAY_TASK_ID"]
    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    there = {*known, *(f"SLURM_{name}" for name in names), *re.findall(r"\b(SLURM_\w+)=", code)}
    read = dict.fromkeys(re.findall(r"\$\{?(SLURM_(?!STEP)\w+)\b(?!:?[-=+])", code))
    return [name for name in read if name not in there]
