"""`gpud backup` saves the history, the usage and the queue, and `gpud restore` brings them back."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpud.cli.options import option
from gpud.cli.output import console
from gpud.client import Client
from gpud.model.errors import GpudError, NotFound, Refused
from gpud.model.formats.quantities import count
from gpud.model.jobs.job import Kind
from gpud.system import locations

if TYPE_CHECKING:
    from gpud.daemon.backup.restore import Restored

_File = Annotated[Path, typer.Argument(metavar="FILE", hidden=True, readable=False)]
_Config = Annotated[Path | None, option("--config", "FILE", "Use the daemon with these settings.")]
# typer would call a folder that is root's "not readable", and not say to use sudo.
_State = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Use this state folder.", readable=False)
]
_PATIENCE = 20.0


def backup(file: _File, config: _Config = None, state_dir: _State = None) -> None:
    """Save history, usage and the queue to a file (root).

    Jobs and the daemon keep running. FILE holds people's environments, so only you can read it. It
    replaces an earlier backup of that name. A personal daemon's owner needs no sudo.

    \b
    Example:
      sudo gpud backup /mnt/backups/gpud.tar.gz
    """
    from gpud.daemon.backup.create import create

    _guard_scratch_files()
    asked = _ask_daemon() if config is None and state_dir is None else None
    state, settings, host = asked or _from_config(config, state_dir)
    try:
        jobs = create(state, settings, host, file)
    except OSError as error:
        raise GpudError(f"{file} was not written: {error.strerror or error}") from None
    console.say(f"Saved {count(jobs, 'job')} and the usage from {state} to {file}.")
    if (state / "lab.db").exists():
        console.say("This is one box of a lab. Save the lab's database too, with pg_dump.")


def restore(
    file: _File,
    config: _Config = None,
    state_dir: _State = None,
    force: Annotated[
        bool, option("--force", None, "Stop a running daemon, and set existing records aside.")
    ] = False,
) -> None:
    """Bring back a backup, on this box or a new one (root).

    Jobs that were waiting are held, because they may have run since. Jobs that are running on this
    box continue. No id is used again. A damaged file changes nothing.

    \b
    Examples:
      sudo gpud restore /mnt/backups/gpud.tar.gz --force
      sudo gpud restore gpud.tar.gz --state-dir /data/gpud
    """
    from gpud.daemon.backup import access
    from gpud.daemon.backup import restore as restoring
    from gpud.server import sockets, takeover

    _guard_scratch_files()
    # The daemon is not asked for its folder, because a question would make systemd start it.
    state, _, _ = _from_config(config, state_dir)
    access.require_owner(state, "restore")
    if not file.is_file():
        raise NotFound(f"there is no file {file}")
    if not force and takeover.is_in_use(state):
        raise Refused(
            f"gpud is running on {state}\nWith --force, this stops it and sets its records aside. "
            "Running jobs continue."
        )
    if not force and restoring.has_records(state):
        raise Refused(
            f"{state} already has records\n"
            "With --force, this sets them aside. Or choose an empty folder with --state-dir."
        )

    def on_stop() -> None:
        console.say("Stopping the daemon. Running jobs continue.")

    sockets.prepare_state(state)
    done = restoring.restore(
        file, state, lambda: takeover.locked(state, on_stop if force else None), _usual(config)
    )
    _report(done, state)


def _guard_scratch_files() -> None:
    """Keep new files private, and let them be removed if the command is interrupted."""
    os.umask(0o077)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def _ask_daemon() -> tuple[Path, Path, str] | None:
    with contextlib.suppress(GpudError):
        box = Client(patience=_PATIENCE).status()
        if (state := box.get("state_dir")) and (config := box.get("config_file")):
            return Path(state), Path(config), box["host"]
    return None


def _from_config(config: Path | None, state_dir: Path | None) -> tuple[Path, Path, str]:
    """Return the state folder, the config file and the box's name."""
    from gpud.config import Config, ConfigError, load
    from gpud.daemon.backup import access
    from gpud.server.options import host_name, state_folder

    if config is None and state_dir is None and not locations.is_personal():
        access.require_owner(Path(locations.SYSTEM_STATE), "use")
    path = config or Path(locations.default_config())
    try:
        settings = load(path, required=config is not None)
    except ConfigError as error:
        if state_dir is None:
            raise ConfigError(
                f"{error}\nCorrect that, or name the folder with --state-dir."
            ) from None
        settings = Config()
    return state_folder(settings, state_dir), path, host_name(settings)


def _usual(config: Path | None) -> Path | None:
    """Return the state folder that the config names, if that can be found and is this user's."""
    with contextlib.suppress(GpudError, OSError):
        if (state := _from_config(config, None)[0]).stat().st_uid == os.geteuid():
            return state
    return None


def _report(done: "Restored", state: Path) -> None:
    made = time.strftime("%Y-%m-%d %H:%M", time.localtime(done.manifest.made_at))
    jobs = [job for job in done.unfinished if job.kind is Kind.JOB]
    waiting = sum(job.state.waiting for job in jobs)
    console.say(
        f"Restored {count(done.jobs, 'job')} and the usage to {state}, from the backup of "
        f"{done.manifest.host[:64]} of {made}. New ids start at {done.next_id} or later."
    )
    if waiting:
        console.say(
            f"gpud will hold the {count(waiting, 'waiting job')}, which may have run since. "
            "Owners decide with `gpud unhold` or `gpud cancel`."
        )
    if running := len(jobs) - waiting:
        console.say(
            f"The backup has {count(running, 'running job')}. Any that is not running here now "
            "will be marked as lost."
        )
    if done.strangers:
        console.say(
            f"These users have another uid here, or no account: {', '.join(done.strangers)[:500]}. "
            "Their jobs cannot start until they have their old uids."
        )
    if done.set_aside:
        console.say(f"The records that were here are now in {done.set_aside}.")
    if (state / "lab.db").exists():
        console.say(
            "This box is in a lab, so its config needs the same [cluster] settings as then."
        )
    if os.geteuid() == 0 and state == Path(locations.SYSTEM_STATE):
        console.say("Now run `sudo systemctl start gpud`, and then `gpud status`.")
    else:
        console.say("Now start gpud with that state folder, and run `gpud status`.")
