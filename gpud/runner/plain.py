"""Supervisors as ordinary child processes, in sessions of their own. Nothing is fenced."""

import asyncio
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gpud.model.card import Card
from gpud.model.job import Job
from gpud.runner.launcher import SUPERVISOR, LaunchError

# Long enough for the job that was just launched to reach its exec with the CPU to itself.
_REFILL_DELAY = 0.01


class PlainLauncher:
    """Keeps one supervisor waiting, so that Python's start-up is not part of a hand-over."""

    fenced = False

    def __init__(self) -> None:
        self._spare: subprocess.Popen[bytes] | None = None
        self._children: list[subprocess.Popen[bytes]] = []
        self._refill = asyncio.get_running_loop().call_soon(self._keep_spare)

    async def launch(self, folder: Path, job: Job, cards: Sequence[Card]) -> None:
        spare, self._spare = self._spare, None
        try:
            supervisor = spare if spare and spare.poll() is None else self._spawn()
            assert supervisor.stdin is not None
            with supervisor.stdin as pipe:
                pipe.write(os.fsencode(folder) + b"\n")
        except OSError as error:
            raise LaunchError(f"cannot start a supervisor: {error}") from None
        self._refill.cancel()
        self._refill = asyncio.get_running_loop().call_later(_REFILL_DELAY, self._keep_spare)

    async def clean_up(self, folder: Path) -> None:
        self._children = [child for child in self._children if child.poll() is None]

    async def shutting_down(self) -> bool:
        return False

    async def close(self) -> None:
        self._refill.cancel()
        if self._spare is not None:
            await asyncio.to_thread(self._spare.communicate)

    def _keep_spare(self) -> None:
        try:
            self._spare = self._spawn()
        except OSError:
            self._spare = None  # The next launch tries again, and reports it.

    def _spawn(self) -> subprocess.Popen[bytes]:
        # Not the daemon's stderr: a pipe or terminal there must not be held open by its jobs.
        child = subprocess.Popen(
            SUPERVISOR,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        self._children.append(child)
        return child
