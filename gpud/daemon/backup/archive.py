"""A backup is a tar file, compressed with gzip. Its first member lists the others.

The list has each member's size and checksum. Members are read here one header at a time, because
`tarfile` would also accept links, any path, and extended headers of any size.
"""

import gzip
import hashlib
import io
import re
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated

import msgspec

from gpud.daemon.state import restore_mark
from gpud.model.errors import Refused
from gpud.model.formats.quantities import END_OF_TIME, MIB, format_size
from gpud.runner.spool import HEADROOM

FORMAT = 1
DATABASES = ("gpud.db", "lab.db")
CONFIG = "config-in-backup.toml"
CLOCK = "pruning-clock"
SINGLE_FILES = (restore_mark.FILE, CONFIG, CLOCK, *DATABASES)
FOLDERS = ("spool", "targets")
_IN_A_FOLDER = re.compile(r"spool/[0-9a-f]{1,64}\.json|targets/[0-9]{1,10}")
_MANIFEST = "gpud-backup.json"
_MAX_MANIFEST = 64 * MIB
_DISK_BLOCK = 4096


class Unusable(Refused):
    """The file is not a whole backup that this gpud can read. The message has no subject."""


@dataclass(frozen=True)
class Entry:
    """An entry describes one member of the archive."""

    size: Annotated[int, msgspec.Meta(ge=0, le=2**62)]
    sha256: str


@dataclass(frozen=True)
class Manifest:
    """A manifest says where a backup comes from, and what it holds."""

    host: str
    owner: str
    """The user who ran the daemon."""
    made_at: Annotated[float, msgspec.Meta(ge=0, le=END_OF_TIME)]
    users: dict[int, str]
    """The names of the users who have a target."""
    files: dict[str, Entry]
    format: int = FORMAT


@dataclass(frozen=True)
class _AnyManifest:
    """This is the part of a manifest that every format keeps."""

    format: int


def may_hold(name: str) -> bool:
    return name in SINGLE_FILES or _IN_A_FOLDER.fullmatch(name) is not None


def describe(path: Path) -> Entry:
    with path.open("rb") as file:
        return Entry(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())


def write(file: IO[bytes], manifest: Manifest, folder: Path) -> None:
    """Write an archive of the manifest's files, which are in `folder`."""

    def add(name: str, size: int, content: IO[bytes]) -> None:
        header = tarfile.TarInfo(name)
        header.size, header.mode, header.mtime = size, 0o600, int(manifest.made_at)
        tar.addfile(header, content)

    with (
        gzip.GzipFile("", "wb", 6, file) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        listed = msgspec.json.encode(manifest)
        add(_MANIFEST, len(listed), io.BytesIO(listed))
        for name, entry in manifest.files.items():
            with (folder / name).open("rb") as content:
                add(name, entry.size, content)


def is_backup(path: Path) -> bool:
    """Return whether the file begins as a backup does."""
    try:
        with _as_unusable(), gzip.open(path) as stream:
            return _header(stream).name == _MANIFEST
    except Unusable:
        return False


def unpack(path: Path, folder: Path) -> Manifest:
    """Write the members into an empty folder. Raises Unusable unless all of them are right."""
    with _as_unusable(), gzip.open(path) as stream:
        manifest = _manifest(stream)
        needed = sum(entry.size + _DISK_BLOCK for entry in manifest.files.values()) + HEADROOM
        if needed > (free := shutil.disk_usage(folder).free):
            raise Unusable(f"needs {format_size(needed)}, and only {format_size(free)} is free")
        for name in FOLDERS:
            (folder / name).mkdir()
        for name, entry in manifest.files.items():
            header = _header(stream)
            if (header.name, header.size) != (name, entry.size):
                raise Unusable(f"is damaged: {name} is missing, or has the wrong size")
            with (folder / name).open("xb") as file:
                file.writelines(_content(stream, entry.size))
            if describe(folder / name) != entry:
                raise Unusable(f"is damaged: {name} has the wrong checksum")
        # gzip checks its own checksum only when it is read to its end.
        if stream.read(2 * tarfile.RECORDSIZE).strip(b"\0") or stream.read(1):
            raise Unusable("is damaged: it holds more than its list of files")
    return manifest


def _manifest(stream: gzip.GzipFile) -> Manifest:
    header = _header(stream)
    if header.name != _MANIFEST or not 0 <= header.size <= _MAX_MANIFEST:
        raise Unusable("is not a backup that `gpud backup` made")
    text = b"".join(_content(stream, header.size))
    if msgspec.json.decode(text, type=_AnyManifest).format > FORMAT:
        raise Unusable("was made by a newer gpud: install that version first")
    manifest = msgspec.json.decode(text, type=Manifest)
    for name in manifest.files:
        if not may_hold(name):
            raise Unusable(f"holds {name[:100]!r}, which does not belong in a backup")
    if restore_mark.FILE not in manifest.files or manifest.files.keys().isdisjoint(DATABASES):
        raise Unusable("is damaged: some of its files are missing")
    return manifest


def _header(stream: gzip.GzipFile) -> tarfile.TarInfo:
    header = tarfile.TarInfo.frombuf(stream.read(tarfile.BLOCKSIZE), "utf-8", "replace")
    if header.type != tarfile.REGTYPE:
        raise Unusable("is damaged or is not a backup: it holds something that is not a plain file")
    return header


def _content(stream: gzip.GzipFile, size: int) -> Iterator[bytes]:
    for start in range(0, size, MIB):
        wanted = min(size - start, MIB)
        if len(piece := stream.read(wanted)) < wanted:
            raise EOFError
        yield piece
    stream.read(-size % tarfile.BLOCKSIZE)


@contextmanager
def _as_unusable() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise Unusable("is damaged: its end is missing") from None
    except (
        gzip.BadGzipFile,
        zlib.error,
        tarfile.TarError,
        msgspec.DecodeError,
        ValueError,
        RecursionError,
    ) as error:
        raise Unusable(f"is damaged or is not a backup ({str(error)[:100]})") from None
