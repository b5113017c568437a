"""`gpud run --in JOB` starts a second command on the cards of a running job."""

import json
import os
import signal

from gpud.runner.supervision.command import Command, take_signals
from gpud.runner.supervision.memory import limited_cgroup, own_cgroup
from gpud.runner.supervision.system import SIGNALS, close_all_but, libc, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


PR_SET_PDEATHSIG = 1


class SecondCommand(Command):
    """This runs in a child of the job's supervisor, which puts it behind the same fence."""

    def make_cgroup(self) -> str:
        """Return a cgroup beside the job's, so that running out of memory here spares the job."""
        return limited_cgroup(f"{os.path.dirname(own_cgroup())}/second", self.order["memory"])


def start_second_command(job_order: "dict[str, Any]", own_order: int, context: int) -> int:
    """Fork a process that runs a second command, and return its pid. SIGUSR1 stops it.

    The file `own_order` has the keys in which its order differs from the job's, and the file
    `context` has its environment.
    """
    supervisor = os.getpid()
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        if (pid := os.fork()) == 0:
            _run(supervisor, job_order, own_order, context)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return pid


def _run(supervisor: int, order: "dict[str, Any]", own_order: int, context: int) -> "NoReturn":
    try:
        # Without the supervisor, the daemon could not tell this command from the job's own.
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
        if os.getppid() != supervisor:
            os._exit(0)
        order = order | json.loads(read(f"/proc/self/fd/{own_order}"))
        close_all_but(context)
        signals = take_signals()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        own = {"second": True, "spool": f"/proc/self/fd/{context}", "code_check": None}
        command = SecondCommand("", order | own, signals)
        command.tell_caller(json.dumps(command.run()).encode())
    finally:
        os._exit(0)
