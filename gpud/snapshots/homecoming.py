"""Move what a job made in its view into the project.

Nothing is deleted but gpud's own links, unchanged source and bytecode. A real file is replaced only
if the job replaced it and nothing else has touched it since. In any doubt, both are kept.
"""

import contextlib
import filecmp
import itertools
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

Mark = list[int] | None
Marks = dict[str, Mark]
"""Each real path that the view links to, as it was then."""


def mark_of(path: Path) -> Mark:
    try:
        found = path.lstat()
    except OSError:
        return None
    return [found.st_ino, found.st_mtime_ns, found.st_size]


@dataclass(frozen=True)
class Homecoming:
    top: Path
    project: Path
    source: Path
    marks: Marks
    label: str

    def move_all(self) -> None:
        for step in (self._replay_rename, self._settle):
            for folder, folders, files in os.walk(self.top, topdown=False):
                for made in (Path(folder, name) for name in (*files, *folders)):
                    real = Path("/", made.relative_to(self.top))
                    try:
                        step(made, real)
                    except OSError as error:
                        _say(f"{real} is left at {made}: {error.strerror}")
        with contextlib.suppress(OSError):
            self.top.rmdir()

    def _replay_rename(self, made: Path, real: Path) -> None:
        """`mv out out.bak` moved only our link. Move the real one, before a new `out` comes."""
        if not made.is_symlink() or str(old := made.readlink()) not in self.marks or old == real:
            return
        left_behind = self.top / old.relative_to("/")
        still_there = left_behind.is_symlink() and left_behind.readlink() == old
        if not still_there and not _is_same_file(left_behind, old) and os.path.lexists(old):
            real.parent.mkdir(parents=True, exist_ok=True)
            old.rename(next(p for p in self._names_like(real) if not os.path.lexists(p)))
            made.unlink()

    def _settle(self, made: Path, real: Path) -> None:
        original = self._original(real)
        if made.is_dir() and not made.is_symlink():
            if original is None and made.name != "__pycache__":
                real.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):
                made.rmdir()
        elif self._is_ours(made, real, original):
            made.unlink()
        else:
            if made.is_symlink() and (target := made.readlink()).is_relative_to(self.top):
                # A link like `latest`, to something that is moving too.
                made.unlink()
                made.symlink_to(Path("/", target.relative_to(self.top)))
            untouched = self.marks.get(str(real)) == (mark_of(real) or ())
            is_folder = real.is_dir() and not real.is_symlink()
            self._move(made, real, replace=(untouched and not is_folder) or _equal(real, original))

    def _is_ours(self, made: Path, real: Path, original: Path | None) -> bool:
        if made.is_symlink():
            return made.readlink() == real or _equal(made, original)
        # The real file may have been replaced by another job since, which leaves this one stale.
        unchanged = self.marks.get(str(real)) == mark_of(made)
        linked = unchanged or _is_same_file(made, real)
        return linked or made.parent.name == "__pycache__" or _equal(made, original)

    def _original(self, real: Path) -> Path | None:
        inside = real.is_relative_to(self.project)
        found = self.source / real.relative_to(self.project) if inside else None
        return found if found and os.path.lexists(found) else None

    def _names_like(self, real: Path) -> "itertools.chain[Path]":
        suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        others = (real.with_name(f"{real.name}.{self.label}{suffix}") for suffix in suffixes)
        return itertools.chain([real], others)

    def _move(self, made: Path, real: Path, *, replace: bool) -> None:
        real.parent.mkdir(parents=True, exist_ok=True)
        place = real if replace else next(filter(_claim, self._names_like(real)))
        try:
            made.replace(place)
        except OSError:
            # It is on another disk, and must not cost the real file if that disk is full.
            shutil.move(made, partial := place.with_name(f".{place.name}.{self.label}"))
            partial.replace(place)
        if place != real:
            _say(f"{real} was written by something else too, so this job's is {place}")


def _say(message: str) -> None:
    print(f"gpud: {message}", file=sys.stderr)


def _is_same_file(one: Path, other: Path) -> bool:
    try:
        return os.path.samestat(one.lstat(), other.lstat())
    except OSError:
        return False


def _equal(one: Path, other: Path | None) -> bool:
    if other is None or one.is_symlink() != other.is_symlink():
        return False
    if one.is_symlink():
        return one.readlink() == other.readlink()
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _claim(path: Path) -> bool:
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
    except FileExistsError:
        return False
    return True
