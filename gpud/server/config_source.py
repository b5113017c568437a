"""A daemon takes its settings from its config file or, if that is bad, from the last good copy."""

import logging
from dataclasses import dataclass
from pathlib import Path

from gpud.config import Config, ConfigError, last_good, load
from gpud.config.secrets import read_secrets
from gpud.model.errors import GpudError
from gpud.server import sockets

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ConfigSource:
    """A source is a config file, with the folder for its last good copy if one is to be kept."""

    path: Path
    required: bool
    last_good: Path | None = None

    def load(self) -> Config:
        return load(self.path, required=self.required)

    def load_at_start(self, *, uses_listen: bool) -> tuple[Config, str | None]:
        """Return the settings to start with, and the file's error if they are not the file's."""
        try:
            saved = last_good.read(self.last_good) if self.last_good else None
        except ConfigError:
            saved = None
        if saved is None:
            return self.load(), None
        try:
            config = self.load()
            read_secrets(config)
            if uses_listen and config.server.listen != saved.server.listen:
                sockets.tcp_listener(config.server.listen).close()
        except GpudError as error:
            log.error("starting on the last good config, as the file has an error: %s", error)
            return saved, str(error)
        return config, None

    def note_good(self, config: Config) -> None:
        if self.last_good is None:
            return
        try:
            last_good.save(self.last_good, self.path, config)
        except (OSError, ConfigError) as error:
            log.warning("the last good config in %s was not updated: %s", self.last_good, error)
