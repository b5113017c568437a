"""A supervisor runs one attempt, from its claim to its exit record, with or without the daemon.

It is started as `python -I -S supervisor.py [FOLDER | --standby UNIT]`. With no argument it forks
a supervisor for each folder that is named on stdin, and a standby waits for one folder. Both save
Python's start. Its parts are in `supervision/`, and docs/architecture.md describes the files in
the folder. Start reading at `supervise`, in `supervision/attempt.py`. That is not in this file,
which Python compiles at every start.

The daemon sends SIGUSR1 to stop the job, and SIGUSR2 to preempt it. SIGTERM comes from anyone
else, such as a shutdown. All other requests come through the control socket.
"""

import os
import sys

if __name__ == "__main__":
    # With -I and -S, Python knows only the standard library.
    sys.path.append(os.path.normpath(f"{__file__}/../../.."))

from gpud.runner.supervision.attempt import stand_by, supervise
from gpud.runner.supervision.forker import fork_for_next_folder

if __name__ == "__main__":
    if sys.argv[1:2] == ["--standby"]:
        stand_by(sys.argv[2])
    elif attempt := sys.argv[1] if len(sys.argv) > 1 else fork_for_next_folder():
        supervise(attempt)
    os._exit(0)  # There is nothing to tear down, and the next job needs the processor.
