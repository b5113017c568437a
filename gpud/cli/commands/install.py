"""`gpud install` and `gpud uninstall` set up and remove the systemd service."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpud.cli import options
from gpud.cli.output import console
from gpud.client import Client
from gpud.model.errors import Forbidden, GpudError, Refused
from gpud.system import locations

if TYPE_CHECKING:
    from gpud.install.steps import Step

_PATIENCE = 5.0
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the steps, and change nothing.")]


def install(
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Save this address for /metrics and the web page."),
    ] = None,
    dry_run: _DryRun = False,
) -> None:
    """Set up or upgrade the systemd service (root).

    It copies the gpud that you are running to /opt/gpud, and starts it. Running jobs continue.

    \b
    Examples:
      sudo .venv/bin/gpud install --dry-run
      sudo gpud install --listen 0.0.0.0:19835
    """
    from gpud import config
    from gpud.install import steps, survey
    from gpud.install.layout import Layout

    layout, address = Layout(), options.parsed("--listen", config.parse_address, listen)
    _require_root("install", dry_run=dry_run)
    settings = config.load(layout.config, required=False)
    if dry_run or not layout.current.exists():
        sample = survey.read_cards(settings.gpus.timeout)
        if sample.fault is not None and not layout.current.exists():
            raise Refused(f"{sample.fault.text}\nRun `gpud doctor` to see how to fix that")
        occupants = list(survey.occupants(sample))
        heading = "These processes are using the cards now, and gpud will leave them alone:"
        console.say(heading if occupants else "No process is using the cards.")
        for occupant in occupants:
            console.say(f"  {occupant}")
    _run_steps(steps.install(layout, address), dry_run=dry_run)
    if not dry_run:
        console.say("gpud is running. Check the cards with `sudo gpud selftest`, and the box with")
        console.say("`gpud doctor`. To collect its metrics, add this to Prometheus's config:")
        print(steps.scrape_stanza(address or settings.server.listen, settings.server))


def uninstall(dry_run: _DryRun = False) -> None:
    """Remove the service, and keep its data (root).

    Running jobs continue. If you install gpud again, it takes over those jobs and the queue.

    \b
    Example:
      sudo gpud uninstall
    """
    from gpud.install import steps
    from gpud.install.layout import Layout

    _require_root("uninstall", dry_run=dry_run)
    layout = Layout()
    if not (planned := steps.uninstall(layout)):
        console.say("gpud is not installed.")
        return
    state, settings = steps.paths_in_use(layout, _system_status)
    _run_steps(planned, dry_run=dry_run)
    were = "would be" if dry_run else "were"
    console.say(f"{state}, {settings} and any running jobs {were} kept.")


def _system_status() -> Mapping[str, Any]:
    return Client(locations.SYSTEM_SOCKET, patience=_PATIENCE).status()


def _require_root(verb: str, *, dry_run: bool) -> None:
    if os.geteuid() != 0 and not dry_run:
        raise Forbidden(f"only root can {verb} gpud: run it with sudo")


def _run_steps(steps: Sequence["Step"], *, dry_run: bool) -> None:
    os.umask(0o022)
    for step in steps:
        if dry_run:
            console.say(f"Would {step.description[0].lower()}{step.description[1:]}")
            continue
        console.say(step.description)
        try:
            step.do()
        except OSError as error:
            raise GpudError(f"that step failed: {error}\nFix that, then try again") from None
