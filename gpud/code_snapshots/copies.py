"""This module copies a project's source, and removes old copies.

A copy is PROJECT/.gpud/KEY. It has source/, files.json, the name of the box that made it in `box`,
and the site/ that redirects Python to it.
"""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from gpud.model.errors import Refused
from gpud.model.formats.quantities import DAY, MIB, format_size

HOME = ".gpud"
MAX_BYTES = 100 * MIB
MAX_FILES = 20_000
_KEEP_FOR = 7 * DAY
_SOURCE_SUFFIXES = frozenset(
    {
        *(".py", ".pyi", ".pyx", ".sh", ".bash", ".sbatch", ".slurm", ".jl", ".r", ".lua"),
        *(".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh"),
        *(".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin", ".jsonnet"),
    }
)


def take(folder: Path) -> Path:
    """Copy the source of the project that the folder is in, and return the copy's folder."""
    top = _git(folder, "rev-parse", "--show-toplevel")
    project = Path(os.fsdecode(top.rstrip(b"\n"))) if top else folder
    files = _within_limits(project, _git_sources(project) if top else _disk_sources(project))
    try:
        copy = Path(tempfile.mkdtemp("", time.strftime("%Y%m%d-%H%M%S-"), _make_home(project)))
    except OSError as error:
        raise Refused(
            f"--snapshot keeps its copies in the project, and cannot write to {project}: "
            f"{error.strerror}\nUse a checkout of your own, or submit without --snapshot"
        ) from None
    try:
        for path in files:
            (target := copy / "source" / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(project / path, target, follow_symlinks=False)
        (copy / "site").mkdir()
        shutil.copyfile(Path(__file__).with_name("redirect.py"), copy / "site/sitecustomize.py")
        stamps = {str(path): _stamp(copy / "source" / path) for path in files}
        (copy / "box").write_bytes(os.fsencode(os.uname().nodename))
        (copy / "files.json").write_text(json.dumps(stamps))
    except OSError as error:
        shutil.rmtree(copy, ignore_errors=True)
        raise Refused(f"--snapshot could not copy {error.filename}: {error.strerror}") from None
    return copy


def project_of(copy: Path) -> Path:
    return copy.parent.parent


def manifest(copy: Path) -> dict[str, list[int]]:
    """Return the modification time and the size of each copied file, by its path."""
    return dict(json.loads((copy / "files.json").read_text()))


def outputs(copy: Path) -> Iterator[Path]:
    """Yield the files that jobs wrote into the copy, as code does that saves beside itself."""
    copied, source = manifest(copy), copy / "source"
    for folder, folders, files in os.walk(source):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(folder, name) for name in files):
            if not path.is_symlink() and copied.get(str(path.relative_to(source))) != _stamp(path):
                yield path


def remove_unused(home: Path, in_use: Callable[[], set[str]]) -> list[Path]:
    """Remove this box's copies that were not used for a week. Return those kept for outputs."""
    stats = {copy: copy.stat() for copy in home.iterdir() if os.path.exists(copy / "files.json")}
    cutoff, uid = time.time() - _KEEP_FOR, os.geteuid()
    old = [copy for copy, stat in stats.items() if stat.st_uid == uid and stat.st_mtime < cutoff]
    old = list(filter(_was_made_here, old))
    needed, kept = in_use() if old else set(), []
    for copy in (copy for copy in old if str(copy) not in needed):
        if any(outputs(copy)):
            kept.append(copy)
        else:
            shutil.rmtree(copy, ignore_errors=True)
    return kept


def _was_made_here(copy: Path) -> bool:
    """Boxes that are in no lab can share a home, and know nothing of each other's jobs."""
    try:
        return (copy / "box").read_bytes() == os.fsencode(os.uname().nodename)
    except FileNotFoundError:
        return True  # The first release did not record the box.


def _make_home(project: Path) -> Path:
    """Create and return the project's .gpud, or .gpud-UID if that belongs to another user."""
    home = project / HOME
    if home.exists() and not os.access(home, os.W_OK | os.X_OK):
        home = project / f"{HOME}-{os.geteuid()}"
    home.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError), (home / ".gitignore").open("x") as ignored:
        ignored.write("*\n")
    return home


def _stamp(path: Path) -> list[int]:
    """Return the file's modification time and size, which show whether it has changed."""
    found = path.lstat()
    return [found.st_mtime_ns, found.st_size]


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return b""
    return done.stdout


def _git_sources(project: Path) -> Iterator[Path]:
    """Yield the checkout's source files. JSON is often a result, so it counts only if tracked."""
    for which, suffixes in (
        (("--cached", "--recurse-submodules"), _SOURCE_SUFFIXES | {".json"}),
        (("--others", "--exclude-standard"), _SOURCE_SUFFIXES),
    ):
        names = _git(project, "ls-files", "-z", *which).split(b"\0")
        paths = (Path(os.fsdecode(name)) for name in names)
        yield from (path for path in paths if _is_source(project, path, suffixes))


def _disk_sources(project: Path) -> Iterator[Path]:
    seen = 0
    for folder, folders, names in os.walk(project):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = [] if is_environment else [name for name in folders if name[0] != "."]
        seen += len(names) + 1
        if seen > 10 * MAX_FILES:
            raise Refused(f"--snapshot: {project} has too many files to search: use git in it")
        paths = (Path(folder, name).relative_to(project) for name in names)
        yield from (path for path in paths if _is_source(project, path, _SOURCE_SUFFIXES))


def _is_source(project: Path, path: Path, suffixes: frozenset[str]) -> bool:
    if path.suffix or not (project / path).is_file():
        return path.suffix.lower() in suffixes
    with contextlib.suppress(OSError), (project / path).open("rb") as file:
        return file.read(2) == b"#!"
    return False


def _within_limits(project: Path, paths: Iterator[Path]) -> list[Path]:
    sizes: dict[Path, int] = {}
    for path in paths:
        if (project / path).is_file():
            sizes[path] = (project / path).lstat().st_size
        if len(sizes) > MAX_FILES:
            raise Refused(f"--snapshot copies at most {MAX_FILES:,} files: list some in .gitignore")
    if not sizes:
        raise Refused(f"--snapshot found no source files in {project}")
    if sum(sizes.values()) > MAX_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise Refused(
            f"--snapshot copies at most {format_size(MAX_BYTES)} of source. The largest file is "
            f"{largest} ({format_size(sizes[largest])}): move it, or submit without --snapshot"
        )
    return list(sizes)
