"""Where a job's environment waits: in a file that only the daemon's user can read, outside SQL."""

import contextlib
import json
import os
import secrets
import shutil
from collections.abc import Collection
from pathlib import Path

from gpud.model.errors import StorageError
from gpud.model.quantities import MIB
from gpud.model.submission import Context

FORMAT = 1
# Submits and starts stop this early, so that the ends of running jobs can still be recorded.
HEADROOM = 16 * MIB


class Spool:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder

    def path(self, name: str) -> Path:
        return self._folder / name

    def has_room(self) -> bool:
        return shutil.disk_usage(self._folder).free >= HEADROOM

    def write(self, context: Context | None) -> str | None:
        """Blocks until the file is on disk. Returns its name."""
        if not self.has_room():
            raise self._refusal("the disk is full")
        if context is None:
            return None
        name = secrets.token_hex(12) + ".json"
        content = {"format": FORMAT, "umask": context.umask, "env": context.env}
        try:
            with open(self.path(name), "x", opener=lambda p, f: os.open(p, f, 0o600)) as file:
                file.write(json.dumps(content))
                file.flush()
                os.fsync(file.fileno())
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            self.remove(name)
            raise self._refusal(str(error.strerror)) from None
        return name

    def read_env(self, name: str) -> dict[str, str]:
        return dict(json.loads(self.path(name).read_bytes())["env"])

    def remove(self, *names: str) -> None:
        for name in names:
            # What cannot be removed now is swept at the next start.
            with contextlib.suppress(OSError):
                self.path(name).unlink()

    def keep_only(self, names: Collection[str | None]) -> None:
        self.remove(*set(os.listdir(self._folder)).difference(names))

    def _refusal(self, cause: str) -> StorageError:
        return StorageError(
            f"nothing was queued, as gpud cannot write to {self._folder.parent}: {cause}\n"
            "Running jobs go on. Free some space there and submit again"
        )
