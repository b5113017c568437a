"""Where one attempt runs: the copied source, among links to all else that is in the project now.

A view repeats the project's whole path from /, so that `../data` is there too. What is written
through a link is in its place at once. What the job makes beside its source is moved at the end.
"""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from gpud.snapshots.homecoming import Homecoming, Marks, mark_of

HOME = ".gpud"
# Through a link to .git, a commit by the job would record the view's links on the real branch.
_NOT_LINKED = (HOME, "__pycache__", ".git")


def project_of(copy: Path) -> Path:
    return copy.parent.parent


def mirror(top: Path, path: Path) -> Path:
    return top / path.relative_to("/")


@contextlib.contextmanager
def view(copy: Path, name: str) -> Iterator[Path]:
    """Gives the folder that stands for /."""
    rescue(copy)
    (folder := copy / f"job-{name}").mkdir()
    with _locked(folder, wait=True):
        try:
            _build(copy, folder)
            yield folder / "view"
        finally:
            _dissolve(copy, folder)


def rescue(copy: Path) -> bool:
    """Dissolve the views of attempts that were killed. Whether none is left."""
    for folder in list(copy.glob("job-*")):
        # An empty one is about to be locked.
        if (folder / "view").exists() or (folder / "unfinished").exists():
            with contextlib.suppress(OSError), _locked(folder, wait=False):
                _dissolve(copy, folder)
    return not any(copy.glob("job-*/view"))


@contextlib.contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def _build(copy: Path, folder: Path) -> None:
    """It is named `view` only when whole, or a half-copied file would pass for the job's edit."""
    top, project = folder / "unfinished", project_of(copy)
    shutil.copytree(copy / "source", mirror(top, project), symlinks=True)
    marks: Marks = {}
    for inner, _, _ in list(os.walk(top)):
        real = Path("/", os.path.relpath(inner, top))
        marks |= _link_the_rest(Path(inner), real, hard=real.is_relative_to(project))
    (folder / "marks.json").write_text(json.dumps(marks))
    top.rename(folder / "view")


def _link_the_rest(folder: Path, real: Path, *, hard: bool) -> Marks:
    """A hard link keeps a file's content if the job renames it and writes another in its place."""
    marks: Marks = {}
    names: list[str] = []
    with contextlib.suppress(PermissionError, FileNotFoundError, NotADirectoryError):
        names = os.listdir(real)
    for name in set(names).difference(_NOT_LINKED, os.listdir(folder)):
        target = real / name
        marks[str(target)] = mark_of(target)
        if hard:
            # Refused for a folder, another user's file or another disk.
            with contextlib.suppress(OSError):
                if not target.is_symlink():
                    os.link(target, folder / name)
                    continue
        (folder / name).symlink_to(target)
    return marks


def _dissolve(copy: Path, folder: Path) -> None:
    if (top := folder / "view").is_dir():
        marks = json.loads((folder / "marks.json").read_text())
        Homecoming(top, project_of(copy), copy / "source", marks, folder.name).move_all()
    if not top.exists():
        shutil.rmtree(folder, ignore_errors=True)
