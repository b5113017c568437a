"""Slurm's commands are links to `gpud`, which knows by its name which of them it is to be.

Start at `entry.py`. Each command has a module of its name. `jobs.py` finds jobs by Slurm's ids,
`fields.py` describes them in Slurm's words, and `step.py` and `tasks.py` run the tasks of `srun`.
"""

COMMANDS = ("sbatch", "srun", "squeue", "sacct", "scancel", "sinfo", "scontrol")
