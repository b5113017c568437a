"""This opens the state folder and the sockets, starts a daemon on them, and stops it again."""

import contextlib
import os
import resource
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from gpud.api import routes
from gpud.config import Address, Config
from gpud.daemon.daemon import Daemon
from gpud.daemon.lab import joining
from gpud.daemon.services import Services
from gpud.daemon.services.page_content import PageContent
from gpud.daemon.services.page_details import PageDetails
from gpud.daemon.services.timelines import Timelines
from gpud.daemon.state.settings import Settings
from gpud.gpus.simulated import catalog
from gpud.model.errors import GpudError
from gpud.runner import processes
from gpud.runner.launcher import Launcher, why_not_systemd
from gpud.runner.plain import PlainLauncher
from gpud.runner.runner import Runner
from gpud.server import connections, parts, sockets
from gpud.server.options import ServeOptions, host_name, state_folder
from gpud.system import locations
from gpud.web import app

_OPEN_FILES = 65536


@dataclass(frozen=True)
class Server:
    """A server is a started daemon, with the addresses at which it listens."""

    daemon: Daemon
    services: Services
    socket: str
    address: Address


@contextlib.asynccontextmanager
async def running(config: Config, options: ServeOptions) -> AsyncIterator[Server]:
    processes.check_kernel()
    if options.simulate is not None:
        catalog.parse(options.simulate)
    _raise_file_limit()
    host = host_name(config)
    state = state_folder(config, options.state_dir)
    path = Path(options.socket or config.server.socket or locations.default_socket())
    serve_all = os.geteuid() == 0 and not options.personal
    settings = Settings(config)

    def connection_limit() -> int:
        return settings.current.limits.connections

    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(sockets.state_lock(state))
        unix = stack.enter_context(sockets.unix_listener(path.absolute(), serve_all=serve_all))
        tcp = stack.enter_context(sockets.tcp_listener(options.listen or config.server.listen))
        url = settings.secrets.database_url
        database, before_join = await stack.enter_async_context(
            joining.open_database(state, host, url, config.cluster.heartbeat)
        )
        if options.simulate and not all(known.card.simulated for known in database.card_records):
            raise GpudError(
                f"{state} holds the queue of real cards, whose jobs would start on simulated ones\n"
                "Give --simulate a --state-dir of its own"
            )
        runner = Runner(state, _launcher(config), check_logins=serve_all)
        daemon, services = parts.build(
            settings, database, runner, options.simulate, before_join, options.log_folder
        )
        stack.push_async_callback(daemon.close)

        web_app = app.application(_web_source(daemon, services))
        public = await stack.enter_async_context(connections.protocol_of(web_app))
        admit = connections.newest(connection_limit)
        accept_tcp = connections.accept(tcp, public, admit, lambda: settings.secrets.tls)
        accepting = [daemon.tasks.spawn(accept_tcp)]
        await daemon.start()
        daemon.tasks.spawn_for("adding up past usage", services.reports.add_up_regularly())
        api = routes.application(services, settings, serve_all=serve_all)
        private = await stack.enter_async_context(connections.protocol_of(api))
        accept_unix = connections.accept(unix, private, connections.per_user(connection_limit))
        accepting.append(daemon.tasks.spawn(accept_unix))
        try:
            yield Server(daemon, services, unix.getsockname(), Address(*tcp.getsockname()[:2]))
        finally:
            for task in accepting:
                task.cancel()


def _web_source(daemon: Daemon, services: Services) -> app.Source:
    page = PageContent(services.status, services.queries, Timelines(services.reports)).read
    events, details = daemon.dispatch.events, PageDetails(services)
    return app.Source(
        daemon.settings, lambda: daemon.ready, daemon.box.view, page, events,
        details.job, details.user,
    )  # fmt: skip


def _launcher(config: Config) -> Launcher:
    obstacle = why_not_systemd()
    if config.jobs.launcher == "systemd" and obstacle:
        raise GpudError(f'[jobs] launcher is "systemd", but {obstacle}: set it to "auto"')
    if config.jobs.launcher == "plain" or obstacle:
        return PlainLauncher()
    # A box with the plain launcher does without D-Bus, which takes nearly 3 MiB.
    from gpud.runner.systemd import SystemdLauncher

    return SystemdLauncher()


def _raise_file_limit() -> None:
    """Allow more open files, for connections and for the data loaders of jobs, which inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))
