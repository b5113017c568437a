"""This is Slurm's `sbatch`. Programs read what it prints on stdout, so that is only the id."""

import os
import re
from typing import Any

from gpud.cli.launch import scripts, submit_job
from gpud.cli.launch.batch import BatchFlags
from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.launch.slurm import getopt, known
from gpud.cli.launch.slurm.job import SlurmJob, options_of
from gpud.cli.launch.slurm.options import SlurmOptions
from gpud.cli.output import console, submit_result
from gpud.model.errors import BadInput
from gpud.presentation import job_text

_HELP = """\
Usage: sbatch [OPTION]... [SCRIPT [ARG]...]

Queue a script in gpud, as Slurm's sbatch would. With no SCRIPT, it is read from
standard input. The options here win over the script's #SBATCH lines.

  -G, --gpus=N, --gres=gpu:N  Use N cards. Without this the job gets none.
  -c, --cpus-per-task=N       Set aside N CPUs for each task.
  -n, --ntasks=N              Let srun start N tasks.
      --mem=SIZE              Set aside this much RAM, like 16G.
  -t, --time=TIME             End after this long, like 90 or 1-12:00:00.
  -J, --job-name=NAME         Give it a name.
  -o, --output=PATH           Write the log here, not to slurm-%j.out.
  -e, --error=PATH            Write standard error to a file of its own.
  -D, --chdir=FOLDER          Run in this folder.
  -a, --array=RANGE           Queue a job for each index, like 0-49%4.
  -d, --dependency=LIST       Wait for afterok:ID, afterany:ID or singleton.
  -b, --begin=WHEN            Start no earlier than this, like 22:00.
  -H, --hold                  Do not start it until it is released.
      --signal=[B:]NAME@S     Warn it S seconds before its time limit.
      --export=LIST           Pass on these variables, or ALL or NONE.
      --wrap=LINE             Run this line with sh, in place of a script.
      --parsable              Print only the id.
      --test-only             Say when it would start, and queue nothing.
  -W, --wait                  Wait for it, and exit with its status.

Each other option of Slurm's is obeyed, is harmless, or is refused by name."""


def main(arguments: list[str]) -> int:
    """Queue the job that the arguments describe, and return the exit status."""
    typed, words = getopt.read(arguments, known.SBATCH)
    given = dict(typed)
    if given.keys() & {"help", "usage", "version"}:
        print(_HELP)
        return 0
    script = _script(given.get("wrap"), words)
    asked = SlurmOptions() if "wrap" in given else options_of(script)
    for options in (_from_variables(), typed):
        asked.outrank()
        for option in options:
            asked.take(*option)
    if "ignore-pbs" not in asked.given and re.search(r"(?m)^#(PBS|BSUB)\s+-", script.text):
        raise BadInput("gpud does not read #PBS or #BSUB lines: to skip them, add --ignore-pbs")
    if "quiet" in asked.given:
        asked.ignored.clear()
    # A typed --output is the way around a script's own paths, and so also around its --error.
    flags = BatchFlags(output=asked.output if "output" in given and "error" not in given else None)
    job = SlurmJob(asked, script, RequestFlags(), flags)

    def print_queued(first: Any) -> None:
        if "parsable" in asked.given:
            print(first["id"], flush=True)
        elif "quiet" not in asked.given:
            print(f"Submitted batch job {first['id']}", flush=True)
        submit_result.warn_of_changed_request(first)
        if first["reason_code"] == "after_failed":
            console.say(job_text.progress(first))

    if "wrap" in given:
        scripts.warn_of_modules("--wrap", script.text)
        command, to_copy = ["/bin/sh", "-c", job.script.preamble + script.text], None
    else:
        command, to_copy = ["sbatch", *words[1:]], job.script
    first = submit_job.queue(command, to_copy, job.resources, job.batch, job, print_queued)
    return _wait(first) if "wait" in asked.given and not job.batch.dry_run else 0


def _script(wrap: str | None, words: list[str]) -> scripts.Script:
    if words[:1] == [":"]:
        raise BadInput("a job has one part in gpud: submit each part around the : by itself")
    if wrap is None:
        return scripts.read_for_sbatch(words[0] if words and words[0] != "-" else None)
    if words:
        raise BadInput("--wrap takes the whole line as one argument, and no script")
    return scripts.Script("wrap", wrap, by_sbatch=True)


def _from_variables() -> list[getopt.Option]:
    found = ((name, os.environ.get(variable)) for variable, name in known.VARIABLES.items())
    options: list[getopt.Option] = []
    for name, value in found:
        if known.SBATCH.values[name] and value:
            options.append((name, value))
        elif not known.SBATCH.values[name] and value not in (None, "0", "no"):
            options.append((name, None))
    return options


def _wait(first: Any) -> int:
    """Wait for the job or its whole array, and return the highest exit code."""
    sweep, codes = first["sweep"] or {"first": first["id"], "last": first["id"]}, []
    for job_id in range(sweep["first"], sweep["last"] + 1):
        job = console.connect().wait(job_id)
        codes.append(job["exit_code"] or int(job["state"] != "succeeded"))
    return max(codes)
