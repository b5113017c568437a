"""The last result of `gpud selftest` is kept in a file, with the driver that it ran on."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpud.model.errors import StorageError


@dataclass(frozen=True)
class LastSelftest:
    """This is the result of the last selftest, with the version of the driver that it ran on."""

    driver: str | None
    at: float
    passed: bool
    failed_cards: tuple[int, ...] = ()
    """These have failed on this driver, in this run or an earlier one, and not passed since."""


class SelftestFile:
    """This has the last result, and keeps it across restarts."""

    def __init__(self, state: Path) -> None:
        self._path = state / "selftest.json"
        self.last: LastSelftest | None = None
        with contextlib.suppress(OSError, ValueError):
            self.last = msgspec.json.decode(self._path.read_bytes(), type=LastSelftest)

    def on_driver(self, driver: str | None) -> LastSelftest | None:
        """Return the last result, unless it came from another driver."""
        return self.last if self.last and self.last.driver == driver else None

    def save(self, result: LastSelftest) -> None:
        try:
            self._path.write_bytes(msgspec.json.encode(result))
        except OSError as error:
            raise StorageError(f"the result could not be saved: {error}") from None
        self.last = result
