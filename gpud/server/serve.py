"""`gpud serve` runs until it is told to stop, and reloads the config on SIGHUP."""

import asyncio
import faulthandler
import gc
import logging
import os
import signal
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING

from gpud import __version__
from gpud.config import Address, ConfigError, fit, unknown_names
from gpud.config.file import changed_sections
from gpud.model.formats.quantities import count
from gpud.runner.processes import user_name
from gpud.server import journal, memory
from gpud.server.config_source import ConfigSource
from gpud.server.options import ServeOptions, host_name

if TYPE_CHECKING:
    from gpud.daemon.daemon import Daemon
    from gpud.server.exporter import Exporter

log = logging.getLogger(__name__)

_ON_LAST_GOOD = "Running on the last good config. `sudo gpud doctor` shows the error in the file."
_NEED_RESTART = (
    *("server.listen", "server.socket", "server.state_dir"),
    *("gpus.timeout", "jobs.launcher", "cluster.host", "cluster.heartbeat"),
    *("cluster.database_url", "cluster.database_url_file"),
)


async def serve(source: ConfigSource, options: ServeOptions) -> None:
    # systemd's watchdog kills with SIGABRT, which then logs where each thread was stuck.
    faulthandler.enable()
    journal.set_up_logging()
    config, error = source.load_at_start(uses_listen=options.listen is None)
    # Until there is something to reload, a SIGHUP must not end the process.
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: None)
    memory.import_aiohttp()
    if options.exporter_only:
        from gpud.server.exporter import exporting

        async with exporting(config, options) as (exporter, address):
            await _run(exporter, source, error, address, "no queue", lambda: None)
        return
    # An exporter does without SQLAlchemy and D-Bus, which are most of a daemon's memory.
    from gpud.server.assemble import running

    async with running(config, options) as server:
        daemon = server.daemon

        def reloaded() -> None:
            daemon.reload()
            _check_config(daemon)

        _check_config(daemon)
        fence = "fenced" if daemon.runner.fences(daemon.telemetry.cards) else "not fenced"
        summary = f"{fence}, commands at {server.socket}"
        await _run(daemon, source, error, server.address, summary, reloaded)
        log.info("stopping; running jobs continue")


async def _run(
    service: "Daemon | Exporter",
    source: ConfigSource,
    error_at_start: str | None,
    address: Address,
    summary: str,
    reloaded: Callable[[], None],
) -> None:
    loop, stop, settings = asyncio.get_running_loop(), asyncio.Event(), service.settings
    at_start, cards = settings.current, service.telemetry.cards

    def note_error(error: str | None) -> None:
        settings.error = error
        # Everyone can read this status, and an error may quote a private file.
        if source.last_good is not None:
            journal.notify(f"STATUS={_ON_LAST_GOOD if error else ''}")

    # The kernel lets nobody but this account and root send the signal for a reload.
    actor = user_name(os.geteuid())

    def reload() -> None:
        old = settings.current
        try:
            settings.replace(source.load())
        except ConfigError as error:
            log.error(
                "the reload by %s failed, so gpud is keeping the old config: %s", actor, error
            )
            note_error(str(error))
            return
        note_error(None)
        reloaded()
        new = settings.current
        changed = ", ".join(changed_sections(old, new)) or "nothing"
        log.info("%s reloaded the config, which changed %s", actor, changed)
        untried = [it for it in _NEED_RESTART if attrgetter(it)(new) != attrgetter(it)(at_start)]
        for name in untried:
            log.warning("%s takes effect at the next restart", name)
        # An address is known to be good only once a daemon has listened on it.
        if "server.listen" not in untried:
            source.note_good(new)

    settings.file = str(source.path.absolute())
    note_error(error_at_start)
    if error_at_start is None:
        source.note_good(at_start)
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, reload)
    # Otherwise each full collection would go through all that was imported, and delay a start.
    gc.collect()
    gc.freeze()
    kind = "simulated card" if any(card.simulated for card in cards) else "card"
    host = host_name(at_start)
    log.info("gpud %s on %s: %s, %s", __version__, host, count(len(cards), kind), summary)
    url = f"{'https' if settings.secrets.tls else 'http'}://{address}"
    log.info("web page at %s/, metrics at %s/metrics", url, url)
    journal.notify("READY=1")
    service.tasks.spawn(journal.feed_watchdog())
    service.tasks.spawn(memory.return_freed_memory())
    await service.tasks.until(stop)
    journal.notify("STOPPING=1")


def _check_config(daemon: "Daemon") -> None:
    cards, policy = daemon.telemetry.cards, daemon.settings.policy
    for complaint in unknown_names(daemon.settings.current):
        log.warning("%s", complaint)
    for misfit in fit.misfits(cards, policy):
        log.warning("%s. %s", misfit.detail, misfit.fix)
    daemon.tasks.spawn(daemon.dispatch.remote_notices.check_admins_targets())
