"""The folder through which the daemon and one attempt's supervisor know of each other."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpud.model.outcome import Outcome
from gpud.model.process import ProcessId
from gpud.model.text import printable
from gpud.model.usage import Boot

FORMAT = 1
_WITHDRAWN = "withdrawn"
_RECORD_SIZE = 4096


@dataclass(frozen=True)
class Folder:
    path: Path

    def prepare(self, order: dict[str, Any]) -> None:
        """Harmless if a supervisor that an earlier daemon started is already at work here."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        record = os.open(self.path / "exit.json", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            os.posix_fallocate(record, 0, _RECORD_SIZE)
        finally:
            os.close(record)
        partial = self.path / "order.partial"
        partial.write_text(json.dumps(order | {"format": FORMAT}))
        partial.replace(self.path / "order.json")

    def claim(self) -> str | None:
        """The supervisor's identity, or `withdrawn`. A symlink appears with its content."""
        return self._link("claim")

    def supervisor(self) -> ProcessId | None:
        claim = self.claim()
        return None if claim in (None, _WITHDRAWN) else ProcessId.parse(str(claim))

    def leader(self) -> ProcessId | None:
        link = self._link("leader")
        return None if link is None else ProcessId.parse(link)

    def code_changed(self) -> bool:
        try:
            return (self.path / "changed").stat().st_size > 0
        except FileNotFoundError:
            return False

    def withdraw(self) -> None:
        """Make sure that the attempt never starts, unless a supervisor has claimed it already."""
        try:
            (self.path / "claim").symlink_to(_WITHDRAWN)
        except OSError:
            # Claimed, never prepared, or no room for a link. Without an order nothing new starts.
            if self.claim() is None:
                (self.path / "order.json").unlink(missing_ok=True)

    def outcome(self, boot: Boot | None) -> Outcome | None:
        """`boot` is the attempt's, if it is still running: its clock survives a step of ours."""
        try:
            record = json.loads((self.path / "exit.json").read_bytes().rstrip(b"\0"))
        except (FileNotFoundError, ValueError):
            return None
        return Outcome(
            ended_at=record["ended_at"] if boot is None else boot.at + record["uptime"],
            exit_code=record.get("exit_code"),
            signal=record.get("signal"),
            cause=record.get("cause"),
            detail=record.get("detail") and printable(record["detail"]),
            code_changed=self.code_changed(),
        )

    def remove(self) -> None:
        # The order goes first: once the claim is gone, a late supervisor must find nothing to run.
        (self.path / "order.json").unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)

    def _link(self, name: str) -> str | None:
        try:
            return os.readlink(self.path / name)
        except FileNotFoundError:
            return None
