"""A release is a root-owned copy of the running gpud and all that it imports.

Making one needs no pip and no network.
"""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import psutil
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpud import __version__
from gpud.install import interpreter, programs
from gpud.install.layout import PACKAGE, SHIPPED, Layout, shipped
from gpud.model.errors import GpudError

# The -I keeps everybody's PYTHONPATH and conda environment out of it.
_COMMAND = "#!{python} -I\nfrom gpud.cli.main import main\n\nmain()\n"
_CACHES = shutil.ignore_patterns("__pycache__")


def make(layout: Layout) -> Path:
    """Make a release in a folder of its own, so that no running program has its files changed."""
    layout.releases.mkdir(parents=True, exist_ok=True)
    release = Path(tempfile.mkdtemp(prefix=f"{__version__}-", dir=layout.releases))
    try:
        release.chmod(0o755)
        _fill(release)
    except BaseException:
        shutil.rmtree(release)
        raise
    return release


def remove_unused(layout: Layout) -> None:
    """Remove all releases but the current one and those that a process still runs from."""
    commands = " ".join(" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
    for release in layout.releases.iterdir():
        if release != layout.current.resolve() and f"{release}/" not in commands:
            shutil.rmtree(release)


def older_schema(release: Path) -> str | None:
    """Return the newest schema that an installed release can open, if this gpud has a newer one."""
    theirs = _newest_schema(release, "lib/python*/site-packages/gpud/")
    return theirs if theirs and theirs < _newest_schema(PACKAGE) else None


def _newest_schema(folder: Path, package: str = "") -> str:
    migrations = folder.glob(f"{package}store/migrations/versions/v[0-9]*.py")
    return max((file.name[1:5] for file in migrations), default="")


def _fill(release: Path) -> None:
    programs.run(interpreter.provide(release), "-I", "-m", "venv", "--without-pip", release)
    python = release / "bin/python"
    site = Path(programs.run(python, "-I", "-c", "import site; print(site.getsitepackages()[0])"))
    for distribution in _distributions():
        for source, relative in _files(distribution):
            interpreter.copy_file(source, site / relative)
    # Copy gpud from where it was imported, since an editable install lists none of its files.
    interpreter.copy_tree(PACKAGE, site / "gpud", _CACHES)
    for name in SHIPPED:
        if shipped(name).is_dir():
            interpreter.copy_tree(shipped(name), site / "gpud/data" / name, _CACHES)
        else:
            interpreter.copy_file(shipped(name), site / "gpud/data" / name)
    (release / "grafana").symlink_to(site / "gpud/data/grafana")
    (release / "bin/gpud").write_text(_COMMAND.format(python=python))
    (release / "bin/gpud").chmod(0o755)
    # Users cannot write bytecode here, and without it every command would be slow.
    folders = [folder for folder in (site, release / "python") if folder.exists()]
    programs.ask(python, "-I", "-m", "compileall", "-q", "-j", "0", *folders)
    needed = "gpud.cli.app, gpud.server.assemble, gpud.runner.systemd, alembic, pynvml"
    programs.run(python, "-I", "-c", f"import {needed}")


def _distributions() -> Iterator[metadata.Distribution]:
    """Yield gpud's own distribution, and each that it needs."""
    wanted, seen = [Requirement("gpud")], set()
    # Include the postgres extra if it is installed.
    for name in ("psycopg", "psycopg-binary"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            wanted.append(Requirement(metadata.distribution(name).name))
    for requirement in wanted:
        if (name := canonicalize_name(requirement.name)) in seen:
            continue
        seen.add(name)
        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            raise GpudError(f"{name} is not installed: install gpud with pip or uv first") from None
        yield distribution
        needs = map(Requirement, distribution.requires or ())
        wanted += (need for need in needs if not need.marker or need.marker.evaluate({"extra": ""}))


def _files(distribution: metadata.Distribution) -> Iterator[tuple[Path, Path]]:
    if not distribution.files:
        raise GpudError(f"{distribution.name} lists no files to copy: install gpud in a new venv")
    for file in distribution.files:
        # A .pth file would point the copy back at someone's checkout.
        source = Path(str(file.locate()))
        if file.parts[0] not in ("..", "/") and file.suffix != ".pth" and source.exists():
            yield source, Path(file)
