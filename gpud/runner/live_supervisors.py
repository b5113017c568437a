"""This module finds the supervisors that are alive, with no help from the state folder."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpud.model.cards.process import ProcessId
from gpud.runner import processes
from gpud.runner.supervision.attempt import FOLDER_MEMFD, ORDER_MEMFD


@dataclass(frozen=True)
class LiveSupervisor:
    """A live supervisor keeps its order and its folder's path in memory for the daemon to find."""

    process: ProcessId
    folder: Path
    """This is where it will write the exit record."""
    order_file: Path
    folder_file: Path

    def order(self) -> dict[str, Any]:
        return dict(json.loads(self.order_file.read_bytes()))

    def redirect(self, folder: Path) -> None:
        """Have the supervisor write its exit record to this folder too."""
        self.folder_file.write_bytes(os.fsencode(folder))


def live_supervisors() -> Iterator[LiveSupervisor]:
    """Yield the supervisors of this daemon's user, whichever state folder they belong to."""
    for pid in processes.pids():
        with contextlib.suppress(OSError):
            if found := _supervisor(pid):
                yield found


def _supervisor(pid: int) -> LiveSupervisor | None:
    proc = Path(f"/proc/{pid}")
    if processes.owner(pid) != os.geteuid():
        return None
    if b"/runner/supervisor.py\0" not in (proc / "cmdline").read_bytes():
        return None
    files = {os.readlink(file): file for file in (proc / "fd").iterdir()}
    order, folder = (files.get(f"/memfd:{name} (deleted)") for name in (ORDER_MEMFD, FOLDER_MEMFD))
    if order is None or folder is None or (found := processes.stat(pid)) is None:
        return None
    # Any user can start a setuid program with such arguments and files, but would own the files.
    if {order.stat().st_uid, folder.stat().st_uid} != {os.geteuid()}:
        return None
    # A job's first process looks like its supervisor until its exec.
    in_parent = f"/proc/{found.parent}/fd/{order.name}"
    if os.path.exists(in_parent) and order.samefile(in_parent):
        return None
    return LiveSupervisor(found.identity, Path(os.fsdecode(folder.read_bytes())), order, folder)
