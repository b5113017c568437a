"""`gpud serve` runs the daemon, and `gpud demo` runs one with simulated cards and users."""

from pathlib import Path
from typing import Annotated

from gpud.cli.options import option, parsed
from gpud.client import Client
from gpud.model.errors import BadInput, Refused
from gpud.system import locations

_Socket = Annotated[Path | None, option("--socket", "PATH", "Listen for commands on this socket.")]
_Listen = Annotated[
    str | None, option("--listen", "HOST:PORT", "Serve the web page and /metrics here.")
]


def serve(
    config: Annotated[Path | None, option("--config", "FILE", "Read these settings.")] = None,
    state_dir: Annotated[Path | None, option("--state-dir", "DIR", "Keep the data here.")] = None,
    socket: _Socket = None,
    listen: _Listen = None,
    simulate: Annotated[
        str | None, option("--simulate", "CARDS", "Use these simulated cards, not the real ones.")
    ] = None,
    exporter_only: Annotated[
        bool, option("--exporter-only", None, "Serve /metrics and the web page, with no queue.")
    ] = False,
    last_good: Annotated[
        Path | None,
        option("--last-good", "DIR", "Keep a copy of the config here, to start on after a typo."),
    ] = None,
) -> None:
    """Run the daemon in the foreground.

    If root runs it, it serves every user. If anyone else does, it serves only that user, and needs
    no setup.

    \b
    Examples:
      gpud serve
      gpud serve --exporter-only --listen 0.0.0.0:19835
      gpud serve --simulate 4xRTX3090,1xA100:3g.20gb+2g.10gb+1g.5gb
    """
    import asyncio

    from gpud.config import parse_address
    from gpud.server.config_source import ConfigSource
    from gpud.server.options import ServeOptions
    from gpud.server.serve import serve as run

    if exporter_only and (state_dir or socket):
        raise BadInput("--exporter-only has no data and no socket: remove --state-dir and --socket")
    path = config or Path(locations.default_config())
    address = parsed("--listen", parse_address, listen)
    chosen = ServeOptions(state_dir, socket, address, simulate, exporter_only=exporter_only)
    asyncio.run(run(ConfigSource(path, config is not None, last_good), chosen))


def check_reload() -> None:
    """Fail if the daemon has rejected its config. systemd runs this after it has sent SIGHUP."""
    if error := Client().status().get("config_error"):
        raise Refused(f"{error}\nThe old settings stay in force. Correct that, and reload again.")


def demo(socket: _Socket = None, listen: _Listen = None) -> None:
    """Try gpud on simulated cards. It needs no GPU and no root access.

    \b
    Example:
      gpud demo
    """
    import asyncio

    from gpud.config import parse_address
    from gpud.demo import run

    asyncio.run(run(socket, parsed("--listen", parse_address, listen)))
