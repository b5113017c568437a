"""TOML to typed settings. config.example.toml explains each one."""

import difflib
import grp
import json
import math
import pwd
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gpud.model.errors import BadInput, GpudError
from gpud.model.policy import OutsidePolicy, Policy
from gpud.model.quantities import DAY, GIB, MIB, format_duration, parse_duration, parse_size

_LARGEST_FILE = MIB

T = TypeVar("T")


class ConfigError(GpudError):
    pass


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(value: object) -> Address:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):([0-9]{1,5})", _text(value), re.ASCII)
    if match is None or int(match[3]) > 65535:
        raise BadInput(f"{value!r} is not HOST:PORT, like 127.0.0.1:19835")
    return Address(match[1] or match[2] or "0.0.0.0", int(match[3]))


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise BadInput(f"expected text in quotes, not {value!r}")
    return value.strip()


def _path(value: object) -> str:
    if not _text(value).startswith("/"):
        raise BadInput(f"expected an absolute path, not {value!r}")
    return _text(value)


def _host(value: object) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", _text(value), re.ASCII):
        raise BadInput(f"{value!r} is not a host name: use letters, digits, dots and hyphens")
    return _text(value)


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"expected true or false, without quotes, not {value!r}")
    return value


def _whole(value: object) -> int:
    if type(value) is not int or value < 1:
        raise BadInput(f"expected a whole number above 0, without quotes, not {value!r}")
    return value


def _positive(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise BadInput(f"expected a number above 0, without quotes, not {value!r}")
    return float(value)


def _names(value: object) -> frozenset[str]:
    if not isinstance(value, list):
        raise BadInput(f'expected a list, like ["a", "b"], not {value!r}')
    return frozenset(map(_text, value))


def _size(value: object) -> int:
    return parse_size(str(value))


def _duration(least: float = 0) -> Callable[[object], float]:
    def parse(value: object) -> float:
        seconds = parse_duration(str(value))
        if seconds < least:
            raise BadInput(f"{value!r} is too short: the least is {format_duration(least)}")
        return seconds

    return parse


def _one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if value not in choices:
            raise BadInput(f"expected one of {', '.join(map(json.dumps, choices))}, not {value!r}")
        return str(value)

    return parse


def _setting(default: T, parse: Callable[[object], T]) -> T:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True)
class Server:
    listen: Address = _setting(Address("127.0.0.1", 19835), parse_address)
    socket: str | None = _setting(None, _path)
    state_dir: str | None = _setting(None, _path)
    admin_group: str | None = _setting(None, _text)


@dataclass(frozen=True)
class Gpus:
    poll_interval: float = _setting(2.0, _duration(least=0.1))
    timeout: float = _setting(10.0, _duration(least=0.5))
    max_temperature: float = _setting(90.0, _positive)


@dataclass(frozen=True)
class Scheduler:
    half_life: float = _setting(7.0 * DAY, _duration(least=1))


@dataclass(frozen=True)
class Jobs:
    kill_grace: float = _setting(30.0, _duration())
    keep_for: float = _setting(180.0 * DAY, _duration(least=1))
    launcher: str = _setting("auto", _one_of("auto", "systemd", "plain"))


@dataclass(frozen=True)
class Outside:
    ignore: frozenset[str] = _setting(frozenset(), _names)
    ignore_users: frozenset[str] = _setting(frozenset(), _names)
    idle_memory: int = _setting(GIB, _size)
    idle_after: float = _setting(60.0, _duration())
    stop_after_reservation: bool = _setting(False, _flag)


@dataclass(frozen=True)
class Limits:
    max_gpus: int | None = _setting(None, _whole)
    waiting_jobs: int = _setting(20_000, _whole)
    cardless_jobs: int = _setting(16, _whole)
    connections: int = _setting(128, _whole)


@dataclass(frozen=True)
class Cluster:
    host: str | None = _setting(None, _host)


@dataclass(frozen=True)
class UserSettings:
    weight: float = _setting(1.0, _positive)
    max_gpus: int | None = _setting(None, _whole)


@dataclass(frozen=True)
class Config:
    server: Server = field(default_factory=Server)
    gpus: Gpus = field(default_factory=Gpus)
    scheduler: Scheduler = field(default_factory=Scheduler)
    jobs: Jobs = field(default_factory=Jobs)
    outside: Outside = field(default_factory=Outside)
    limits: Limits = field(default_factory=Limits)
    cluster: Cluster = field(default_factory=Cluster)
    users: Mapping[str, UserSettings] = field(default_factory=dict)

    @property
    def policy(self) -> Policy:
        return Policy(
            weights={name: user.weight for name, user in self.users.items()},
            caps={name: user.max_gpus for name, user in self.users.items() if user.max_gpus},
            default_cap=self.limits.max_gpus,
            cardless_jobs=self.limits.cardless_jobs,
            waiting_jobs=self.limits.waiting_jobs,
            outside=OutsidePolicy(**vars(self.outside)),
        )


SECTIONS: dict[str, Any] = {f.name: f.type for f in fields(Config) if f.name != "users"}


def load(path: Path, *, required: bool = True) -> Config:
    if not required and not path.exists():
        return Config()
    try:
        return _config(tomllib.loads(read_text(path)))
    except (BadInput, tomllib.TOMLDecodeError) as error:
        raise ConfigError(f"{path}: {error}") from None


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ConfigError(f"{path}: a config file may be 1M at most")
        # Windows editors write a byte-order mark, before UTF-8 or UTF-16.
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8: save the file as UTF-8") from None


def unknown_names(config: Config) -> Iterator[str]:
    """Not errors: the account may be yet to come, or its directory may be down."""
    group = config.server.admin_group
    for key, names, look_up in (
        ("server.admin_group", [] if group is None else [group], grp.getgrnam),
        ("users", config.users, pwd.getpwnam),
        ("outside.ignore_users", sorted(config.outside.ignore_users), pwd.getpwnam),
    ):
        for name in names:
            try:
                look_up(name)
            except (KeyError, ValueError):
                yield f"{key}: this box knows no {name!r}, so that setting does nothing"


def _config(document: dict[str, Any]) -> Config:
    sections: dict[str, Any] = {}
    for name, table in document.items():
        if name == "users":
            users = _table(name, table).items()
            sections[name] = {who: _section(UserSettings, f"users.{who}", it) for who, it in users}
        elif name in SECTIONS:
            sections[name] = _section(SECTIONS[name], name, table)
        elif isinstance(table, dict):
            nearest = _nearest(name, [*SECTIONS, "users"])
            raise BadInput(f"unknown section [{name}]; the nearest valid one is [{nearest}]")
        else:
            raise _unknown_key(name, {})
    return Config(**sections)


def _section(kind: Any, name: str, table: object) -> Any:
    parsers = {f.name: f.metadata["parse"] for f in fields(kind)}
    values = {}
    for key, value in _table(name, table).items():
        if key not in parsers:
            raise _unknown_key(f"{name}.{key}", {known: f"{name}.{known}" for known in parsers})
        try:
            values[key] = parsers[key](value)
        except BadInput as error:
            raise BadInput(f"{name}.{key}: {error}") from None
    return kind(**values)


def _table(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadInput(f"{name} must be a section: write [{name}] with its settings below it")
    return value


def _unknown_key(key: str, siblings: Mapping[str, str]) -> BadInput:
    """The key may be misspelt, or right but in the wrong section."""
    known = {f.name: f"{name}.{f.name}" for name, kind in SECTIONS.items() for f in fields(kind)}
    known |= {"weight": "users.NAME.weight", **siblings}
    nearest = known[_nearest(key.rpartition(".")[2], known)]
    return BadInput(f"unknown key {key}; the nearest valid key is {nearest}")


def _nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word.lower()[:100], list(choices), n=1, cutoff=0)[0]
