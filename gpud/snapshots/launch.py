"""A snapshot job's first process: it makes the view, runs the command in it, and clears up."""

import os
import signal
import subprocess
from pathlib import Path

from gpud.model.errors import Refused
from gpud.snapshots import views

# The job's processes each get these themselves. This one must outlive them.
_OUTLIVED = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU")


def run_in(copy: Path, command: list[str], env: dict[bytes, bytes]) -> int:
    """Returns the command's exit code, or minus the signal that killed it."""
    if not (copy / "source").is_dir():
        raise Refused(f"its snapshot {copy} is gone: submit it anew")
    project, attempt = views.project_of(copy), os.environ.get("GPUD_RESTARTS", "0")
    name = os.environ.get("GPUD_JOB_ID", str(os.getpid())) + (
        "" if attempt == "0" else f"-{attempt}"
    )
    with views.view(copy, name) as top:
        (cwd := views.mirror(top, Path.cwd())).mkdir(parents=True, exist_ok=True)
        root = views.mirror(top, project)
        # Ahead of a `pip install -e`, which points at the project itself.
        paths = [
            os.fsencode(path)
            for path in (root, root / "src")
            if not path.is_symlink() and path.is_dir()
        ]
        env[b"PYTHONPATH"] = b":".join(filter(None, [*paths, env.get(b"PYTHONPATH")]))
        env[b"PWD"] = os.fsencode(cwd)
        words = [_redirected(word, project, copy, root) for word in command]
        job = subprocess.Popen(words, cwd=cwd, env=env)
        # Ignored and not caught, so that a displacement does not take this for a listener.
        for name in _OUTLIVED:
            signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_IGN)
        return job.wait()


def _redirected(word: str, project: Path, copy: Path, root: Path) -> str:
    inside = word.removeprefix(f"{project}/")
    return (
        f"{root}/{inside}" if inside != word and os.path.isfile(f"{copy}/source/{inside}") else word
    )
