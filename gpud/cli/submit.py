from typing import Annotated

import typer

from gpud.cli import console, invocation, options, words
from gpud.client import Client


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
) -> None:
    """Queue a job and print its id.

    It runs as you, in this directory and environment. gpud's options end where the command begins.

    \b
    Examples:
      gpud submit python train.py --lr 0.01
      gpud submit --gpus 2 --time 12h torchrun --nproc-per-node 2 train.py
      gpud submit --mig 1g.10gb WANDB_MODE=offline python eval.py
      gpud submit -c 'python prepare.py && python train.py'
      gpud logs -f "$(gpud submit python train.py)"
    """
    request = options.request(gpus, mig, gpu_mem, model, card, cpus, mem, time)
    program = invocation.prepare(command, shell_line)
    if output is not None:
        invocation.check_output(output)
    client = Client()
    job = client.submit(
        program.command, request, name=name, output=output, reservation=inside, env=program.env
    )
    console.print_id(job)
    console.say(words.progress(job))
    invocation.point_out_reservation(client, job)
    console.note_simulation(client)
