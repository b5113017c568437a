from dataclasses import dataclass

from gpud.config import Config


@dataclass
class Settings:
    """The config in force. Each part reads it at need, so a reload reaches them all."""

    current: Config
