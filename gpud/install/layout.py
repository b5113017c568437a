"""This module says where an install puts its files, and where it takes them from."""

from pathlib import Path

from gpud.system import locations

UNITS = ("gpud.socket", "gpud.service")
PACKAGE = Path(__file__).parent.parent
SHIPPED = ("config.example.toml", "grafana", "systemd")


def shipped(name: str) -> Path:
    """Return a data file's path: inside the package in a wheel, and beside it in a checkout."""
    data = PACKAGE / "data"
    return (data if data.is_dir() else PACKAGE.parent) / name


class Layout:
    """A layout gives the paths of an install under one root, which only tests change."""

    def __init__(self, root: Path = Path("/")) -> None:
        self.root = root
        self.home = self.at("/opt/gpud")
        self.releases = self.home / "releases"
        self.current = self.home / "current"
        self.command = self.at("/usr/local/bin/gpud")
        self.config = self.at(locations.SYSTEM_CONFIG)
        self.last_good = self.at(locations.SYSTEM_STATE) / "last-good"
        self.needrestart = self.at("/etc/needrestart/conf.d/gpud.conf")
        self.login_message = self.at(locations.LOGIN_MESSAGE)
        self.login_files = (self.at(locations.LOGIN_FENCE), self.login_message)

    def at(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def unit(self, name: str) -> Path:
        return self.at("/etc/systemd/system") / name
