"""This launcher runs supervisors as ordinary processes in their own sessions, with no fence."""

import asyncio
import contextlib
import os
import subprocess
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

from gpud.model.cards.card import Card
from gpud.model.jobs.job import Job
from gpud.runner.launcher import SUPERVISOR, LaunchError

_CLOSE_TIMEOUT = 2.0
# The forker stays this long after the last job, since one job often follows another.
_IDLE_TIMEOUT = 60.0


class PlainLauncher:
    """One process forks each supervisor, so that Python's start is no part of a handover.

    An idle box does without that forker, so its first job does wait for a new Python.
    """

    fenced = has_cgroups = False
    enforces: Collection[str] = ()
    handover_time = 0.05

    def __init__(self) -> None:
        self._forker: subprocess.Popen[bytes] | None = None
        self._running: set[Path] = set()
        self._idle_timer: asyncio.TimerHandle | None = None

    async def launch(
        self, folder: Path, job: Job, cards: Sequence[Card], grace: float, lenders: Sequence[Path]
    ) -> None:
        try:
            forker = self._keep_forker_for(folder)
            assert forker.stdin is not None
            forker.stdin.write(os.fsencode(folder) + b"\n")
        except OSError as error:
            raise LaunchError(f"cannot start the job's supervisor process: {error}") from None

    def note_running(self, folder: Path, job: Job) -> None:
        with contextlib.suppress(OSError):  # The next launch tries again, and reports it.
            self._keep_forker_for(folder)

    async def clean_up(self, folder: Path) -> None:
        if self._running == {folder}:
            self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_TIMEOUT, self._dismiss)
        self._running.discard(folder)

    async def shutting_down(self) -> bool:
        return False

    async def close(self) -> None:
        """End the forker, once it has forked for the folders that it was sent."""
        if (forker := self._forker) is not None:
            try:
                await asyncio.to_thread(forker.communicate, timeout=_CLOSE_TIMEOUT)
            except subprocess.TimeoutExpired:
                forker.kill()

    def _keep_forker_for(self, folder: Path) -> "subprocess.Popen[bytes]":
        """Return a live forker, which stays at least until this attempt is over."""
        self._running.add(folder)
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        if self._forker is None or self._forker.poll() is not None:
            self._forker = _spawn()
        return self._forker

    def _dismiss(self) -> None:
        forker, self._forker = self._forker, None
        if forker is not None:
            # This closes its stdin, at which it ends, and then collects it.
            threading.Thread(target=forker.communicate, daemon=True).start()


def _spawn() -> "subprocess.Popen[bytes]":
    # The daemon's stderr may be a pipe or a terminal, which its jobs must not hold open.
    return subprocess.Popen(
        SUPERVISOR,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
