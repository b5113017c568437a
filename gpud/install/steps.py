"""An install or uninstall is a list of steps, so that a dry run shows just what would happen."""

import contextlib
import os
import shutil
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from gpud import config
from gpud.config.secrets import read_secrets
from gpud.config.sections import Server
from gpud.install import conflicts, programs, release
from gpud.install.layout import UNITS, Layout, shipped
from gpud.model.errors import GpudError, Refused
from gpud.model.planning.lab import NEEDS_EXTRA
from gpud.system import locations

_RELOAD = "Reload systemd, as a unit has changed. Running containers may lose access to their cards"
_START = "Start the daemon, leaving running jobs alone"
_NEW_SCHEMA = (
    ". It upgrades the lab's database, so boxes with an older gpud take no new jobs until you "
    "upgrade them too"
)


class Step(NamedTuple):
    """A step is one change to the box, with the sentence that announces it."""

    description: str
    do: Callable[[], object]


def install(layout: Layout, listen: config.Address | None) -> list[Step]:
    """Return the steps of an install, after checking everything that can be checked beforehand."""
    conflicts.refuse_foreign(layout)
    settings = config.load(layout.config, required=False)
    if os.geteuid() == 0 and read_secrets(settings).database_url and not find_spec("psycopg"):
        raise Refused(NEEDS_EXTRA)
    if not layout.at("/run/systemd/system").is_dir():
        raise Refused("this box does not run systemd. Set up its init system to run `gpud serve`")
    if _is_listening(layout.at(locations.SYSTEM_SOCKET)) and not layout.unit(UNITS[0]).exists():
        raise Refused(
            "a gpud that was started by hand is running. Stop it first. Its jobs will continue"
        )
    steps = [
        Step(f"Copy gpud to {layout.home}", lambda: _link(layout.current, release.make(layout))),
        Step(f"Link {layout.command}", lambda: _link(layout.command, layout.current / "bin/gpud")),
    ]
    if not layout.config.exists():
        example = shipped("config.example.toml").read_text()
        steps.append(Step(f"Write {layout.config}", lambda: _write(layout.config, example)))
    if listen is not None:
        steps.append(
            Step(
                f"Set the address for /metrics and the web page to {listen}",
                lambda: _set_listen(layout, listen),
            )
        )
    # This is written even where needrestart is not installed, as it may be one day.
    exception = (shipped("systemd") / "needrestart.conf").read_text()
    description = f"Write {layout.needrestart}, so that library updates do not restart jobs"
    steps.append(Step(description, lambda: _write(layout.needrestart, exception)))
    if changed := _changed_units(layout):
        steps.append(Step(f"Write {' and '.join(changed)}", lambda: _write_units(layout, changed)))
    if changed or _needs_reload():
        steps.append(Step(_RELOAD, _reload))
    in_lab = settings.cluster.database_url or settings.cluster.database_url_file
    note = _NEW_SCHEMA if in_lab and release.older_schema(layout.current) else ""
    state = layout.at(settings.server.state_dir or locations.SYSTEM_STATE)
    return [
        *steps,
        Step(_START + note, _start_or_roll_back(layout, state)),
        Step("Remove old copies of gpud that nothing uses", lambda: release.remove_unused(layout)),
    ]


def uninstall(layout: Layout) -> list[Step]:
    """Return the steps that remove what an install made, except the config and the state."""
    steps = []
    if units := [name for name in UNITS if conflicts.is_our_unit(layout.unit(name))]:
        steps.append(Step(f"Stop and remove {' and '.join(units)}", lambda: _stop(layout, units)))
        steps.append(Step(_RELOAD, _reload))
    if found := [path for path in layout.login_files if os.path.exists(path)]:
        steps.append(Step("Let logins open every card again", lambda: [*map(os.remove, found)]))
    # Jobs that are still running need the exception.
    list_jobs = ("systemctl", "list-units", "-q", "gpud-job-*")
    if layout.needrestart.exists() and not programs.ask(*list_jobs):
        steps.append(Step(f"Remove {layout.needrestart}", layout.needrestart.unlink))
    if layout.command.is_symlink() and conflicts.is_our_command(layout.command, layout):
        steps.append(Step(f"Remove {layout.command}", layout.command.unlink))
    if layout.home.exists() and conflicts.is_our_home(layout):
        steps.append(Step(f"Remove {layout.home}", lambda: shutil.rmtree(layout.home)))
    return steps


def paths_in_use(layout: Layout, status: Callable[[], Mapping[str, Any]]) -> tuple[str, str]:
    """Return the state folder and the config file. Only the daemon knows of its own flags."""
    told: Mapping[str, Any] = {}
    with contextlib.suppress(GpudError):
        told = status()
    file = told.get("config_file") or locations.SYSTEM_CONFIG
    if state := told.get("state_dir"):
        return state, file
    for path in (layout.at(file), layout.last_good / "config.toml"):
        with contextlib.suppress(config.ConfigError, OSError):
            return config.load(path).server.state_dir or locations.SYSTEM_STATE, file
    return locations.SYSTEM_STATE, file


def scrape_stanza(address: config.Address, server: Server) -> str:
    """Return the part of a Prometheus config that scrapes this box."""
    secured = "    scheme: https\n" if server.tls_cert else ""
    if server.token or server.token_file:
        secured += "    authorization: {credentials_file: /etc/prometheus/gpud.token}\n"
    if address.host in ("0.0.0.0", "::"):
        address = address._replace(host=socket.gethostname())
    return (
        "scrape_configs:\n"
        "  - job_name: gpud\n"
        "    scrape_interval: 15s\n"
        f"{secured}"
        "    static_configs:\n"
        f'      - targets: ["{address}"]'
    )


def _is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == 0


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.new")
    # The mode comes first, as a config may hold secrets.
    partial.touch()
    if path.exists():
        shutil.copymode(path, partial)
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def _link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.new")
    partial.unlink(missing_ok=True)
    partial.symlink_to(target)
    os.replace(partial, path)


def _set_listen(layout: Layout, listen: config.Address) -> None:
    document = tomlkit.parse(config.read_text(layout.config))
    document.setdefault("server", {})["listen"] = str(listen)
    _write(layout.config.resolve(), tomlkit.dumps(document))


def _changed_units(layout: Layout) -> list[str]:
    def is_current(name: str) -> bool:
        unit = layout.unit(name)
        return unit.exists() and unit.read_bytes() == (shipped("systemd") / name).read_bytes()

    return [name for name in UNITS if not is_current(name)]


def _write_units(layout: Layout, names: list[str]) -> None:
    for name in names:
        _write(layout.unit(name), (shipped("systemd") / name).read_text())


def _needs_reload() -> bool:
    """Return whether systemd has an old unit, as after an install interrupted before its reload."""
    facts = programs.ask("systemctl", "show", "--property=NeedDaemonReload", *UNITS) or ""
    return "NeedDaemonReload=yes" in facts


def _reload() -> None:
    programs.run("systemctl", "daemon-reload")


def _start_or_roll_back(layout: Layout, state: Path) -> Callable[[], None]:
    """Note what is installed now, and return a start that restores it if the upgrade fails."""
    if not layout.current.exists():
        return _start
    earlier = layout.current.resolve()
    files = (layout.config.resolve(), *map(layout.unit, UNITS))
    contents = {file: file.read_bytes() for file in files if file.exists()}
    hidden = layout.last_good.with_name("last-good-before-upgrade")

    def roll_back() -> Iterator[str]:
        """Yield what the admin is to be told."""
        # The link comes first, since systemd keeps starting the daemon and a new one would migrate.
        _link(layout.current, earlier)
        changed = [file for file, content in contents.items() if file.read_bytes() != content]
        for file in changed:
            file.write_bytes(contents[file])
        if hidden.exists():
            shutil.rmtree(layout.last_good, ignore_errors=True)
            hidden.rename(layout.last_good)
        if any(file.name in UNITS for file in changed):
            _reload()
        schema = release.older_schema(earlier)
        if schema and (warning := _undo_migrations(layout, state, schema)):
            yield warning
        _start()
        yield "The earlier version and config are running again"

    def start() -> None:
        # A config that does not work must fail the upgrade, and not be hidden by the last good one.
        if layout.last_good.exists():
            shutil.rmtree(hidden, ignore_errors=True)
            layout.last_good.rename(hidden)
        try:
            _start()
        except GpudError as failure:
            lines = [str(failure).partition("\n")[0]]
            try:
                lines.extend(roll_back())
            except GpudError as second:
                lines.append(f"Jobs continue, but the earlier version is not back either: {second}")
            raise GpudError("\n".join(lines)) from None
        shutil.rmtree(hidden, ignore_errors=True)

    return start


def _undo_migrations(layout: Layout, state: Path, schema: str) -> str:
    """Take the databases back to `schema`, and return a warning if some could not be."""
    # The stop counts as failed if a waiting command starts the daemon again, which is harmless.
    programs.ask("systemctl", "stop", "gpud.service")
    program = sys.executable, "-P", "-m", "gpud.daemon.lab.downgrade"
    try:
        return programs.run(*program, state, layout.config, schema)
    except GpudError as error:
        return f"The database's upgrade was not undone, as {error}"


def _start() -> None:
    programs.run("systemctl", "enable", "--no-reload", *UNITS)
    try:
        programs.run("systemctl", "restart", "gpud.service")
    except GpudError:
        journal = programs.ask("journalctl", "-u", "gpud.service", "-n", "20", "-o", "cat") or ""
        errors = [line for line in journal.splitlines() if line.startswith("gpud:")]
        cause = f": {errors[-1].removeprefix('gpud: ')}" if errors else ""
        raise GpudError(f"the daemon did not start{cause}\nSee `journalctl -u gpud`") from None


def _stop(layout: Layout, units: list[str]) -> None:
    programs.run("systemctl", "disable", "--no-reload", "--now", *units)
    for name in units:
        layout.unit(name).unlink()
