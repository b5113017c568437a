"""This module makes the verbs into a typer application, which gives help, errors and completion."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand, TyperGroup

from gpud import __version__
from gpud.cli import flags
from gpud.cli.verbs import GROUPS, TAKE_A_COMMAND, VERBS, function
from gpud.model.errors import BadInput


class _Root(TyperGroup):
    """This is `gpud` itself, whose help lists the verbs in groups."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, verbs in GROUPS.items():
            rows = [(f"{verb:9}", self.commands[verb].get_short_help_str(200)) for verb in verbs]
            with formatter.section(title):
                formatter.write_dl(rows)
        _write_options(ctx, formatter)


class _Verb(TyperCommand):
    """This is one verb, whose help lists its options in groups."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_options(ctx, formatter)


def _write_options(context: Any, formatter: Any) -> None:
    """Write the options that have no group, and then each group. Typer needs rich to do this."""
    groups: dict[str, list[tuple[str, str]]] = {"Options": []}
    for option in context.command.get_params(context):
        if row := option.get_help_record(context):
            groups.setdefault(option.rich_help_panel or "Options", []).append(row)
    for title, rows in groups.items():
        with formatter.section(title):
            formatter.write_dl(rows)


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """gpud is a queue that shares the GPUs (cards) of a machine (box) fairly among its users.
    With no command, it shows the status.

    For help on one command, run `gpud COMMAND --help`.

    \b
    Examples:
      gpud submit --gpus 1 python train.py    queue a job
      gpud run bash                           open a shell that has a card
      gpud demo                               try gpud without a GPU
    """
    if version:
        print(f"gpud {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        function("status")(as_json)


def build(verbs: Iterable[str] = VERBS) -> typer.Typer:
    app = typer.Typer(
        cls=_Root,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for verb in verbs:
        settings = {"allow_interspersed_args": verb not in TAKE_A_COMMAND}
        app.command(verb, cls=_Verb, context_settings=settings)(_for_typer(function(verb)))
    return app


def run(verb: str | None, arguments: list[str]) -> int:
    """Run the command line through typer, and return its exit status."""
    try:
        # Building a verb costs milliseconds, so only the one that was asked for is built.
        return build([verb] if verb else VERBS)(arguments, "gpud", standalone_mode=False) or 0
    except typer.TyperException as error:
        command = f"gpud {verb}" if verb in VERBS else "gpud"
        raise BadInput(f"{error.format_message()}\nFor help, run `{command} --help`") from None


def parameters(verb: Any) -> Iterator[inspect.Parameter]:
    """Yield the verb's parameters, with the fields of each dataclass in its place."""
    for parameter in inspect.signature(verb).parameters.values():
        if flags.is_group(parameter.annotation):
            yield from parameters(parameter.annotation)
        else:
            yield parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)


def _for_typer(verb: Callable[..., None]) -> Any:
    """Return a function that calls the verb, and has one of typer's parameters for each flag."""
    found = [p.replace(annotation=_typer_hint(p.annotation)) for p in parameters(verb)]
    wrapper: Any = functools.wraps(verb)(lambda **values: flags.call(verb, values))
    wrapper.__signature__ = inspect.Signature(found)
    wrapper.__annotations__ = {p.name: p.annotation for p in found}
    return wrapper


def _typer_hint(hint: Any) -> Any:
    match get_args(hint):
        case kind, flags.Flag(names=names, settings=settings):
            return Annotated[kind, (typer.Option if names else typer.Argument)(*names, **settings)]
    return hint
