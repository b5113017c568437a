from pathlib import Path

import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from gpud.cli import app, flags, verbs
from gpud.cli.launch.batch import BatchFlags
from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.options import Command

VALUES = [
    "0",
    "2",
    "-1",
    "007",
    "٣",
    "100001",
    "x",
    "",
    "-",
    "--",
    "--gpus=2",
    "-cx",
    "A=b",
    "--help",
]


def lines(verb):
    command = typer.main.get_command(app.build([verb])).commands[verb]
    names = [name for param in command.params for name in param.opts if name.startswith("-")]
    name, value = st.sampled_from(names), st.sampled_from(VALUES)
    pieces = st.one_of(st.tuples(name, value), st.tuples(name), st.tuples(value))
    return st.tuples(st.just(command), st.lists(pieces, max_size=4).map(lambda it: [*sum(it, ())]))


@settings(max_examples=500)
@given(st.one_of(*map(lines, ("submit", "status", "queue", "show", "serve"))))
def test_what_is_read_without_typer_is_what_typer_would_read(line):
    command, words = line
    function = verbs.function(command.name)
    if (found := flags.read(function, words)) is not None:
        defaults = {parameter.name: parameter.default for parameter in app.parameters(function)}
        theirs = command.make_context(command.name, list(words)).params
        # Typer makes its Paths only as it calls the verb.
        theirs |= {name: Path(theirs[name]) for name, it in found.items() if isinstance(it, Path)}
        assert defaults | found == {
            name: list(it) or None if isinstance(it, tuple) else it for name, it in theirs.items()
        }


def test_a_verb_is_called_with_its_flags_gathered_into_dataclasses():
    def verb(resources: RequestFlags, batch: BatchFlags, command: Command = None):
        return resources.gpus, resources.shared, batch.after, batch.retries, command

    values = flags.read(verb, ["--gpus", "2", "--after", "7", "--shared", "true", "-x"])
    assert flags.call(verb, values) == (2, True, ["7"], 0, ["true", "-x"])
