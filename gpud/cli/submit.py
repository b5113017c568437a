from typing import Annotated

import typer

from gpud.cli import batch, console, invocation, options, receipt


def submit(
    command: options.Command = None,
    gpus: options.Gpus = None,
    mig: options.Mig = None,
    gpu_mem: options.GpuMem = None,
    model: options.Model = None,
    card: options.Cards = None,
    cpus: options.Cpus = None,
    mem: options.Mem = None,
    time: options.Time = None,
    name: options.Name = None,
    output: Annotated[
        str | None, typer.Option("--output", metavar="PATH", help="Append the log to this file.")
    ] = None,
    shell_line: options.ShellLine = None,
    inside: options.Inside = None,
    array: batch.Array = None,
    grid: batch.Grid = None,
    at_once: batch.AtOnce = None,
    after: batch.After = None,
    retries: batch.Retries = 0,
    priority: batch.Priority = 0,
    preemptible: batch.Preemptible = False,
    signal: batch.Signal = None,
    grace: batch.Grace = None,
    dry_run: options.DryRun = False,
) -> None:
    """Queue a job and print its id.

    It runs as you, in this directory and environment. gpud's options end where the command begins.

    \b
    Examples:
      gpud submit python train.py --lr 0.01
      gpud submit --gpus 2 --time 12h torchrun --nproc-per-node 2 train.py
      gpud submit --mig 1g.10gb WANDB_MODE=offline python eval.py
      gpud submit -c 'python prepare.py && python train.py'
      gpud submit --grid lr=0.1,0.01 --at-once 2 python train.py --lr {lr}
      gpud submit --after 12-13 python plot.py
      gpud logs -f "$(gpud submit python train.py)"
    """
    request = options.request(gpus, mig, gpu_mem, model, card, cpus, mem, time)
    sweep = batch.spread(array, grid, at_once)
    preemption = batch.preemption(preemptible, signal, grace)
    program = invocation.prepare(command, shell_line, sweep)
    if output is not None:
        invocation.check_output(output, sweep)
    client = console.connect()
    answer = client.submit(
        program.command,
        request,
        name=name,
        output=output,
        reservation=inside,
        options=batch.options(program, after, retries, priority, preemption),
        sweep=sweep,
        env=program.env,
        dry_run=dry_run,
    )
    if dry_run:
        receipt.rehearsed(answer)
    else:
        receipt.queued(answer)
        invocation.point_out_reservation(client, answer)
    receipt.point_out_default_time(answer, request.time_limit)
    batch.point_out_unused(sweep, program)
    console.note_simulation(client)
