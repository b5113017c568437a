"""The settings: what they are, how the file is read, and the policy that they add up to."""

from gpud.config.file import ConfigError, load, read_text, unknown_names
from gpud.config.sections import Config
from gpud.config.values import Address, parse_address

__all__ = [
    "Address",
    "Config",
    "ConfigError",
    "load",
    "parse_address",
    "read_text",
    "unknown_names",
]
