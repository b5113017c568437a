"""`gpud rerun` queues finished jobs again."""

import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Annotated

from gpud.cli import options
from gpud.cli.flags import Flag
from gpud.cli.launch import git_state, invocation, scripts, snapshot
from gpud.cli.launch.change_flags import ChangeFlags
from gpud.cli.output import console, submit_result
from gpud.client import Client, is_final, programs
from gpud.model.errors import BadInput, Refused
from gpud.model.formats.documents import JobJson
from gpud.model.formats.quantities import parse_ids
from gpud.model.formats.text import from_wire, to_text
from gpud.model.jobs.naming import ssh_line
from gpud.model.jobs.reruns import describe_left_out
from gpud.presentation import job_text


def rerun(
    resources: ChangeFlags,
    ids: options.Ids = None,
    failed: Annotated[
        bool, Flag("--failed", help="Run only the jobs that have not succeeded.")
    ] = False,
    whole: options.Whole = False,
    as_json: options.AsJson = False,
) -> None:
    """Queue finished jobs again, and print the new ids.

    Each job keeps its command, directory and options, except those that you give here. Write `none`
    to remove one. The jobs get your current environment, so activate their venv first. With
    --failed, a job is left out if a rerun of it has succeeded, or is still waiting or running.

    \b
    Examples:
      gpud rerun 12
      gpud rerun --failed 41-80 --time 4h --gpu-mem 40G
    """
    changes = resources.to_changes(whole=whole)
    if not (wanted := options.job_ids(ids)):
        raise BadInput("name the jobs to run again, as in `gpud rerun 12`")
    client = console.connect()
    # The daemon refuses the other jobs or leaves them out, so they need no check here.
    jobs = [job for job in client.show_many(wanted) if job["cwd"] and is_final(job)]
    jobs = [job for job in jobs if not failed or job["state"] != "succeeded"]
    env = invocation.environment()
    moved = programs.moved(jobs, {to_text(name): to_text(value) for name, value in env.items()})
    for job in {_setup_of(job): job for job in jobs}.values():
        _check(job, moved)
        env |= {name.encode(): from_wire(value) for name, value in _script_variables(job).items()}
    folders = {job["cwd"] for job in jobs if job["cwd"]}
    states = {folder: state for folder in folders if (state := git_state.state(folder))}
    first = client.rerun(wanted, failed=failed, env=env, code=states, programs=moved, **changes)
    _print_result(client, first, as_json=as_json)
    left_out = {job_id for group in first.get("left_out", ()) for job_id in group["ids"]}
    _warn_of_other_programs(first, [job for job in jobs if job["id"] not in left_out], moved)
    console.note_simulation(client)


def _check(job: JobJson, moved: Mapping[str, str]) -> None:
    """Refuse a job that could not even start."""
    if not os.path.isdir(from_wire(job["cwd"] or "")):
        if job["remote"] and job["host"]:
            there = ssh_line(job["host"], "rerun", job["id"])
            raise Refused(f"job {job['id']} ran in a directory on another box\nRun: {there}")
        raise Refused(f"job {job['id']} ran in {job['cwd']}, which is gone: submit it again")
    program = snapshot.unwrap(job["command"] or [])[0]
    for path in job.get("programs") or ():
        if moved.get(path) == "" and os.path.basename(path) == program and not job["remote"]:
            raise Refused(
                f"job {job['id']} ran {path}, and there is no program {program!r} on your PATH\n"
                "Activate the venv or conda environment from which you submitted it"
            )


def _print_result(client: Client, first: JobJson, *, as_json: bool) -> None:
    if as_json:
        console.print_json(client.show_many(parse_ids([job_text.ids(first)])))
        submit_result.warn_of_changed_request(first)
    else:
        submit_result.print_queued(first)
    for group in first.get("left_out", ()):
        console.say(describe_left_out(group["ids"], group["reason"]))


def _warn_of_other_programs(
    first: JobJson, originals: Sequence[JobJson], moved: Mapping[str, str]
) -> None:
    used = {path for job in originals for path in job.get("programs") or ()}
    if changed := [path for path in moved if path in used]:
        heading = "WARNING: the rerun does not get the same program."
        print(console.paint(heading, "red", sys.stderr), file=sys.stderr)
        for path in changed:
            console.say(f"{programs.describe(path, moved[path])}.")
        console.say(
            f"If that is a mistake, run `gpud cancel {job_text.ids(first)}`, activate the right "
            "venv or conda environment, and rerun again."
        )


def _setup_of(job: JobJson) -> Hashable:
    """Return all that the checks depend on, so that a large sweep is checked only once."""
    return job_text.ids(job), job["cwd"], _script_of(job), *(job.get("programs") or ())


def _script_of(job: JobJson) -> str | None:
    return scripts.copied_by(job["command"] or [])


def _script_variables(job: JobJson) -> dict[str, str]:
    """Return the variables that hold a new copy of the job's script, if it ran one."""
    if (path := _script_of(job)) is None:
        return {}
    cwd = job["cwd"] or ""
    whole_path = os.path.join(cwd, path)
    script = scripts.find(whole_path)
    # Only sbatch takes a script with any name, or runs a copy from a file.
    by_sbatch = script is None or scripts.runs_from_a_file(job["command"] or [])
    if by_sbatch and job.get("slurm") and os.path.isfile(whole_path):
        script = scripts.read_for_sbatch(whole_path)
    if script is None or script.why_not_copied:
        raise Refused(f"job {job['id']}'s {path} is gone or cannot be copied: submit it again")
    if job.get("slurm") or not script.is_for_slurm:
        return script.variables
    # A job of an earlier release has no terms from which the daemon could set these.
    found = {"SLURM_SUBMIT_DIR": cwd}
    if job["task"] is not None and "task" in (job["task"]["values"] or {}):
        found["SLURM_ARRAY_TASK_ID"] = "{task}"
    if cpus := job["request"]["cpus"]:
        found["SLURM_CPUS_PER_TASK"] = str(cpus)
    return script.variables | found
