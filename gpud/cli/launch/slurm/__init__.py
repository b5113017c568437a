"""This package turns Slurm's options, from #SBATCH lines or from its commands, into a job.

Start at `job.py`. `getopt.py` and `directives.py` find the options, `known.py` lists them,
`values.py` reads their values, and `options.py` collects them.
"""
