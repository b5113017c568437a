"""`gpud doctor` prints what is wrong with this box, and how to fix it."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gpud.cli import options
from gpud.cli.output import console
from gpud.cli.output.table import wrap
from gpud.client import Client
from gpud.model.errors import GpudError
from gpud.model.formats.documents import StatusJson

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_INDENT = " " * 22
_PATIENCE = 30.0


def doctor(
    config: Annotated[
        Path | None, options.option("--config", "FILE", "Check only this file, before you use it.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Check this box, and say how to fix each problem.

    It changes nothing. The exit status is 1 if there is a problem, and 0 if there are only
    warnings or none.

    \b
    Examples:
      gpud doctor
      gpud doctor --config new.toml
    """
    from gpud.install.doctor import examine, examine_config
    from gpud.install.layout import Layout

    findings = list(examine_config(config) if config else examine(Layout(), _ask_once()))
    if as_json:
        console.print_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            paragraphs = filter(None, (finding.detail, finding.fix and f"Fix: {finding.fix}"))
            lines = [line for text in paragraphs for line in wrap(text, len(_INDENT))]
            status = console.paint(f"{finding.status:<8}", _COLOURS[finding.status])
            print(f"{status} {finding.check:<12}", f"\n{_INDENT}".join(lines))
    raise typer.Exit(int(any(finding.status == "problem" for finding in findings)))


def _ask_once() -> Callable[[], StatusJson]:
    """Return a function that repeats the daemon's answer, so that a silent one delays only once."""
    try:
        box = Client(patience=_PATIENCE).status()
    except GpudError as error:
        failure = error

        def fail() -> StatusJson:
            raise failure

        return fail
    return lambda: box
