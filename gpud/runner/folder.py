"""The daemon and an attempt's supervisor communicate through the files in one folder."""

import contextlib
import errno
import json
import math
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from gpud.model.cards.process import ProcessId
from gpud.model.formats.quantities import END_OF_TIME, MAX_DURATION
from gpud.model.formats.text import printable
from gpud.model.jobs.outcome import Outcome
from gpud.model.usage.usage import Boot
from gpud.runner import processes
from gpud.runner.supervision.pause_record import PAUSE_FILE, PAUSE_MEMFD, PauseRecord

FORMAT = 1
_WITHDRAWN = "withdrawn"
_RECORD_SIZE = 4096
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=END_OF_TIME)]
_Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]


@dataclass(frozen=True)
class _ExitRecord:
    """A supervisor writes this to exit.json. An older one leaves out the last four fields."""

    ended_at: _Seconds
    uptime: _Seconds
    exit_code: _Byte | None = None
    signal: _Byte | None = None
    cause: str | None = None
    detail: str | None = None
    box_ran_out: bool = False
    full_disk: str | None = None
    hung: bool = False
    warned: bool = False


@dataclass(frozen=True)
class AttemptFolder:
    """This is the daemon's view of one attempt's folder. docs/architecture.md lists its files."""

    path: Path

    @property
    def job_id(self) -> int:
        """Return the job's id, or 0 for something that gpud did not put among the attempts."""
        named = re.match(r"([0-9]{1,15})-", self.path.name)
        return int(named[1]) if named else 0

    def prepare(self, order: dict[str, Any]) -> None:
        """Write the order, and allocate the file for the exit record.

        This is harmless if a supervisor that an earlier daemon started is already at work here.
        """
        self.path.mkdir(mode=0o700, exist_ok=True)
        record = os.open(self.path / "exit.json", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            os.posix_fallocate(record, 0, _RECORD_SIZE)
        finally:
            os.close(record)
        self.write_order(order)

    def write_order(self, order: dict[str, Any]) -> None:
        partial = self.path / "order.partial"
        partial.write_text(json.dumps(order | {"format": FORMAT}))
        partial.replace(self.path / "order.json")

    def claim(self) -> str | None:
        """Return the identity of the supervisor that claimed the attempt, `withdrawn`, or None.

        The claim is a symlink because a symlink appears together with its content.
        """
        return self._link("claim")

    def supervisor(self) -> ProcessId | None:
        return self._process("claim")

    def leader(self) -> ProcessId | None:
        """Return the job's first process."""
        return self._process("leader")

    def is_withdrawn(self) -> bool:
        return self.claim() == _WITHDRAWN

    def is_in_use(self) -> bool:
        """Return whether it has no outcome, and its supervisor or its first process is alive."""
        return self.outcome(None) is None and any(
            process and processes.is_alive(process)
            for process in (self.supervisor(), self.leader())
        )

    def order(self) -> dict[str, Any]:
        """Return the order, which is empty if its file is missing or damaged."""
        try:
            return dict(json.loads((self.path / "order.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def note_time_limit(self, limit: float | None) -> None:
        """Put the limit in the order, for a daemon whose database is lost or out of date."""
        if (order := self.order()) and order.get("time_limit") != limit:
            with contextlib.suppress(OSError):
                self.write_order(order | {"time_limit": limit})

    def limit_beyond(self, limit: float | None) -> float | None:
        """Return the order's time limit if it is longer than this one. No limit is infinity."""
        told = self.order().get("time_limit", 0)
        if told is None and limit is not None:
            return math.inf
        is_longer = isinstance(told, int | float) and (limit or math.inf) < told <= MAX_DURATION
        return told if is_longer else None

    def grace_ends_at(self) -> float | None:
        """Return when a job that was told to stop will be killed, in seconds since the boot."""
        try:
            return float(self._link("signalled") or "")
        except ValueError:
            return None

    def note_signalled(self, grace_ends_at: float) -> None:
        with contextlib.suppress(OSError):
            (self.path / "signalled").symlink_to(str(grace_ends_at))

    def pause_record(self) -> PauseRecord:
        """Return the record of the job's pauses, from its supervisor's memory while that lives."""
        paths, supervisor = [self.path / PAUSE_FILE], self.supervisor()
        if supervisor is not None and processes.is_alive(supervisor):
            paths = [*processes.memory_files(supervisor.pid, PAUSE_MEMFD), *paths]
        for path in paths:
            with contextlib.suppress(OSError), path.open("rb") as file:
                record = PauseRecord(file.fileno())
                record.load()
                return record
        return PauseRecord()

    def was_reported(self) -> bool:
        return os.path.exists(self.path / "reported")

    def mark_reported(self) -> None:
        """Note that the admin has been warned of this attempt, which the database cannot hold."""
        with contextlib.suppress(OSError):
            (self.path / "reported").touch()

    def is_intact(self, supervisor: ProcessId) -> bool:
        return self.supervisor() == supervisor and "job" in self.order()

    def rebuild(self, order: dict[str, Any], supervisor: ProcessId) -> None:
        """Make the folder again for a supervisor that is at work."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        # The claim comes first, so that no second supervisor can take the order.
        if self.supervisor() != supervisor:
            (self.path / "claim").unlink(missing_ok=True)
            (self.path / "claim").symlink_to(str(supervisor))
        self.prepare(order)

    def code_changed(self) -> bool:
        try:
            return (self.path / "changed").stat().st_size > 0
        except OSError:
            return False

    def withdraw(self) -> None:
        """Make sure that the attempt never starts, unless a supervisor has claimed it already."""
        try:
            (self.path / "claim").symlink_to(_WITHDRAWN)
        except OSError:
            # It is claimed, was never prepared, or has no room for a link. Without an order,
            # nothing new starts.
            if self.claim() is None:
                (self.path / "order.json").unlink(missing_ok=True)

    def outcome(self, boot: Boot | None) -> Outcome | None:
        """Return how the attempt ended, or None if there is no exit record.

        Pass the attempt's `boot` if the box has not rebooted since: uptime is not affected by a
        step of the wall clock.
        """
        try:
            data = (self.path / "exit.json").read_bytes().rstrip(b"\0")
            record = msgspec.convert(json.loads(data), _ExitRecord)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        return Outcome(
            ended_at=record.ended_at if boot is None else boot.at + record.uptime,
            exit_code=record.exit_code,
            signal=record.signal,
            cause=record.cause,
            detail=record.detail and printable(record.detail),
            code_changed=self.code_changed(),
            box_ran_out=record.box_ran_out,
            full_disk=record.full_disk and printable(record.full_disk),
            hung=record.hung,
            warned=record.warned,
        )

    def remove(self) -> None:
        # The order goes first: once the claim is gone, a late supervisor must find nothing to run.
        (self.path / "order.json").unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)
        if self.path.exists():  # A lender's supervisor has just withdrawn the attempt.
            shutil.rmtree(self.path, ignore_errors=True)

    def _process(self, name: str) -> ProcessId | None:
        try:
            return ProcessId.parse(self._link(name) or "")
        except ValueError:
            return None

    def _link(self, name: str) -> str | None:
        """Return a symlink's target: None if it is missing, and "" if it is not a symlink."""
        path = self.path / name
        try:
            return os.readlink(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return ""
