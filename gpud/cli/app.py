"""The verbs as a typer application."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any, get_args

import typer

from gpud import __version__
from gpud.cli.flags import Flag
from gpud.cli.verbs import TAKE_A_COMMAND, VERBS, function
from gpud.model.errors import BadInput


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
        function("status")(as_json)


def build(verbs: Iterable[str] = VERBS) -> typer.Typer:
    app = typer.Typer(
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for verb in verbs:
        settings = {"allow_interspersed_args": verb not in TAKE_A_COMMAND}
        app.command(verb, context_settings=settings)(_for_typer(function(verb)))
    return app


def run(verb: str | None, arguments: list[str]) -> int:
    try:
        # Building a verb costs milliseconds, so only the one that was asked for is built.
        return build([verb] if verb else VERBS)(arguments, "gpud", standalone_mode=False) or 0
    except typer.TyperException as error:
        see = f"See `gpud {f'{verb} ' if verb else ''}--help`"
        raise BadInput(f"{error.format_message()}\n{see}") from None


def _for_typer(verb: Callable[..., None]) -> Any:
    signature = inspect.signature(verb)
    parameters = [
        it.replace(annotation=_hint(it.annotation)) for it in signature.parameters.values()
    ]
    translated: Any = functools.wraps(verb)(lambda **arguments: verb(**arguments))
    translated.__signature__ = signature.replace(parameters=parameters)
    translated.__annotations__ = {it.name: it.annotation for it in parameters}
    return translated


def _hint(hint: Any) -> Any:
    match get_args(hint):
        case kind, Flag(names=names, settings=settings):
            return Annotated[kind, (typer.Option if names else typer.Argument)(*names, **settings)]
    return hint
