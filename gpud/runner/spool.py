"""A job's environment waits outside the database, in a file that only the daemon's user reads."""

import contextlib
import json
import os
import secrets
import shutil
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import asdict
from pathlib import Path

import msgspec

from gpud.model.errors import StorageError
from gpud.model.formats.quantities import MIB
from gpud.model.formats.text import printable
from gpud.model.jobs.job import Job
from gpud.model.submission import MAX_STORED_BYTES, Context, check_stored
from gpud.system import durable

FORMAT = 1
# Submits and starts stop this early, so that the ends of running jobs can still be recorded.
HEADROOM = 16 * MIB
_MISSING_TIMEOUT = 5.0


class DamagedSpool(Exception):
    """The file with a job's environment cannot be read as one."""


def serialised(context: Context) -> str:
    """Return the environment in the form that a supervisor reads."""
    content = {"umask": context.umask, "env": context.env, "shell": asdict(context.shell)}
    return json.dumps(content | {"format": FORMAT})


class Spool:
    """The spool is the folder of saved environments. It counts the bytes of each user."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder
        self._missing_since: dict[str, float] = {}
        self._files: dict[str, tuple[str, int]] = {}
        """This holds the owner and the size of each file."""
        self._used: Counter[str] = Counter()
        self._lock = threading.Lock()

    def path(self, name: str) -> Path:
        return self._folder / name

    def has_room(self) -> bool:
        return shutil.disk_usage(self._folder).free >= HEADROOM

    def count_existing(self, live: Iterable[Job]) -> None:
        """Count the files that an earlier daemon wrote towards their owners' totals."""
        for name, user in {job.spool: job.user for job in live if job.spool}.items():
            with contextlib.suppress(OSError):
                self._count(name, user, self.path(name).stat().st_size)

    def write(self, context: Context | None, user: str = "", commands: int = 0) -> str | None:
        """Save the environment, block until it is on disk, and return its file's name.

        `commands` is the size of that user's unfinished commands, which are on the same disk.
        """
        if not self.has_room():
            raise self._storage_error("the disk is full")
        if context is None:
            return None
        name = secrets.token_hex(12) + ".json"
        text = serialised(context)
        self._check_quota(self._used[user] + commands, len(text))
        self._count(name, user, len(text))
        try:
            with open(self.path(name), "x", opener=lambda p, f: os.open(p, f, 0o600)) as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            durable.sync(self._folder)
        except OSError as error:
            self.remove(name)
            raise self._storage_error(str(error.strerror)) from None
        return name

    def read_env(self, name: str) -> dict[str, str]:
        """Return a saved environment.

        A missing file raises OSError at first, in case someone is putting it back, and DamagedSpool
        after a few seconds.
        """
        try:
            data = self.path(name).read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            since = self._missing_since.setdefault(name, time.monotonic())
            if time.monotonic() - since < _MISSING_TIMEOUT:
                raise
            raise DamagedSpool(f"{self.path(name)} is missing") from None
        try:
            return dict(msgspec.convert({**json.loads(data), "cwd": "/"}, Context).env)
        except (ValueError, TypeError, RecursionError) as error:
            cause = printable(str(error)[:100]) if data else "it is empty"
            raise DamagedSpool(f"{self.path(name)} is damaged: {cause}") from None

    def remove(self, *names: str) -> None:
        for name in names:
            self._missing_since.pop(name, None)
            with self._lock:
                user, size = self._files.pop(name, ("", 0))
                self._used[user] -= size
            # What cannot be removed now is swept at the next start.
            with contextlib.suppress(OSError):
                self.path(name).unlink()

    def keep_only(self, names: Collection[str | None]) -> None:
        self.remove(*set(os.listdir(self._folder)).difference(names))

    def _count(self, name: str, user: str, size: int) -> None:
        with self._lock:
            self._files[name] = user, size
            self._used[user] += size

    def _check_quota(self, used: int, more: int) -> None:
        """Refuse a user more than a quarter of the room that others have left, so some remains."""
        room = shutil.disk_usage(self._folder).free - HEADROOM + used
        check_stored(used + more, min(MAX_STORED_BYTES, room // 4))

    def _storage_error(self, cause: str) -> StorageError:
        return StorageError(
            f"nothing was queued, because gpud cannot write to {self._folder.parent}: {cause}\n"
            "Running jobs continue. Free some space there and submit again"
        )
