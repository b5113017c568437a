"""Put a gpud together, and take it apart again."""

import asyncio
import contextlib
import os
import resource
import socket
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from gpud.api import routes
from gpud.config import Address, Config
from gpud.daemon.books import Books
from gpud.daemon.desk import Desk
from gpud.daemon.intake import Intake
from gpud.daemon.loop import Daemon
from gpud.daemon.settings import Settings
from gpud.gpus import catalog
from gpud.gpus.backend import Backend
from gpud.gpus.nvml import NvmlBackend
from gpud.gpus.simulated import SimulatedBackend
from gpud.model import locations
from gpud.model.errors import GpudError
from gpud.model.grant import Grant
from gpud.runner import processes, systemd
from gpud.runner.launcher import Launcher
from gpud.runner.plain import PlainLauncher
from gpud.runner.runner import Runner
from gpud.server import door, sockets
from gpud.web import app

_OPEN_FILES = 65536


@dataclass(frozen=True)
class Options:
    """What the command line says. It outranks the config."""

    state_dir: Path | None = None
    socket: Path | None = None
    listen: Address | None = None
    simulate: str | None = None
    personal: bool = False
    """Serve only the daemon's own user, even if that is root."""
    log_folder: Path | None = None


@dataclass(frozen=True)
class Server:
    daemon: Daemon
    intake: Intake
    desk: Desk
    socket: str
    address: Address


@contextlib.asynccontextmanager
async def running(config: Config, options: Options) -> AsyncIterator[Server]:
    processes.check_kernel()
    if options.simulate is not None:
        catalog.parse(options.simulate)
    _raise_file_limit()
    host = config.cluster.host or socket.gethostname().partition(".")[0]
    state = Path(options.state_dir or config.server.state_dir or locations.default_state(host))
    path = Path(options.socket or config.server.socket or locations.default_socket())
    serve_all = os.geteuid() == 0 and not options.personal
    settings = Settings(config)

    def backend(at_work: Callable[[], Collection[Grant]]) -> Backend:
        if options.simulate is None:
            return NvmlBackend(config.gpus.timeout)
        known = (it.card for it in books.card_records if it.boot_id == processes.boot_id())
        return SimulatedBackend(
            options.simulate, at_work, filter(settings.policy.mig.hands_over, known)
        )

    def connections() -> int:
        return settings.current.limits.connections

    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(sockets.state_lock(state := state.absolute()))
        unix = stack.enter_context(sockets.unix_listener(path.absolute(), serve_all=serve_all))
        tcp = stack.enter_context(sockets.tcp_listener(options.listen or config.server.listen))
        books = stack.enter_context(contextlib.closing(Books(state / "gpud.db", host)))
        if options.simulate and not all(record.card.simulated for record in books.card_records):
            raise GpudError(
                f"{state} holds the queue of real cards, whose jobs would start on simulated ones\n"
                "Give --simulate a --state-dir of its own"
            )
        runner = Runner(state, _launcher(config), check_logins=serve_all)
        daemon = Daemon(host, settings, books, runner, backend)
        stack.push_async_callback(daemon.close)
        intake, desk = Intake(daemon, options.log_folder), Desk(daemon)

        public = await stack.enter_async_context(_protocol(app.application(daemon)))
        accepting = [daemon.tasks.spawn(door.accept(tcp, public, door.newest(connections)))]
        await daemon.start()
        api = routes.application(daemon, intake, desk, serve_all=serve_all)
        private = await stack.enter_async_context(_protocol(api))
        accepting.append(daemon.tasks.spawn(door.accept(unix, private, door.per_user(connections))))
        try:
            yield Server(daemon, intake, desk, unix.getsockname(), Address(*tcp.getsockname()[:2]))
        finally:
            for task in accepting:
                task.cancel()


@contextlib.asynccontextmanager
async def _protocol(application: web.Application) -> AsyncIterator[Callable[[], asyncio.Protocol]]:
    runner = web.AppRunner(
        application,
        access_log=None,
        handler_cancellation=True,
        keepalive_timeout=120,
        shutdown_timeout=0.2,
    )
    await runner.setup()
    assert runner.server is not None
    try:
        yield runner.server
    finally:
        await runner.cleanup()


def _launcher(config: Config) -> Launcher:
    obstacle = systemd.why_unavailable()
    if config.jobs.launcher == "systemd" and obstacle:
        raise GpudError(f'[jobs] launcher is "systemd", but {obstacle}: set it to "auto"')
    if config.jobs.launcher == "plain" or obstacle:
        return PlainLauncher()
    return systemd.SystemdLauncher(config.jobs.kill_grace)


def _raise_file_limit() -> None:
    """For our connections, and for the data loaders of jobs that inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))
