"""Starts daemons by forking a process that has already imported gpud.

Imports take nearly all of the second of CPU time that `gpud serve` needs to start, and the tests
start hundreds of daemons. A forked daemon is still a process of its own, which runs `main()` with
its own arguments and environment. Only its command line and environment in /proc differ.

This file is also the server's program. The server answers each line of JSON with another.
"""

import atexit
import contextlib
import ctypes
import functools
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
import time

_PR_SET_PDEATHSIG = 1
_IMPORTED_AHEAD = (
    *("gpud.cli.main", "gpud.cli.app", "gpud.server.serve", "gpud.server.assemble"),
    *("alembic.command", "alembic.config", "sqlalchemy.dialects.sqlite"),
    *("psycopg", "gpud.daemon.lab.lab", "gpud.daemon.lab.outgoing"),
)


class ForkServer:
    """The tests' connection to one running fork server."""

    def __init__(self, python):
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [python, "-I", __file__],
            env={"LANG": "C.UTF-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def start(self, arguments, env, log):
        """Run `gpud ARGUMENTS` in a new process that appends its output to the file `log`."""
        pid = self.ask(arguments=list(map(str, arguments)), env=env, log=str(log))
        return ForkedProcess(self, pid)

    def ask(self, **request):
        with self._lock:
            print(json.dumps(request), file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline()
        assert answer, "the fork server has stopped: its error is in the captured stderr"
        return json.loads(answer)

    def close(self):
        self._process.kill()
        self._process.wait()


class ForkedProcess:
    """A child of the fork server, with the methods of `subprocess.Popen` that the tests use."""

    def __init__(self, server, pid):
        self._server = server
        self.pid = pid
        self.returncode = None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._server.ask(poll=self.pid)
        return self.returncode

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("gpud", timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        # The server reaps a child only when it is polled, so the pid cannot have been reused.
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def for_python(python):
    """Return the fork server that runs on this interpreter, and start it if need be."""
    server = ForkServer(python)
    atexit.register(server.close)
    return server


def _serve():
    """Answer requests. This returns only in a new child, with the request that made it."""
    for line in sys.stdin:
        request = json.loads(line)
        if "poll" in request:
            ended, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        else:
            answer = os.fork()
            if answer == 0:
                return request
        print(json.dumps(answer), flush=True)
    sys.exit()


def _run_gpud(arguments, env, log):
    # The server ends with pytest, so an interrupted run leaves no forked daemon behind.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    with open(os.devnull) as nothing, open(log, "a") as output:
        os.dup2(nothing.fileno(), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["gpud", *arguments]
    importlib.import_module("gpud.cli.main").main()


if __name__ == "__main__":
    for module in _IMPORTED_AHEAD:
        # A daemon that needs a module which cannot be imported says so in its own log.
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    # A child's garbage collector would otherwise touch, and so copy, all that was imported.
    gc.freeze()
    _run_gpud(**_serve())
