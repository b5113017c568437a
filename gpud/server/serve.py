"""`gpud serve`: run until told to stop, and reload the config on SIGHUP."""

import asyncio
import logging
import signal
from collections.abc import Callable
from operator import attrgetter

from gpud import __version__
from gpud.config import Config, ConfigError, fit, unknown_names
from gpud.daemon.loop import Daemon
from gpud.model.quantities import count
from gpud.server import journal
from gpud.server.assemble import Options, Server, running

log = logging.getLogger(__name__)

_NEED_RESTART = (
    *("server.listen", "server.socket", "server.state_dir"),
    *("gpus.timeout", "jobs.launcher", "cluster.host"),
)


async def serve(load: Callable[[], Config], options: Options) -> None:
    config = load()
    journal.set_up_logging()
    loop = asyncio.get_running_loop()
    # Until there is a daemon to reload, a SIGHUP must not end the process.
    loop.add_signal_handler(signal.SIGHUP, lambda: None)
    async with running(config, options) as server:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        loop.add_signal_handler(signal.SIGHUP, _reload, server.daemon, config, load)
        _point_out_trouble(server.daemon)
        _announce(server)
        journal.notify("READY=1")
        server.daemon.tasks.spawn(journal.feed_watchdog())
        await server.daemon.tasks.until(stop)
        journal.notify("STOPPING=1")
        log.info("stopping; running jobs go on")


def _announce(server: Server) -> None:
    view = server.daemon.view()
    simulated = any(card.simulated for card in view.snapshot.cards)
    cards = count(len(view.snapshot.cards), "simulated card" if simulated else "card")
    log.info(
        "gpud %s on %s: %s, %s",
        __version__,
        view.host,
        cards,
        "fenced" if view.fenced else "not fenced",
    )
    log.info("commands at %s, metrics at http://%s/metrics", server.socket, server.address)


def _point_out_trouble(daemon: Daemon) -> None:
    cards, policy = daemon.telemetry.cards, daemon.settings.policy
    for complaint in unknown_names(daemon.settings.current):
        log.warning("%s", complaint)
    for complaint in fit.mig_complaints(cards, policy.mig):
        log.warning("[mig]: %s", complaint)
    if shortfall := fit.power_shortfall(cards, policy.budget_watts):
        log.warning("%s. %s", *shortfall)


def _reload(daemon: Daemon, at_start: Config, load: Callable[[], Config]) -> None:
    try:
        config = load()
    except ConfigError as error:
        log.error("keeping the old config: %s", error)
        return
    daemon.settings.replace(config)
    daemon.tasks.spawn(daemon.refresh_groups())
    _point_out_trouble(daemon)
    log.info("reloaded the config")
    for name in _NEED_RESTART:
        if attrgetter(name)(config) != attrgetter(name)(at_start):
            log.warning("%s takes effect at the next restart", name)
