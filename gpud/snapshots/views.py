"""Where one attempt runs: the copied source, among links to all else that is in the project now.

A view repeats the project's whole path from /, so that `../data` is there too. What is written
through a link is in its place at once. What the job makes beside its source is moved at the end.
"""

import contextlib
import fcntl
import filecmp
import itertools
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

HOME = ".gpud"
_NOT_LINKED = (HOME, "__pycache__")


def project_of(copy: Path) -> Path:
    return copy.parent.parent


@contextlib.contextmanager
def view(copy: Path, name: str) -> Iterator[Path]:
    """Gives the folder that stands for /."""
    rescue(copy)
    top, project = copy / f"job-{name}", project_of(copy)
    with _locked(top.with_suffix(".lock"), wait=True):
        linked: set[Path] = set()
        try:
            shutil.copytree(copy / "source", mirror(top, project))
            for folder, _, _ in list(os.walk(top)):
                linked.update(_link_the_rest(Path(folder), Path("/", os.path.relpath(folder, top))))
            yield top
        finally:
            _dissolve(copy, top, linked)


def mirror(top: Path, path: Path) -> Path:
    return top / path.relative_to("/")


def rescue(copy: Path) -> bool:
    """Dissolve the views of attempts that were killed. Whether none is left."""
    for top in filter(Path.is_dir, list(copy.glob("job-*"))):
        with contextlib.suppress(BlockingIOError), _locked(top.with_suffix(".lock"), wait=False):
            _dissolve(copy, top, ())
    return not any(copy.glob("job-*"))


@contextlib.contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[None]:
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _link_the_rest(folder: Path, real: Path) -> Iterator[Path]:
    with contextlib.suppress(PermissionError, FileNotFoundError, NotADirectoryError):
        for name in set(os.listdir(real)).difference(_NOT_LINKED, os.listdir(folder)):
            (folder / name).symlink_to(real / name)
            yield real / name


def _dissolve(copy: Path, top: Path, linked: Collection[Path]) -> None:
    """Nothing is deleted but gpud's own links, unchanged source and bytecode."""
    for folder, folders, files in os.walk(top, topdown=False):
        for name in (*files, *folders):
            made = Path(folder, name)
            real = Path("/", made.relative_to(top))
            try:
                _settle(made, real, _original(copy, real), real in linked, top)
            except OSError as error:
                print(f"gpud: {real} is left at {made}: {error.strerror}", file=sys.stderr)
    with contextlib.suppress(OSError):
        top.rmdir()


def _original(copy: Path, real: Path) -> Path | None:
    inside = real.is_relative_to(project := project_of(copy))
    found = copy / "source" / real.relative_to(project) if inside else None
    return found if found and found.exists() else None


def _settle(made: Path, real: Path, original: Path | None, was_linked: bool, top: Path) -> None:
    if made.is_symlink():
        target = made.readlink()
        if target == real:
            return made.unlink()
        if target.is_relative_to(top):
            # A link like `latest`, to something that is moving too.
            made.unlink()
            made.symlink_to(Path("/", target.relative_to(top)))
    elif made.is_dir():
        if original is None and made.name != "__pycache__":
            real.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):
            made.rmdir()
        return None
    elif made.parent.name == "__pycache__" or (original and _same(made, original)):
        return made.unlink()
    # The job saw that very file and replaced it, as a checkpoint is saved by a rename.
    replaces = (was_linked and not _is_folder(real)) or (original and _same(real, original))
    return _move(made, real, top.name, replace=bool(replaces))


def _same(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _move(made: Path, real: Path, mark: str, *, replace: bool) -> None:
    """If another job has made a file of that name meanwhile, both are kept."""
    real.parent.mkdir(parents=True, exist_ok=True)
    others = (
        real.with_name(f"{real.name}.{mark}{n}") for n in itertools.chain([""], itertools.count())
    )
    place = real if replace else next(filter(_claim, itertools.chain([real], others)))
    try:
        made.replace(place)
    except OSError:
        shutil.move(made, place)  # It is on another disk.
    if place != real:
        print(
            f"gpud: {real} was made by something else too, so this job's is {place}",
            file=sys.stderr,
        )


def _claim(path: Path) -> bool:
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
    except FileExistsError:
        return False
    return True
