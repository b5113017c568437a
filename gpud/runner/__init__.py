"""This package starts, fences and stops jobs, and takes them over from an earlier daemon.

Start reading at `runner.py`, the daemon's side. It writes an order (`order.py`) into the attempt's
folder (`folder.py`), and has a launcher (`systemd.py` or `plain.py`) start `supervisor.py`, which
runs the job and outlives the daemon. Its parts are in `supervision/`, and `control.py` sends it
requests. Under systemd, `standby.py` has the next one started in advance. `pausing.py`
pauses and resumes a job that lends its card.
"""
