"""The NVML back end. The driver may hang, so it is called only by workers that can be replaced."""

import asyncio
import time
from collections.abc import Collection
from dataclasses import replace

from gpud.gpus.nvml_child import Worker, WorkerFailed
from gpud.model.card import Sample
from gpud.model.reason import Reason

_MOST_STUCK = 2
# In multiples of the timeout: how often a fresh process tries the driver, or a card that hung.
_PROBE_EVERY = 6
_WEDGED = Reason("hung", "the driver is stuck and its callers cannot be killed: reboot the box")


class NvmlBackend:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._worker: Worker | None = None
        self._killed: list[Worker] = []
        self._culprits: dict[int, Reason] = {}
        self._index_of: dict[str, int] = {}
        self._fault: Reason | None = None
        self._retry_at = 0.0
        self._probe_at = 0.0
        self._second_chance: asyncio.Task[None] | None = None

    async def read(self, only: Collection[str] | None = None) -> Sample:
        if self._fault is not None and time.monotonic() < self._retry_at:
            return Sample(fault=self._fault)
        indices = [self._index_of[uuid] for uuid in only or () if uuid in self._index_of]
        try:
            sample = await self._read_around_culprits(indices)
            await self._probe_if_due()
        except WorkerFailed as failure:
            # Holding NVML open would also keep an admin from reloading the driver.
            await self.close()
            self._fault, self._retry_at = failure.reason, time.monotonic() + self._timeout
            return Sample(fault=self._fault)
        self._fault = None
        self._index_of |= {card.uuid: card.index for card in sample.cards}
        return sample

    def suspect_driver(self) -> None:
        self._probe_at = 0.0

    async def close(self) -> None:
        if self._second_chance is not None:
            self._second_chance.cancel()
            await asyncio.wait([self._second_chance])
        await self._drop_worker()

    async def _read_around_culprits(self, only: list[int]) -> Sample:
        while True:
            if self._worker is None:
                self._worker = await self._spawn()
                self._probe_at = time.monotonic() + _PROBE_EVERY * self._timeout
            skipped = dict(self._culprits)
            try:
                sample = await self._worker.read(only, skipped)
            except WorkerFailed as failure:
                if failure.culprit is None:
                    raise
                self._culprits[failure.culprit] = failure.reason
                await self._drop_worker()
            else:
                if self._worker.library_replaced:
                    self.suspect_driver()
                return replace(sample, card_faults={**sample.card_faults, **skipped})

    async def _probe_if_due(self) -> None:
        """After an upgrade a running client looks healthy. Only a new process sees the mismatch."""
        if time.monotonic() < self._probe_at:
            return
        probe = await self._spawn()
        try:
            await probe.ready()
        finally:
            await self._kill(probe)
        self._probe_at = time.monotonic() + _PROBE_EVERY * self._timeout
        idle = self._second_chance is None or self._second_chance.done()
        # While one caller is stuck for good, another would only join it.
        if self._culprits and idle and not self._stuck():
            self._second_chance = asyncio.create_task(self._retry_culprits())

    async def _retry_culprits(self) -> None:
        """In a worker of its own, so that the healthy cards are read meanwhile."""
        for index in list(self._culprits):
            if self._stuck():
                return
            worker = await Worker.spawn(self._timeout)
            try:
                await worker.read(only=[index])
                del self._culprits[index]
            except WorkerFailed:
                continue
            finally:
                await self._kill(worker)

    async def _spawn(self) -> Worker:
        if self._stuck() >= _MOST_STUCK:
            raise WorkerFailed(_WEDGED)
        try:
            return await Worker.spawn(self._timeout)
        except OSError as error:
            raise WorkerFailed(Reason("driver_error", f"cannot start a reader: {error}")) from None

    async def _drop_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            await self._kill(worker)

    async def _kill(self, worker: Worker) -> None:
        await worker.kill()
        self._killed = [killed for killed in (*self._killed, worker) if killed.alive]

    def _stuck(self) -> int:
        return sum(worker.alive for worker in self._killed)
