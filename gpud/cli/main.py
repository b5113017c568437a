"""The table of verbs, and the one place where an error becomes words and an exit status."""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Iterable
from typing import Annotated, NoReturn

import typer

from gpud import __version__
from gpud.cli import console
from gpud.model.errors import BadInput, GpudError
from gpud.model.outcome import GPUD_STATUS

# Each verb is the function of that name in the module given here.
VERBS = {
    "submit": "submit",
    "run": "run",
    "status": "status",
    "top": "top",
    "queue": "queue",
    "show": "show",
    "why": "why",
    "logs": "logs",
    "wait": "wait",
    "cancel": "cancel",
    "hold": "hold",
    "unhold": "hold",
    "rerun": "rerun",
    "reserve": "reservations",
    "env": "reservations",
    "extend": "reservations",
    "release": "reservations",
    "kernel": "kernel",
    "notify": "notify",
    "fairshare": "fairshare",
    "report": "report",
    "replay": "replay",
    "demo": "serve",
    "serve": "serve",
    "install": "install",
    "uninstall": "install",
    "doctor": "doctor",
    "drain": "drain",
    "undrain": "drain",
    "join": "lab",
    "forget": "lab",
}
_HIDDEN = {"in-snapshot": "snapshot"}
_TAKE_A_COMMAND = ("submit", "run", "in-snapshot")


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """A fair-share queue for the GPUs of a shared box. On its own, shows the status.

    \b
    Examples:
      gpud submit --gpus 1 python train.py    queue a job
      gpud run bash                           a shell with a card
      gpud demo                               try it with no GPU
    """
    if version:
        print(f"gpud {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        importlib.import_module("gpud.cli.status").status(as_json)


def build(verbs: Iterable[str] = VERBS) -> typer.Typer:
    app = typer.Typer(
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for verb in verbs:
        module = importlib.import_module(f"gpud.cli.{(VERBS | _HIDDEN)[verb]}")
        function = getattr(module, verb.replace("-", "_"))
        settings = {"allow_interspersed_args": verb not in _TAKE_A_COMMAND}
        app.command(verb, context_settings=settings)(function)
    return app


def main() -> NoReturn:
    """Python's collections are a tenth of a submit, so what is known to stay is frozen."""
    gc.freeze()
    _open_standard_streams()
    arguments = sys.argv[1:]
    verb = arguments[0] if arguments and arguments[0] in VERBS | _HIDDEN else None
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # A shell ends its loop or script only if the command died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        if sys.platform != "linux":
            raise GpudError("gpud runs on Linux only")
        # Building a verb costs milliseconds, so only the one that was asked for is built.
        status = build([verb] if verb else VERBS)(arguments, "gpud", standalone_mode=False)
        sys.stdout.flush()
    except typer.TyperException as error:
        console.error(f"{error.format_message()}\nSee `gpud {f'{verb} ' if verb else ''}--help`")
        status = GPUD_STATUS if _reports_a_job(arguments) else 2
    except GpudError as error:
        console.error(str(error))
        status = 2 if isinstance(error, BadInput) else 1
        if _reports_a_job(arguments):
            status = getattr(error, "status", GPUD_STATUS)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        console.error(str(error))
        # Not sys.exit, which would flush a stdout that may be what failed.
        os._exit(GPUD_STATUS if _reports_a_job(arguments) else 1)
    else:
        console.note_cut_off()
    console.deliver_notices()
    gc.freeze()
    sys.exit(status or 0)


def _open_standard_streams() -> None:
    """If one is closed, the next socket would take its number and be treated as that stream."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(
                sys,
                name,
                os.fdopen(os.open(os.devnull, os.O_RDWR), "r" if name == "stdin" else "w"),
            )
    # A name or a currency that the terminal cannot show is no reason to show nothing.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="replace")


def _reports_a_job(arguments: list[str]) -> bool:
    """These exit as the job did, so gpud's own failures need a status that jobs do not use."""
    verb, *rest = arguments or [""]
    follows = any(word == "--follow" or word.startswith("-f") for word in rest)
    return verb in ("run", "wait") or (verb == "logs" and follows)
