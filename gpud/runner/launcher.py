"""This is the interface through which the runner starts supervisors."""

import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

from gpud.model.cards.card import Card
from gpud.model.jobs.job import Job

SUPERVISOR = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))
CONTROLLERS = Path("/sys/fs/cgroup/cgroup.controllers")


def why_not_systemd() -> str | None:
    """Return why jobs cannot be launched through systemd here, or None if they can."""
    if os.geteuid() != 0:
        return "gpud is not running as root"
    if not Path("/run/systemd/system").is_dir():
        return "this box does not run systemd"
    if not CONTROLLERS.exists():
        return "this box does not use cgroup v2"
    if not Path("/run/dbus/system_bus_socket").exists():
        return "this box has no D-Bus"
    return None


class LaunchError(Exception):
    """A launch failed through no fault of the job, which goes back to its place in the queue."""


class Launcher(Protocol):
    """A launcher starts each attempt's supervisor, under systemd or as a plain process."""

    fenced: bool
    has_cgroups: bool
    """This says whether each supervisor has a cgroup of its own to divide."""
    enforces: Collection[str]
    """These are the limits, of `cpus` and `mem`, that it can enforce."""
    handover_time: float
    """Work that no job waits for is put off for this many seconds, so that a launch goes first."""

    async def launch(
        self, folder: Path, job: Job, cards: Sequence[Card], grace: float, lenders: Sequence[Path]
    ) -> None:
        """Have a supervisor try to claim the folder. This may be repeated.

        A shutdown must give the job `grace` seconds, and stop it before the attempts whose folders
        are `lenders`.
        """

    def note_running(self, folder: Path, job: Job) -> None:
        """Take note of an attempt that has a supervisor, even if an earlier daemon launched it."""

    async def clean_up(self, folder: Path) -> None:
        """Undo what `launch` left, once the attempt is over."""

    async def shutting_down(self) -> bool:
        """Return whether the box is shutting down."""

    async def close(self) -> None:
        """Release what the launcher holds. Running jobs are left alone."""
