"""This package reads Slurm's options, from #SBATCH lines and from the commands of Slurm.

Start at `wishes.py`. `getopt.py` and `directives.py` find the options, `known.py` lists them, and
`values.py` reads their values. Nothing here calls the daemon.
"""
