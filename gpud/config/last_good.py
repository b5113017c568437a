"""The installed service keeps a copy of the last config that worked, to start on after a typo.

The files that the config names are copied too. They hold secrets, so the folder is private.
"""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpud.config.file import ConfigError, load
from gpud.config.secrets import read_secrets
from gpud.config.sections import Config
from gpud.system import durable

_FILE = "config.toml"
_NAMED_FILES = {
    "server": ("token_file", "tls_cert", "tls_key"),
    "notices": ("targets_file",),
    "cluster": ("database_url_file",),
}


def save(folder: Path, path: Path, in_force: Config) -> None:
    """Copy the config at `path`. Raises OSError or ConfigError, and then keeps the earlier copy."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    sources = {key: source for _, key, source in _named_files(in_force)} | {_FILE: path}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        new = Path(scratch)
        for name, source in sources.items():
            (new / name).touch(0o600)
            # A config that does not exist means the defaults, as an empty one does.
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(source, new / name)
        if load(new / _FILE) != in_force:
            raise ConfigError(f"{path} has changed since it was read")
        read(new)
        durable.sync(*new.iterdir())
        for name in sources:
            (new / name).replace(folder / name)
    durable.sync(folder)
    for unused in {key for keys in _NAMED_FILES.values() for key in keys} - sources.keys():
        (folder / unused).unlink(missing_ok=True)


def read(folder: Path) -> Config:
    """Return the saved settings, which name the saved files. Raises ConfigError if none work."""
    config = load(folder / _FILE)
    for section, key, _ in list(_named_files(config)):
        changed = replace(getattr(config, section), **{key: str(folder / key)})
        config = replace(config, **{section: changed})
    read_secrets(config)
    return config


def _named_files(config: Config) -> Iterator[tuple[str, str, Path]]:
    for section, keys in _NAMED_FILES.items():
        for key in keys:
            if path := getattr(getattr(config, section), key):
                yield section, key, Path(path)
