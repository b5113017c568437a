"""Each user's target. They hold tokens, so they are kept in private files and out of SQL."""

import os
from pathlib import Path

from gpud.model.errors import StorageError


class Targets:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        kept = (file for file in folder.glob("*") if file.name.isdecimal())
        self._urls = {int(file.name): file.read_text("utf-8", "replace").strip() for file in kept}

    def of(self, uid: int) -> str | None:
        return self._urls.get(uid) or None

    def set(self, uid: int, url: str | None) -> None:
        """Blocks until it is on disk."""
        path = self._folder / str(uid)
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            flags = os.O_CREAT | os.O_TRUNC | os.O_WRONLY
            with open(os.open(partial := path.with_suffix(".new"), flags, 0o600), "wb") as file:
                file.write((url or "").encode())
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            raise StorageError(f"the target could not be saved: {error.strerror}") from None
        self._urls[uid] = url or ""
