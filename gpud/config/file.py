"""This module reads the TOML config into typed settings."""

import difflib
import grp
import math
import pwd
import re
import stat
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from gpud.config.sections import NAMED, SECTIONS, Config, UserSettings
from gpud.model.errors import BadInput, GpudError
from gpud.model.formats.quantities import MIB
from gpud.system.decode import decode_text

_MAX_FILE_SIZE = MIB


class ConfigError(GpudError):
    """The config, or a file that it names, cannot be used."""


def load(path: Path, *, required: bool = True) -> Config:
    """Return the settings in a file. If it is missing and not `required`, return the defaults."""
    if not required and not path.exists():
        return Config()
    try:
        config = _config(tomllib.loads(read_text(path)))
    except (BadInput, tomllib.TOMLDecodeError) as error:
        raise ConfigError(f"{path}: {error}") from None
    secrets = {
        "server.token": config.server.token,
        "notices.targets": config.notices.targets,
        "cluster.database_url": re.search(
            "://[^/]*:[^/]*@|password=", config.cluster.database_url or ""
        ),
    }
    for key in filter(secrets.get, secrets):
        require_private(path, key, f", or use {key}_file")
    return config


def require_private(path: Path, secret: str, alternative: str = "") -> None:
    """Raise ConfigError if anyone but the file's owner and root's group can read it."""
    found = path.stat()
    if found.st_mode & (stat.S_IROTH | (stat.S_IRGRP if found.st_gid else 0)):
        raise ConfigError(
            f"{path} contains {secret}, and others can read it: run `chmod 600 {path}`{alternative}"
        )


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_SIZE + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MAX_FILE_SIZE:
        raise ConfigError(f"{path}: this file is larger than the limit of 1M")
    text = decode_text(data)
    if text is None or "\0" in text:
        readable = re.split("[\0\ufffd]", data.decode(errors="replace"))[0]
        line = readable.count("\n") + 1
        raise ConfigError(f"{path}: line {line} is not text in UTF-8: save it as UTF-8")
    return text


def unknown_names(config: Config) -> Iterator[str]:
    """Yield a warning for each user or group in the config that this box does not know.

    These are not errors: the account may be created later, or its directory server may be down.
    """
    group = config.server.admin_group
    for key, names, look_up in (
        ("server.admin_group", [] if group is None else [group], grp.getgrnam),
        ("users", config.users, pwd.getpwnam),
        ("groups", config.groups, grp.getgrnam),
        ("outside.ignore_users", sorted(config.outside.ignore_users), pwd.getpwnam),
        ("outside.exempt_users", sorted(config.outside.exempt_users), pwd.getpwnam),
    ):
        for name in names:
            try:
                look_up(name)
            except (KeyError, ValueError):
                yield f"{key}: {name!r} is unknown on this box, so that setting does nothing"


def changed_sections(old: Config, new: Config) -> Iterator[str]:
    """Yield the name of each section that differs. No value is given, as it may be a secret."""
    yield from (f"[{name}]" for name in SECTIONS if getattr(old, name) != getattr(new, name))
    for name in NAMED:
        before, after = getattr(old, name), getattr(new, name)
        changed = (who for who in sorted({*before, *after}) if before.get(who) != after.get(who))
        yield from (f"[{name}.{who}]" for who in changed)


def _config(document: dict[str, Any]) -> Config:
    sections: dict[str, Any] = {}
    for name, table in document.items():
        if name in NAMED:
            sections[name] = {
                who: _section(UserSettings, f"{name}.{who}", settings)
                for who, settings in _table(name, table).items()
            }
        elif name in SECTIONS:
            sections[name] = _section(SECTIONS[name], name, table)
        elif isinstance(table, dict):
            nearest = _nearest(name, [*SECTIONS, *NAMED])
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
            raise BadInput(f"{name}.{key}: {_without_urls(str(error), value)}") from None
    if values.get("default_time", 0) > values.get("max_time", math.inf):
        raise BadInput(f"{name}.default_time is longer than {name}.max_time")
    if "keep_logs_for" in values and values["keep_logs_for"] > kind(**values).keep_for:
        raise BadInput("jobs.keep_logs_for is longer than jobs.keep_for: raise that one too")
    if ("tls_cert" in values) != ("tls_key" in values):
        raise BadInput(f"give both {name}.tls_cert and {name}.tls_key, or neither")
    for key in ("token", "database_url"):
        if {key, f"{key}_file"} <= values.keys():
            raise BadInput(f"give {name}.{key} or {name}.{key}_file, not both")
    return kind(**values)


def _without_urls(message: str, value: object) -> str:
    """Hide the value's URLs in a message, as one in the wrong setting may hold a password."""
    for rest in re.findall(r"://[^'\"]+", repr(value)):
        message = message.replace(rest, "://...")
    return message


def _table(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadInput(f"{name} must be a section: write [{name}] with its settings below it")
    return value


def _unknown_key(key: str, siblings: Mapping[str, str]) -> BadInput:
    """Return the error for a key that is misspelt, or is in the wrong section."""
    known = {f.name: f"{name}.{f.name}" for name, kind in SECTIONS.items() for f in fields(kind)}
    known |= {"weight": "users.NAME.weight", **siblings}
    nearest = known[_nearest(key.rpartition(".")[2], known)]
    return BadInput(f"unknown key {key}; the nearest valid key is {nearest}")


def _nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word.lower()[:100], list(choices), n=1, cutoff=0)[0]
