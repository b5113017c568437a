"""This module works out the variables that gpud adds to a job's environment, or removes."""

import hashlib
import itertools
import random
import socket
from collections.abc import Collection, Mapping, Sequence

from gpud.model.cards.card import Card
from gpud.model.jobs.job import Job
from gpud.model.sweep import is_template
from gpud.runner import nvidia, slurm

# These are below torch's default of 29500, and below the ports that the kernel hands out.
_PORTS = range(20000, 29000, 2)
_TORCH_PORTS = ("MASTER_PORT", "PET_MASTER_PORT")
ATTEMPT_VARIABLE = "GPUD_ATTEMPT"
# tmux and screen would take these to mean that the job is inside the submitter's session.
_TERMINAL_VARIABLES = ("TMUX", "TMUX_PANE", "STY", "WINDOW")
_JOB_VARIABLES = ("GPUD_TASK", "GPUD_GPU_MEM", "GPUD_PORT")
_RANK_VARIABLES = (
    *("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "ROLE_RANK", "ROLE_NAME", "MASTER_ADDR"),
    *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE"),
)


def card_variables(
    job: Job, cards: Sequence[Card], *, fenced: bool, user_set: Collection[str] = ()
) -> dict[str, str]:
    """Return the variables that tell a program which job it is, and which devices it has."""
    added = nvidia.variables(job.grants, cards, fenced=fenced, user_set=user_set)
    if job.request.shared and job.grants:
        added["GPUD_GPU_MEM"] = str(job.grants[0].memory)
    added["GPUD_JOB_ID"] = str(job.id)
    added["GPUD_GPU_UUIDS"] = ",".join(grant.device.uuid for grant in job.grants)
    return added


def job_variables(
    job: Job, submitted: Mapping[str, str], cards: Sequence[Card], *, fenced: bool
) -> dict[str, str]:
    """Return all the variables that are added to the `submitted` environment of a job."""
    assert job.attempt is not None
    added = card_variables(job, cards, fenced=fenced, user_set=submitted)
    added[ATTEMPT_VARIABLE] = job.attempt.token
    added["GPUD_RESTARTS"] = str(job.restarts)
    for name in ("TMUX_TMPDIR", "SCREENDIR"):
        if name not in job.options.variables:
            added[name] = socket_folder(job)
    if job.task is not None:
        for name in job.options.variables:
            if name in submitted and is_template(name) and name not in added:
                added[name] = job.task.fill(submitted[name])
        added["GPUD_TASK"] = str(job.task.index)
    if "PYTHONUNBUFFERED" not in submitted:
        added["PYTHONUNBUFFERED"] = "1"
    if job.options.slurm:
        added |= slurm.variables(job, socket_folder(job), added.get("CUDA_VISIBLE_DEVICES", ""))
    ports = _port_variables(job.attempt.port, submitted, added)
    if job.options.slurm and job.options.slurm.by_sbatch:
        ports.pop("MASTER_PORT", None)
    return added | ports


def for_second_command(
    job: Job, of_job: Mapping[str, str], submitted: Mapping[str, str], typed: Collection[str]
) -> dict[str, str]:
    """Return the variables that a second command in a job gets, given those of the job itself.

    It gets ports of its own, or a training in it would join the job's ranks.
    """
    left_out = {*typed, *job.options.variables, *_TORCH_PORTS, "GPUD_PORT"}
    added = {name: value for name, value in of_job.items() if name not in left_out}
    taken = [job.attempt.port] if job.attempt else []
    return added | _port_variables(pick_ports(taken), submitted, added)


def stale_variables(submitted: Mapping[str, str], typed: Collection[str]) -> list[str]:
    """Return the variables that describe where the job was submitted, and would be wrong in it."""
    stale = {*_TERMINAL_VARIABLES, *_JOB_VARIABLES}
    stale |= {name for name in submitted if name.startswith("GPUD_SLURM_")}
    stale |= {name for name in _TORCH_PORTS if not _is_chosen_port(submitted, name)}
    if ATTEMPT_VARIABLE in submitted or "SLURM_JOB_ID" in submitted:
        stale |= {name for name in submitted if name.startswith("SLURM_")} - {"SLURM_CONF"}
        if "LOCAL_RANK" in submitted:
            stale |= {name for name in submitted if name.startswith("TORCHELASTIC_")}
            stale.update(_RANK_VARIABLES)
    return sorted(stale.intersection(submitted).difference(typed))


def socket_folder(job: Job) -> str:
    """Return the job's folder for tmux and screen sockets, so it shares no session with a login."""
    return f"/tmp/gpud-job-{job.id}-{_secret_name(job)[:12]}"


def control_address(job: Job) -> str:
    """Return the abstract socket on which the job's supervisor listens for the daemon."""
    return f"\0gpud-control-{job.id}-{_secret_name(job)[12:36]}"


def pick_ports(taken: Collection[int | None], job: Job | None = None) -> int | None:
    """Return the first of two ports in a row that no other attempt has and nothing listens on."""
    # A service's clients expect to find it in the same place after a restart.
    usual = [_PORTS[job.id % len(_PORTS)]] if job and job.options.service else []
    drawn = (random.choice(_PORTS) for _ in range(64))
    untaken = (port for port in itertools.chain(usual, drawn) if port not in taken)
    return next((port for port in untaken if _is_free(port) and _is_free(port + 1)), None)


def _secret_name(job: Job) -> str:
    """Return a name that nobody else can take first. The token is public, but the spool is not."""
    assert job.attempt is not None
    return hashlib.sha256(f"{job.spool} {job.attempt.token}".encode()).hexdigest()


def _port_variables(
    port: int | None, submitted: Mapping[str, str], added: Mapping[str, str]
) -> dict[str, str]:
    if port is None:
        return {}
    given = {**submitted, **added}
    chosen = {name: given[name] for name in _TORCH_PORTS if _is_chosen_port(submitted, name)}
    rendezvous = next(iter(chosen.values()), str(port + 1))
    return {"GPUD_PORT": str(port)} | {n: rendezvous for n in _TORCH_PORTS if n not in chosen}


def _is_chosen_port(submitted: Mapping[str, str], name: str) -> bool:
    """Return whether the user set this port variable.

    A job submitted from inside another inherits that job's port, which the user never chose.
    """
    outer = submitted.get("GPUD_PORT", "")
    inherited = str(int(outer) + 1) if outer.isdecimal() and len(outer) <= 5 else None
    return submitted.get(name) not in (None, inherited)


def _is_free(port: int) -> bool:
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(("", port))
    except OSError:
        return False
    return True
