"""This puts a backup's files into a state folder. The next daemon's recovery holds the jobs.

The folders of attempts stay where they are, so jobs that are running are found again.
"""

import contextlib
import math
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from gpud.daemon.backup import access, archive
from gpud.daemon.lab import clone_check
from gpud.daemon.state import restore_mark
from gpud.model.errors import Forbidden, Refused, StorageError
from gpud.model.jobs.job import Job
from gpud.store import copies
from gpud.system import durable

# Nothing may be left to say which ids were given out after the backup. So the ids skip as many as
# the largest sweep takes, and one more for each second since.
_SKIPPED_IDS = 100_000


@dataclass(frozen=True)
class Restored:
    """This is what a restore has done, for the admin to read."""

    manifest: archive.Manifest
    jobs: int
    unfinished: Sequence[Job]
    next_id: int
    strangers: Sequence[str]
    """These users have another uid on this box, or no account."""
    set_aside: Path | None


def has_records(state: Path) -> bool:
    return any((state / name).exists() for name in archive.DATABASES)


def restore(
    file: Path,
    state: Path,
    lock: Callable[[], AbstractContextManager[None]],
    usual_state: Path | None = None,
) -> Restored:
    """Check the whole backup, and only then take the daemon's lock and replace the records.

    `usual_state` is the folder that the config names. Its ids are not used again either.
    """
    with tempfile.TemporaryDirectory(prefix=".restore-", dir=state) as scratch:
        folder = Path(scratch)
        try:
            manifest = archive.unpack(file, folder)
            databases = [folder / name for name in archive.DATABASES if name in manifest.files]
            unfinished = [job for path in databases for job in _checked_jobs(path)]
        except archive.Unusable as error:
            raise Refused(f"{file} {error}\nNothing was changed") from None
        if manifest.owner != access.own_name():
            raise Forbidden(
                f"{file} is a backup of the daemon that {manifest.owner[:50]} ran, "
                "so only that user can restore it"
            )
        jobs = sum(map(copies.count_jobs, databases))
        for uid, name in manifest.users.items():
            if access.name_of(uid) not in (None, name):
                (folder / "targets" / str(uid)).unlink(missing_ok=True)
        with lock():
            last_id = _skip_ids(databases, {state, usual_state or state}, manifest.made_at)
            set_aside = _replace_records(state, folder)
    users = {*manifest.users.items(), *((job.uid, job.user) for job in unfinished)}
    strangers = sorted({name for uid, name in users if name and access.name_of(uid) != name})
    return Restored(manifest, jobs, unfinished, last_id + 1, strangers, set_aside)


def _checked_jobs(database: Path) -> list[Job]:
    try:
        if copies.is_newer(database):
            raise archive.Unusable("was made by a newer gpud: install that version first")
        jobs = copies.unfinished_jobs(database)
    except StorageError as error:
        raise archive.Unusable(f"is damaged: {str(error)[:200]}") from None
    for job in jobs:
        # The daemon makes paths from these two, and later deletes what is there.
        bad_spool = job.spool and not archive.may_hold(f"spool/{job.spool}")
        if bad_spool or (job.attempt and not job.attempt.token.isalnum()):
            raise archive.Unusable(f"is damaged: job {job.id} names a file that is not gpud's")
    return jobs


def _skip_ids(databases: Sequence[Path], states: Iterable[Path], made_at: float) -> int:
    """Move the copies' counters past all that was used since the backup. Return the last id."""
    now = time.time()
    guess = max(map(copies.last_id, databases)) + _SKIPPED_IDS + max(now - made_at, 0)
    known = max(copies.last_id(state / name) for state in states for name in archive.DATABASES)
    last_id = max(math.ceil(guess), known)
    for path in databases:
        # A lab takes only the rows whose revision is higher than any that the box has sent it.
        copies.raise_counters(path, last_id, revision=int(now * 1000))
    return last_id


def _replace_records(state: Path, folder: Path) -> Path | None:
    """Move the files of `folder` into the state folder. Return where the old records are now."""
    durable.sync(*folder.rglob("*"))
    interruptions = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, interruptions)
    try:
        # The mark goes first, so that no crash can leave a restored database without it.
        (folder / restore_mark.FILE).replace(state / restore_mark.FILE)
        durable.sync(state)
        set_aside = _set_aside(state) if has_records(state) else None
        for name in archive.FOLDERS:
            (state / name).mkdir(mode=0o700, exist_ok=True)
            for path in (folder / name).iterdir():
                path.replace(state / name / path.name)
        for name in archive.DATABASES:
            # SQLite would apply a log that was left behind to the new file.
            for end in ("-wal", "-shm"):
                (state / f"{name}{end}").unlink(missing_ok=True)
        for name in archive.SINGLE_FILES:
            with contextlib.suppress(FileNotFoundError):
                (folder / name).replace(state / name)
        if (state / "lab.db").exists():
            clone_check.make_own(state)
        durable.sync(*(state / name for name in archive.FOLDERS), state)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return set_aside


def _set_aside(state: Path) -> Path:
    """Move the records to a folder that is a state folder too, even if they are damaged."""
    prefix = time.strftime("before-restore-%Y%m%d-%H%M-")
    aside = Path(tempfile.mkdtemp(prefix=prefix, dir=state))
    if (state / "spool").is_dir():
        # Jobs that are running keep their environments. A later daemon removes the others.
        shutil.copytree(state / "spool", aside / "spool", copy_function=os.link)
    moved = [f"{name}{end}" for name in archive.DATABASES for end in ("", "-wal", "-shm")]
    for name in (*moved, "targets", archive.CLOCK, archive.CONFIG):
        with contextlib.suppress(FileNotFoundError):
            (state / name).replace(aside / name)
    durable.sync(aside)
    return aside
