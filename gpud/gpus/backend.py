from collections.abc import Collection
from typing import Protocol

from gpud.model.card import Sample


class Backend(Protocol):
    async def read(self, only: Collection[str] | None = None) -> Sample:
        """Read every card, or those with the given UUIDs. Failures come back in the sample."""

    def suspect_driver(self) -> None:
        """Check at the next read that a new process can still use the driver."""

    async def close(self) -> None:
        """Let go of the driver. A later read takes it up again."""
