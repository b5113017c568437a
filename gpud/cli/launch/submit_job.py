"""Any verb can queue a batch job with `submit_job`."""

import os
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpud.cli.launch import containers, invocation, scripts
from gpud.cli.launch.batch import BatchFlags
from gpud.cli.launch.mistakes import find_mistakes
from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.output import console, submit_result
from gpud.client import is_final
from gpud.model.errors import BadInput
from gpud.model.options import Options
from gpud.model.sweep import Spread, is_template, placeholders
from gpud.presentation import job_text

if TYPE_CHECKING:
    from gpud.cli.launch.slurm.job import SlurmJob

# With less, the script that asks the engine to stop it would be killed before it has asked.
_TIME_TO_STOP_A_CONTAINER = 5.0


def submit_job(
    command: list[str] | None,
    resources: RequestFlags,
    batch: BatchFlags,
    print_queued: Callable[[Any], None] = submit_result.print_queued,
) -> None:
    """Check the command and its flags, queue the job or the sweep, and print any warnings.

    `print_queued` is given the job's JSON as soon as it is queued. For a sweep it gets the first.
    """
    slurm = None
    if (script := invocation.script_in(command)) and script.is_for_slurm:
        from gpud.cli.launch.slurm.job import for_submit  # Few submits need it.

        slurm = for_submit(script, resources, batch)
        script, resources, batch = slurm.script, slurm.resources, slurm.batch
    elif script:
        batch = replace(batch, name=batch.name or os.path.basename(script.path))
    queue(command, script, resources, batch, slurm, print_queued)


def queue(
    command: list[str] | None,
    script: scripts.Script | None,
    resources: RequestFlags,
    batch: BatchFlags,
    slurm: "SlurmJob | None",
    print_queued: Callable[[Any], None],
) -> Any:
    """Do that, once any options of Slurm's have become flags. Return the daemon's answer."""
    if slurm is None:
        resources.to_request()  # A mistyped flag is reported before anything else.
    if script:
        scripts.warn_of_differences(script)
    sweep, env = batch.to_sweep(), slurm.environment() if slurm else None
    program = invocation.prepare(command, batch.shell_line, sweep, script, env=env)
    program = program.with_variables(script.variables if script else {})
    client, options = console.connect(), batch.to_options(program.variables)
    if containers.unwrap(program.command):
        options = _for_container(options)
    name = batch.name or (None if batch.from_file else program.name)
    by_sbatch = slurm is not None and slurm.script.by_sbatch
    warnings = list(find_mistakes(program, sweep, batch, script, by_sbatch=by_sbatch))
    if slurm:
        warnings += slurm.check_logs(program.command, sweep)
        options = slurm.with_terms(options, sweep)
    elif batch.output is not None:
        from gpud.cli.launch import log_check  # This is imported late, since few submits need it.

        warnings += log_check.check(batch.output, name, program.command, sweep, options.host)
    with ExitStack() as stack:
        words = program.command
        if batch.snapshot:
            from gpud.cli.launch import snapshot

            words = stack.enter_context(snapshot.take(words, keep=not batch.dry_run))

        def send(flags: RequestFlags) -> Any:
            return client.submit(
                words,
                flags.to_request(),
                name=name,
                output=batch.output,
                reservation=batch.reservation,
                options=options,
                sweep=sweep,
                env=program.env,
                dry_run=batch.dry_run,
            )

        answer = slurm.send(send) if slurm else send(resources)
    if batch.dry_run:
        submit_result.print_dry_run(answer, _as_lines(answer["commands"], program, sweep))
    else:
        print_queued(answer)
        submit_result.warn_of_unused_reservation(client, answer)
    if resources.time is None:
        submit_result.warn_of_default_time(answer, None)
    for warning in warnings:
        console.say(f"Warning: {warning}")
    if warnings and not batch.dry_run and not is_final(answer):
        console.say(f"If that is a mistake, run `gpud cancel {job_text.ids(answer)}`.")
    console.note_simulation(client)
    return answer


def _for_container(options: Options) -> Options:
    """Refuse the signals that would reach only the engine's client, and not the container."""
    if options.pausable:
        raise BadInput("gpud cannot pause a container: remove --pausable")
    if options.warn:
        raise BadInput("--warn does not reach a container: remove it, and save at each stop")
    if options.signal not in (None, "TERM"):
        raise BadInput("--signal does not reach a container: use its own --stop-signal instead")
    if options.grace is None:
        return options
    return replace(options, grace=max(options.grace, _TIME_TO_STOP_A_CONTAINER))


def _as_lines(
    commands: list[list[str]], program: invocation.Invocation, sweep: Spread | None
) -> list[str]:
    """Return the first jobs' commands as typed, each after the variables that it fills in."""
    from gpud.cli.launch.original_command import as_typed

    if sweep is None:
        return list(map(as_typed, commands))
    templates = {
        name: value
        for name, value in program.typed_values().items()
        if is_template(name) and sweep.names.intersection(placeholders(value))
    }
    lines = []
    for command, task in zip(commands, sweep.tasks(), strict=False):
        variables = (f"{name}={shlex.quote(task.fill(value))}" for name, value in templates.items())
        lines.append(" ".join([*variables, as_typed(command)]))
    return lines
