"""This is `srun`. In a job it starts tasks. Anywhere else it is a `gpud run` that starts them."""

import os
import sys

from gpud.cli.launch.slurm import getopt, known
from gpud.cli.launch.slurm.getopt import Option
from gpud.cli.launch.slurm.options import SlurmOptions
from gpud.cli.slurm import messages, step
from gpud.model.errors import BadInput, Refused

_USAGE = """srun [-n TASKS] [--gres=gpu:N | -G N | --gpus-per-task N] [-c CPUS] [--mem SIZE]
            [-t TIME] [-J NAME] [-D DIR] [-o FILE] [-e FILE] [-i FILE] [--export NAMES]
            [--pty] [-l] [-K] [-W SECONDS] [--jobid ID] [--overlap] COMMAND [ARG]..."""
_OWN = """
    exact help,h input,i= jobid= kill-on-bad-exit,K=? label,l mpi= overlap pty=? quiet,Q
    unbuffered,u usage wait,W=
"""
_HARMLESS = """
    accel-bind= bcast=? bcast-exclude= compress=? cpu-bind= cpu_bind= disable-status,X interactive
    no-allocate,Z preserve-env,E quit-on-interrupt relative,r= send-libs=? slurmd-debug= threads,T=
"""
# This is found before --chdir can change what a relative path means.
_OWN_PATH = os.path.abspath(sys.argv[0])
_IN_A_SCRIPT = "put it into a script, and give that to sbatch"
_REFUSED = {
    "epilog= prolog= task-epilog= task-prolog=": "run those programs from a script",
    "multi-prog": "choose the program by $SLURM_PROCID in a script",
    "het-group=": "a job runs on one box",
    "immediate,I=? test-only": "`gpud submit --dry-run` says when a job would start",
    "x11=?": "a job has your $DISPLAY anyway, so leave it out",
    "begin,b= dependency,d= hold,H nice=? signal=": _IN_A_SCRIPT,
}
_TABLE = getopt.table(" ".join((known.SHARED, _OWN, _HARMLESS, *_REFUSED)))
# These concern the tasks, so a job that srun queues passes them on to the srun inside it.
_OF_TASKS = (
    *("cpus-per-task", "error", "export", "gpu-bind", "gpus-per-task", "input", "kill-on-bad-exit"),
    *("label", "ntasks-per-gpu", "open-mode", "output", "pty", "unbuffered", "wait"),
    "tres-per-task",
)


def main(words: list[str]) -> int:
    options, command = getopt.read(words, _TABLE)
    asked = _read(options)
    if not command:
        raise BadInput("No command given to execute.")
    if asked.chdir:
        _enter(asked.chdir)
    own = os.environ.get("GPUD_JOB_ID") if "GPUD_ATTEMPT" in os.environ else None
    if (job_id := asked.given.get("jobid") or own) is None:
        return _in_new_job(asked, options, command)
    if job_id == own:
        return step.run(asked, command)
    return _in_other_job(job_id, asked, options, command)


def _read(options: list[Option]) -> SlurmOptions:
    asked = SlurmOptions()
    for name, value in options:
        if name in ("help", "usage"):
            messages.show_usage(_USAGE)
        for spec, instead in _REFUSED.items():
            if name in getopt.table(spec).values:
                raise messages.unsupported(f"--{name} for srun", instead)
        if name == "input":
            asked.given[name] = value  # Only sbatch refuses this.
        else:
            asked.take(name, value)
    asked.check_one_node()
    if asked.given.get("pty"):
        raise messages.unsupported("a path after --pty", "leave the path out")
    # Inside a job, --exclusive keeps a step's cards for it.
    asked.ignored = [name for name in asked.ignored if name != "--exclusive"]
    if "quiet" not in asked.given:
        messages.name_ignored("srun", asked.ignored)
    return asked


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise Refused(f"--chdir: cannot enter {folder}: {error.strerror}") from None


def _in_new_job(asked: SlurmOptions, options: list[Option], command: list[str]) -> int:
    # An srun inside a job needs none of these.
    from gpud.cli.launch import containers, invocation
    from gpud.cli.launch.foreground import run_in_foreground
    from gpud.cli.launch.slurm.request import with_card_type

    step.check(asked, asked.tasks)
    flags = asked.resources()
    flags.gpus = flags.gpus or 0
    asked.ignored = ["--exclusive"] if "exclusive" in asked.given else []
    flags = with_card_type(flags, asked, in_lab=False)
    messages.name_ignored("srun", asked.ignored)
    program = invocation.prepare(command, None, terminal=os.isatty(0))
    name = asked.name or program.name
    # The runner knows a container by the job's own command.
    if not containers.unwrap(program.command) or asked.tasks > 1:
        program = program._replace(command=_inner_command(asked, options, program.command))
    variables = {
        "GPUD_SLURM_TASKS": str(asked.tasks),
        "SLURM_JOB_NAME": asked.name or os.path.basename(command[0]),
        "SLURM_SUBMIT_DIR": os.getcwd(),
    }
    notify = bool(asked.events)
    return run_in_foreground(
        program.with_variables(variables), flags.to_request(), name, notify=notify
    )


def _in_other_job(word: str, asked: SlurmOptions, options: list[Option], command: list[str]) -> int:
    from gpud.cli.launch import invocation
    from gpud.cli.launch.second_command import run_in_job
    from gpud.cli.slurm import jobs

    if not (named := jobs.by_ids([word])[word]):
        raise Refused(f"Invalid job id specified: {word}")
    program = invocation.prepare(command, None, terminal=os.isatty(0))
    inner = _inner_command(asked, options, program.command, "gres", "gpus", "time")
    return run_in_job(program._replace(command=inner), named[0]["id"])


def _inner_command(
    asked: SlurmOptions, options: list[Option], command: list[str], *more: str
) -> list[str]:
    passed = [
        f"--{name}" if value is None else f"--{name}={value}"
        for name, value in options
        if name in (*_OF_TASKS, *more)
    ]
    return [_OWN_PATH, f"--ntasks={asked.tasks}", "--overlap", "--quiet", *passed, "--", *command]
