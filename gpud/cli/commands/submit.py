"""`gpud submit` queues a batch job."""

from gpud.cli.launch.batch import BatchFlags
from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.launch.submit_job import submit_job
from gpud.cli.options import Command


def submit(resources: RequestFlags, batch: BatchFlags, command: Command = None) -> None:
    """Queue a job and print its id.

    The job runs as you, in your current directory and with your current environment. Put gpud's
    options before the command. If the command is a shell script, gpud copies the script now and
    reads its #SBATCH lines. In a sweep, each job gets its own value in place of {task} or {NAME}.

    \b
    Examples:
      gpud submit python train.py --lr 0.01
      gpud submit --gpus 2 --time 12h torchrun --nproc-per-node 2 train.py
      gpud submit job.sh
      gpud submit -c 'python prepare.py && python train.py'
      gpud submit --shared --gpu-mem 8G python small.py
      gpud submit --mig 1g.10gb WANDB_MODE=offline python eval.py
      gpud submit --grid lr=0.1,0.01 --at-once 2 python train.py --lr {lr}
      gpud submit --array 0-9 --output 'sweep-%A/{task}.log' ./run {task}
      gpud submit --time 1d --warn 5m --signal USR1 --requeue python train.py
      gpud submit --from commands.txt --fail-fast 3
      gpud submit --host any python train.py
      gpud submit --after 12-13 python plot.py
      gpud logs -f "$(gpud submit python train.py)"
    """
    submit_job(command, resources, batch)
