"""This package runs small real jobs that check what gpud assumes of this box's cards.

Start reading at `run.py`, which puts the checks of `checks.py` in order. Each job runs `probe.py`,
and `jobs.py` talks to it. `pausing.py` is the test of `--pause`.
"""
