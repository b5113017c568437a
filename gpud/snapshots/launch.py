"""A snapshot job's first process: it makes the view, runs the command in it, and clears up."""

import contextlib
import ctypes
import os
import signal
import subprocess
from pathlib import Path

import psutil

from gpud.model.errors import Refused
from gpud.snapshots import views

# The job's processes each get these themselves. This one must outlive them.
_OUTLIVED = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU")
_PR_SET_CHILD_SUBREAPER = 36
_LEFTOVERS_GRACE = 30


def run_in(copy: Path, command: list[str], env: dict[bytes, bytes]) -> int:
    """Returns the command's exit code, or minus the signal that killed it."""
    if not (copy / "source").is_dir():
        raise Refused(f"its snapshot {copy} is gone: submit it anew")
    name = os.environ.get("GPUD_JOB_ID", "0")
    if (copy / f"job-{name}").exists():
        name += f"-{os.getpid()}"
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    project = views.project_of(copy)
    with views.view(copy, name) as top:
        (cwd := views.mirror(top, Path.cwd())).mkdir(parents=True, exist_ok=True)
        root = views.mirror(top, project)
        env |= {b"PYTHONPATH": _python_path(env, project, root), b"PWD": os.fsencode(cwd)}
        words = [_redirected(word, project, copy, root) for word in command]
        job = subprocess.Popen(words, cwd=cwd, env=env)
        # Blocked and not caught, so that a displacement does not take this for a listener.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.Signals[f"SIG{it}"] for it in _OUTLIVED])
        return _see_out(job.pid)


def _see_out(leader: int) -> int:
    """A wrapper dies of SIGTERM at once, while the program under it still writes a checkpoint."""
    while (ended := os.wait())[0] != leader:
        pass
    if signal.SIGTERM not in signal.sigpending():
        leftovers = psutil.Process().children(recursive=True)
        for step in (psutil.Process.terminate, psutil.Process.kill):
            for process in leftovers:
                with contextlib.suppress(psutil.Error):
                    step(process)
            psutil.wait_procs(leftovers, timeout=_LEFTOVERS_GRACE)
            leftovers = psutil.Process().children(recursive=True)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    return os.waitstatus_to_exitcode(ended[1])


def _python_path(env: dict[bytes, bytes], project: Path, root: Path) -> bytes:
    """The view comes ahead of a `pip install -e`, which points at the project itself."""
    given = (Path(it) for it in os.fsdecode(env.get(b"PYTHONPATH", b"")).split(":") if it)
    moved = [root / it.relative_to(project) if it.is_relative_to(project) else it for it in given]
    own = [it for it in (root, root / "src") if it.is_dir() and not it.is_symlink()]
    return b":".join(map(os.fsencode, [*moved, *own]))


def _redirected(word: str, project: Path, copy: Path, root: Path) -> str:
    inside = word.removeprefix(f"{project}/")
    is_source = inside != word and os.path.isfile(f"{copy}/source/{inside}")
    return f"{root}/{inside}" if is_source else word
