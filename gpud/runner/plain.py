"""This launcher runs supervisors as ordinary processes in their own sessions, with no fence."""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

from gpud.model.cards.card import Card
from gpud.model.jobs.job import Job
from gpud.runner.launcher import SUPERVISOR, LaunchError

_CLOSE_TIMEOUT = 2.0


class PlainLauncher:
    """One process forks each supervisor, so that Python's start is no part of a handover."""

    fenced = has_cgroups = False
    enforces: Collection[str] = ()

    def __init__(self) -> None:
        self._forker: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):  # The first launch tries again, and reports it.
            self._forker = _spawn()

    async def launch(
        self, folder: Path, job: Job, cards: Sequence[Card], lenders: Sequence[Path]
    ) -> None:
        try:
            if self._forker is None or self._forker.poll() is not None:
                self._forker = _spawn()
            assert self._forker.stdin is not None
            self._forker.stdin.write(os.fsencode(folder) + b"\n")
        except OSError as error:
            raise LaunchError(f"cannot start the job's supervisor process: {error}") from None

    async def clean_up(self, folder: Path) -> None:
        pass

    async def shutting_down(self) -> bool:
        return False

    async def close(self) -> None:
        """End the forking process, once it has forked for the folders that it was sent."""
        if (forker := self._forker) is not None:
            try:
                await asyncio.to_thread(forker.communicate, timeout=_CLOSE_TIMEOUT)
            except subprocess.TimeoutExpired:
                forker.kill()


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
