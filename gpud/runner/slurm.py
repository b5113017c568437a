"""This module works out what an attempt needs if its job was written for Slurm."""

import signal
import socket
from typing import Any

from gpud.model.formats.quantities import MIB
from gpud.model.jobs.job import Job


def variables(job: Job, own_folder: str, cards: str) -> dict[str, str]:
    """Return Slurm's variables for the job's script, and gpud's own for the srun in it.

    SLURM_NTASKS and the rank are left to srun. With them, Lightning would start no processes.
    """
    assert job.options.slurm is not None
    terms, request, host = job.options.slurm, job.request, socket.gethostname()
    cpus_per_task = request.cpus and max(request.cpus // terms.tasks, 1)
    named = {
        "JOB_ID JOBID": job.id,
        "JOB_NAME": job.name,
        "JOB_USER": job.user,
        "JOB_UID": job.uid,
        "JOB_NODELIST NODELIST": host,
        "NNODES JOB_NUM_NODES": 1,
        "TASKS_PER_NODE": terms.tasks,
        "CPUS_ON_NODE JOB_CPUS_PER_NODE": request.cpus or terms.tasks,
        "CPUS_PER_TASK": cpus_per_task,
        "MEM_PER_NODE": request.mem and request.mem // MIB,
        "GPUS GPUS_ON_NODE GPUS_PER_NODE": request.gpus or None,
        "JOB_GPUS": cards if request.gpus else None,
        "RESTART_COUNT": job.restarts or None,
        "TMPDIR": own_folder,
    }
    if job.task and "task" in dict(job.task.values):
        named["ARRAY_JOB_ID"] = job.sweep.first if job.sweep else job.id
        named["ARRAY_TASK_ID"] = job.task.index
    found = {f"SLURM_{name}": value for names, value in named.items() for name in names.split()}
    found |= {
        "SLURMD_NODENAME": host,
        "GPUD_SLURM_FOLDER": f"{own_folder}/slurm",
        "GPUD_SLURM_TASKS": terms.tasks,
        "GPUD_SLURM_CPUS_PER_TASK": cpus_per_task,
        "GPUD_SLURM_OPEN_MODE": "truncate" if _truncates(job) else "append",
    }
    every = dict(terms.variables) | found
    typed = job.options.variables
    return {name: str(v) for name, v in every.items() if v is not None and name not in typed}


def order_keys(job: Job) -> dict[str, Any]:
    """Return the keys that only the order of such a job has."""
    if (terms := job.options.slurm) is None:
        return {}
    return {
        "error_log": None if terms.error == job.log else terms.error,
        "truncate": _truncates(job),
        "slurm_program": terms.program,
    }


def warning(job: Job) -> dict[str, Any] | None:
    """Return the order's `warning` for Slurm's --signal."""
    if (terms := job.options.slurm) is None or terms.signal is None:
        return None
    number, to = (
        signal.Signals[f"SIG{terms.signal}"].value,
        "shell" if terms.warn_shell else "tasks",
    )
    return {"number": number, "before": terms.warn, "to": to}


def _truncates(job: Job) -> bool:
    """Return whether this attempt empties its files. A later one keeps what the first wrote."""
    return job.options.slurm is not None and job.options.slurm.truncate and not job.restarts
