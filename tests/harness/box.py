"""Runs a real daemon in a scratch folder, and reaches it in the ways that a user would."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from gpud.client import Client
from gpud.model.request import Request
from tests.harness import fork_server
from tests.harness.waiting import TIMEOUT, read_line, until

GPUD = (sys.executable, "-m", "gpud")
SETTINGS = {
    "gpus": {"poll_interval": '"0.1s"'},
    "jobs": {"launcher": '"plain"'},
    "idle": {"terminals": "false"},
}
# A command prints this when its answer is late, as any answer can be on a busy machine.
WAITING = "(Waiting for the daemon to answer. If this lasts, run `gpud doctor`.)\n"
# Every process of a box inherits this variable, by which `Box.processes` finds it.
_MARK = "GPUD_TEST_BOX"


class Box:
    """One machine in a test: its config, its state folder, its daemon and its users' work folder.

    Set `cards`, `driver` or `command`, and call `configure`, before `start`.
    """

    def __init__(self, folder, gpud=GPUD):
        self.folder = folder
        self.command = gpud
        self.state = folder / "state"
        self.work = folder / "work"
        self.config = folder / "config.toml"
        self.log = folder / "daemon.log"
        self.socket = folder / "gpud.sock"
        self.work.mkdir()
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "HOME": str(self.work),
            "LANG": "C.UTF-8",
            "GPUD_SOCKET": str(self.socket),
            _MARK: str(folder),
        }
        if "LD_LIBRARY_PATH" in os.environ:
            self.env["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        self.client = Client(str(self.socket))
        self.cards = "2xRTX3090"
        self.driver = None
        self.process = None
        self.address = "127.0.0.1:0"
        self._daemons = []
        self._children = []
        self._demos = []
        self.configure()

    def configure(self, **sections):
        """Write the config file: SETTINGS and these sections, whose values are TOML text."""
        lines = []
        for name in SETTINGS | sections:
            values = SETTINGS.get(name, {}) | sections.get(name, {})
            lines += [f"[{name}]", *(f"{key} = {value}" for key, value in values.items())]
        self.config.write_text("\n".join(lines) + "\n")

    def serve_arguments(self):
        cards = () if self.driver or not self.cards else ("--simulate", self.cards)
        return (
            "serve",
            "--config",
            self.config,
            "--state-dir",
            self.state,
            "--listen",
            self.address,
            *cards,
        )

    def start(self, *, wait=True, wrapper=(), env=None, fork=True):
        """Start the daemon, and return the box.

        An ordinary start goes through the fork server, which is much quicker. A start with any
        of these options, or with a `command` of the test's own, runs the real command.
        """
        seen = len(self.logged())
        variables = self.env | (self.driver.env if self.driver else {}) | (env or {})
        python = self._python_of_command()
        if fork and python and wait and not wrapper and not env:
            server = fork_server.for_python(python)
            self.process = server.start(self.serve_arguments(), variables, self.log)
        else:
            with self.log.open("ab") as log:
                self.process = subprocess.Popen(
                    [*wrapper, *self.command, *self.serve_arguments()],
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )

        self._daemons.append(self.process)

        def announced():
            assert self.process.poll() is None, self.logged()
            return re.search(r"metrics at https?://(\S+)/metrics", self.logged()[seen:])

        if wait:
            self.address = until(announced)[1]
        return self

    def start_demo(self):
        """Start `gpud demo`, point the box at it, and return its process."""
        self.env.setdefault("TMPDIR", str(self.folder))
        self.env.setdefault("XDG_RUNTIME_DIR", str(self.folder))  # The demo puts its socket there.
        arguments = "demo", "--listen", "127.0.0.1:0"
        demo = self.spawn(*self.command, *arguments, stdout=subprocess.PIPE, text=True)
        self._demos.append(demo)
        welcome = ""
        while "Ctrl-C" not in welcome:
            line = demo.stdout.readline()
            assert line
            welcome += line
        self.address = re.search(r"http://(\S+)/metrics", welcome)[1]
        self.env |= dict(re.findall(r"export (GPUD_SOCKET)=(\S+)", welcome))
        return demo

    def stop(self, number=signal.SIGTERM):
        """Send the daemon this signal, and return its exit status."""
        self.process.send_signal(number)
        return self.process.wait(TIMEOUT)

    def kill(self):
        self.stop(signal.SIGKILL)

    def logged(self):
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def gpud(self, *arguments, status=0, user=None, env=None, **options):
        """Run `gpud ARGUMENTS` to its end, and check its exit status unless `status` is None."""
        options = {"cwd": self.work, "text": True, "timeout": TIMEOUT} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(
            [*self.command, *arguments], capture_output=True, **self._as_user(user, env), **options
        )
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        assert "Traceback" not in str(done.stderr)
        if isinstance(done.stderr, str):
            done.stderr = done.stderr.replace(WAITING, "")
        return done

    def spawn(self, *command, user=None, env=None, **options):
        """Start any program in the background. It is killed when the box is closed."""
        options = {"cwd": self.work, "stdin": subprocess.DEVNULL} | options
        self._children.append(subprocess.Popen(command, **self._as_user(user, env), **options))
        return self._children[-1]

    def submit(self, line="true", *, reservation=None, options=None, sweep=None, **request):
        """Queue a shell line through the client, which is quicker than `gpud`. Return its id."""
        return self.client.submit(
            ["sh", "-c", line],
            Request(**request),
            cwd=self.work,
            env=self.env,
            reservation=reservation,
            options=options,
            sweep=sweep,
        )["id"]

    def reserve(self, time_limit=3600, start=None, **request):
        return self.client.reserve(Request(time_limit=time_limit, **request), start=start)["id"]

    def hold(self, name, then="exit 0", **request):
        """Queue a job that runs until `let_go(name)` and then runs `then`. Return its id."""
        return self.submit(gated(name, then), **request)

    def pid_of(self, name):
        """Wait until the job made by `hold(name)` runs, and return the pid of its shell."""
        return int(read_line(self.work / f"{name}.pid"))

    def let_go(self, name):
        (self.work / f"{name}.go").touch()

    def show(self, job_id):
        return self.client.show(job_id)

    def state_of(self, job_id):
        return self.show(job_id)["state"]

    def finished(self, job_id):
        """Wait until the job has ended, and return its JSON."""
        job = self.client.wait(job_id, timeout=TIMEOUT)
        assert job["finished_at"], job
        return job

    def started(self, job_id):
        """Wait until the job has started, and return its JSON."""
        job = self.client.wait(job_id, until="started", timeout=TIMEOUT)
        assert job["started_at"], job
        return job

    def output(self, job_id):
        """Wait until the job has ended, and return its log."""
        return Path(self.finished(job_id)["log"]).read_text()

    def card(self, index):
        return next(card for card in self.client.status()["cards"] if card["index"] == index)

    def get(self, path):
        """Return the page that the daemon's TCP listener serves at this path."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.address}{path}", timeout=TIMEOUT) as answer:
            return answer.read().decode()

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics"))
        return [sample for family in families for sample in family.samples]

    def series(self, metric, **labels):
        samples = self.samples()
        return [s for s in samples if s.name == metric and labels.items() <= s.labels.items()]

    def metric(self, metric, **labels):
        """Return the value of the one series that has these labels, or None if none has."""
        found = self.series(metric, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def processes(self):
        """Return every live process that this box started, with its `info["cmdline"]`."""
        # /proc shows a forked daemon with the fork server's environment, which lacks the mark.
        daemons = {daemon.pid for daemon in self._daemons if daemon.poll() is None}
        mark = f"{_MARK}={self.folder}\0".encode()
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if pid in daemons or mark in Path(f"/proc/{pid}/environ").read_bytes():
                    process = psutil.Process(pid)
                    process.info = {"cmdline": process.cmdline()}
                    found.append(process)
        return found

    def close(self):
        """Kill all of the box's processes, and check that its daemon logged no traceback."""

        def kill_all():
            found = self.processes()
            for process in found:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            return not found

        # A demo's jobs lack the mark, and a paused one would never end. The demo ends them.
        for demo in self._demos:
            demo.terminate()
            demo.wait(TIMEOUT)
        until(kill_all)
        for child in (*self._daemons, *self._children):
            child.kill()
            child.wait()
        self._remove_socket_folders()
        assert "Traceback" not in self.logged(), self.logged()

    def _remove_socket_folders(self):
        """Remove the folders in /tmp that the supervisors would have removed, had they lived."""
        for order in self.state.glob("attempts/*/order.json"):
            # Some tests damage these files.
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                os.rmdir(json.loads(order.read_text())["socket_folder"])

    def _python_of_command(self):
        """Return the interpreter that `command` runs gpud on, or None if it does anything more."""
        if self.command == GPUD:
            return sys.executable
        if len(self.command) == 1 and Path(self.command[0]).name == "gpud":
            return str(Path(self.command[0]).with_name("python"))
        return None

    def _as_user(self, user, env):
        if user is None:
            return {"env": self.env | (env or {})}
        return {
            "env": self.env | {"HOME": user.pw_dir, "PATH": "/usr/bin:/bin"} | (env or {}),
            "user": user.pw_uid,
            "group": user.pw_gid,
            "extra_groups": os.getgrouplist(user.pw_name, user.pw_gid),
        }


def next_message(stderr):
    """Return a spawned command's next line, as text, unless that only says that it is waiting."""
    line = os.fsdecode(stderr.readline())
    return next_message(stderr) if line == WAITING else line


def gated(name, then="exit 0"):
    """Return a shell line that writes NAME.pid, waits for NAME.go to exist and then runs `then`."""
    return f"echo $$ > {name}.pid; until [ -e {name}.go ]; do sleep 0.05; done; {then}"
