"""This makes a backup of a state folder, which a daemon may be using."""

import contextlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from gpud.daemon.backup import access, archive
from gpud.daemon.state import restore_mark
from gpud.model.errors import NotFound, Refused
from gpud.model.formats.quantities import format_size
from gpud.runner.spool import HEADROOM
from gpud.store import copies
from gpud.system import durable

_TRIES = 3


def create(state: Path, config: Path, host: str, file: Path) -> int:
    """Write the backup, and return how many jobs it has. `file` appears only when it is whole."""
    access.require_owner(state, "back up")
    databases = [name for name in archive.DATABASES if (state / name).exists()]
    if not databases:
        raise NotFound(f"{state} has no database of gpud's: name the folder with --state-dir")
    _check_destination(file, state)
    with tempfile.TemporaryDirectory(prefix=".gpud-backup-", dir=file.parent) as scratch:
        folder = Path(scratch)
        if folder.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise Refused(f"the disk of {file.parent} cannot keep a file private: choose another")
        made_at = time.time()
        restore_mark.write(folder, made_at)
        for name in archive.FOLDERS:
            (folder / name).mkdir()
        spooled = _copy_queue(state, folder, databases)
        targets = _copy(state, folder, _listed(state, "targets"))
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(config, folder / archive.CONFIG)
        _copy(state, folder, [archive.CLOCK])
        singles = [name for name in archive.SINGLE_FILES if (folder / name).exists()]
        files = {name: archive.describe(folder / name) for name in (*singles, *spooled, *targets)}
        uids = (int(Path(name).name) for name in targets)
        users = {uid: access.name_of(uid) or "" for uid in uids}
        manifest = archive.Manifest(host, access.own_name(), made_at, users, files)
        with (partial := folder / "archive").open("xb") as out:
            archive.write(out, manifest, folder)
        partial.chmod(0o600)
        jobs = sum(copies.count_jobs(folder / name) for name in databases)
        durable.sync(partial)
        partial.replace(file)
    durable.sync(file.parent)
    return jobs


def _check_destination(file: Path, state: Path) -> None:
    if not file.parent.is_dir():
        raise NotFound(f"there is no folder {file.parent}")
    if os.path.lexists(file) and not (
        stat.S_ISREG(file.lstat().st_mode) and archive.is_backup(file)
    ):
        raise Refused(f"{file} exists, and is not an earlier backup: choose another name")
    sources = [state / f"{name}{end}" for name in archive.DATABASES for end in ("", "-wal")]
    sources += [state / name for name in _listed(state, "spool")]
    # There must be room for a copy and for the archive, and a daemon on that disk must not run out.
    needed = HEADROOM
    for path in sources:
        with contextlib.suppress(FileNotFoundError):
            needed += 2 * path.stat().st_size
    if needed > (free := shutil.disk_usage(file.parent).free):
        raise Refused(
            f"making the backup needs {format_size(needed)} in {file.parent}, "
            f"and only {format_size(free)} is free"
        )


def _copy_queue(state: Path, folder: Path, databases: list[str]) -> list[str]:
    """Copy the databases, and return the environments that were copied for their unfinished jobs.

    An environment is written before its job is stored, and is deleted when the job ends. So they
    are copied both before and after the databases, and only a very short job makes this try again.
    """
    for _ in range(_TRIES):
        earlier = _copy(state, folder, _listed(state, "spool"))
        wanted = {
            f"spool/{spool}"
            for name in databases
            for spool in copies.copy(state / name, folder / name)
        }
        found = wanted & {*earlier, *_copy(state, folder, wanted)}
        if found == wanted:
            break
    return sorted(found)


def _listed(state: Path, folder: str) -> list[str]:
    return [f"{folder}/{path.name}" for path in (state / folder).glob("*")]


def _copy(state: Path, folder: Path, names: Iterable[str]) -> list[str]:
    """Copy those of the files that still exist, and return their names."""
    copied = []
    for name in filter(archive.may_hold, names):
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(state / name, folder / name)
            copied.append(name)
    return copied
