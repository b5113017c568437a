"""Every command says so if the daemon keeps it waiting, or runs on an older config."""

import functools
import os

from gpud.cli.output import console
from gpud.system import locations


@functools.cache
def say_waiting(socket_path: str) -> None:
    """Say once that the daemon has not answered, and name a config that keeps it from starting."""
    console.say("(Waiting for the daemon to answer. If this lasts, run `gpud doctor`.)")
    if socket_path == locations.SYSTEM_SOCKET and os.access(locations.SYSTEM_CONFIG, os.R_OK):
        from pathlib import Path

        from gpud import config

        try:
            config.load(Path(locations.SYSTEM_CONFIG))
        except config.ConfigError as error:
            console.say(f"(Its config has an error: {error}.)")


def say_config_rejected() -> None:
    if console.connect.cache_info().currsize and console.connect().config_rejected:
        console.say(
            "(gpud runs on its last good config, as the new one is bad: see `gpud doctor`.)"
        )
