"""`gpud serve --exporter-only` reads the cards and listens, with no queue or database."""

import contextlib
import time
from collections.abc import AsyncIterator

from gpud import __version__
from gpud.accounting.meter import Meter
from gpud.config import Address, Config
from gpud.daemon.state.settings import Settings
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.tasks import Tasks
from gpud.gpus.backend import Backend
from gpud.gpus.choose import choose_backend
from gpud.model.formats.json import Json
from gpud.model.planning.snapshot import Box, Snapshot
from gpud.model.planning.view import View
from gpud.presentation import box
from gpud.scheduling.resources.outside_use import classify, unlisted
from gpud.server import connections, sockets
from gpud.server.options import ServeOptions, host_name
from gpud.web import app


class Exporter:
    """An exporter only reports on the cards. It has no grants, so all use is outside use."""

    def __init__(self, host: str, settings: Settings, backend: Backend) -> None:
        self.host = host
        self.settings = settings
        self.tasks = Tasks()
        self.telemetry = Telemetry(backend, settings)
        self.telemetry.poll_listeners.append(self._record_poll)
        self._meter = Meter()

    def view(self) -> View:
        telemetry = self.telemetry
        return View(
            snapshot=self._snapshot(),
            now=time.time(),
            host=self.host,
            driver=telemetry.driver,
            sample_age=telemetry.age,
            xids=telemetry.xids,
            invalid_readings=telemetry.invalid_readings,
            metered=self._meter.reading(),
            version=__version__,
            reload_failed=self.settings.error is not None,
        )

    async def page(self, days: int) -> Json:
        return box.overview(self.view()) | {"other_hosts": [], "queue": None, "timeline": None}

    def _snapshot(self) -> Snapshot:
        policy, cards = self.settings.policy, self.telemetry.cards
        uses, memory = classify(cards, {}, policy.outside), unlisted(cards, {})
        return Snapshot(policy, Box(cpus=0, memory=0), cards, uses=uses, unlisted=memory)

    def _record_poll(self, longest_gap: float) -> None:
        self._meter.note(self._snapshot(), time.monotonic(), longest_gap)
        self._meter.mark_saved(self._meter.unsaved)


@contextlib.asynccontextmanager
async def exporting(
    config: Config, options: ServeOptions
) -> AsyncIterator[tuple[Exporter, Address]]:
    backend, settings = choose_backend(config.gpus.timeout, options.simulate), Settings(config)
    exporter = Exporter(host_name(config), settings, backend)
    source = app.Source(settings, lambda: True, exporter.view, exporter.page)
    async with contextlib.AsyncExitStack() as stack:
        tcp = stack.enter_context(sockets.tcp_listener(options.listen or config.server.listen))
        protocol = await stack.enter_async_context(connections.protocol_of(app.application(source)))
        stack.push_async_callback(backend.close)
        stack.push_async_callback(exporter.tasks.cancel)
        await exporter.telemetry.start()
        exporter.tasks.spawn(exporter.telemetry.run())
        admit = connections.newest(lambda: settings.current.limits.connections)
        exporter.tasks.spawn(connections.accept(tcp, protocol, admit, lambda: settings.secrets.tls))
        yield exporter, Address(*tcp.getsockname()[:2])
