"""The box's maintenance window is kept in a file, so that it outlasts a restart or a reboot."""

import logging
import os
from pathlib import Path

import msgspec

from gpud.model.errors import StorageError
from gpud.model.planning.window import USUAL_LENGTH, Window
from gpud.runner.processes import boot_id, current_boot

log = logging.getLogger(__name__)


class WindowFile:
    """This has the window that was announced last, and says whether it still stands."""

    def __init__(self, state: Path) -> None:
        self._path = state / "window.json"
        self._boot_id = boot_id()
        self.announced: Window | None = None
        """The window, even if it is over."""
        try:
            text = self._path.read_bytes()
            self._boot_id, self.announced = msgspec.json.decode(text, type=tuple[str, Window])
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            log.error("%s cannot be read, so announce the window again: %s", self._path, error)

    @property
    def has_rebooted(self) -> bool:
        """Whether the box has rebooted since the window was announced."""
        return self._boot_id != boot_id()

    def current(self, now: float) -> Window | None:
        """Return the window unless it is over.

        A reboot long before the window, as after a power cut, is not the one that it waits for.
        """
        if (window := self.announced) is None or window.is_over(now):
            return None
        is_awaited = window.until_reboot and self.has_rebooted
        return None if is_awaited and current_boot().at >= window.start - USUAL_LENGTH else window

    def set(self, window: Window | None) -> None:
        """Replace or remove the window. If that cannot be saved, nothing changes."""
        partial = self._path.with_suffix(".partial")
        try:
            if window is None:
                self._path.unlink(missing_ok=True)
            else:
                with partial.open("wb") as file:
                    file.write(msgspec.json.encode((boot_id(), window)))
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(self._path)
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise StorageError(f"{self._path} could not be written: {error.strerror}") from None
        self._boot_id, self.announced = boot_id(), window
