"""A `{name}` that no sweep fills in is a mistake, unless the braces are meant for the program."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from gpud.cli.launch.mistakes.steps import Step, steps_of
from gpud.model.sweep import PLACEHOLDER, Spread, placeholders

# These programs have a language of their own, in which braces mean something.
_OWN_BRACES = (
    r"[gmn]?awk|[jy]q|sed|perl|ruby|xargs|parallel|find|fd|rg|e?grep|snakemake|printf|hyperfine"
)
# These options take a program, or a template that the program fills in.
_TEXT_OPTION = r"-[ce]|.*(template|format|fmt|pattern|prompt|regex|query|filename)s?([_-]\w+)?"
# Libraries fill these in themselves, as in `model-{epoch}.pt`.
_LIBRARY_NAME = (
    r"(global_|local_)?(epoch|step|iter|iteration|rank)|(val|train)_\w+|loss|acc"
    r"|time|date|timestamp|pid|hostname"
)
_USUAL_IN_A_SWEEP = ("task", "seed", "lr", "fold")
# These are a shell's or Hydra's variables, and the codes of nsys, curl and git.
_OTHERS_CODE = r"(\$|%[a-z]?|[@^])\{[^{}]*\}|\$\w+"
# Apart from its placeholders, a path or a setting has only such characters. Code has others.
_PLAIN = r"[\w@%+=:,./~\[\]-]*"
_MAX_WORD = 1000


def warnings(
    commands: Iterable[list[str]],
    typed: Mapping[str, str],
    name: str | None,
    output: str | None,
    sweep: Spread | None,
) -> Iterator[str]:
    """Yield a warning for each placeholder that would reach the job as it is."""
    steps = [step for command in commands for step in steps_of(command)]
    steps += [[f"{variable}={text}"] for variable, text in typed.items()]
    found = [each for step in steps for each in _in_step(step, in_sweep=sweep is not None)]
    found += placeholders(name or "")
    # In --output, every kind of sweep fills in {task}.
    found += [each for each in placeholders(output or "") if not (sweep and each == "task")]
    for each in dict.fromkeys(found):
        if sweep is None or each not in sweep.names:
            yield f"Nothing fills in {{{each}}}, so it stays as it is. {_advice(each, sweep)}"


def _advice(name: str, sweep: Spread | None) -> str:
    if sweep and sweep.lines:
        return "With --from, write each job's value in its own line."
    if name == "task":
        return "To number the jobs, add --array, as in --array 0-9."
    return f"To give it values, add --grid {name}=A,B."


def _in_step(step: Step, *, in_sweep: bool) -> Iterator[str]:
    for before, typed in zip(["", *step], step, strict=False):
        if not before.startswith("--") and re.fullmatch(_OWN_BRACES, os.path.basename(typed)):
            return
        if "{" not in typed or len(typed) > _MAX_WORD:
            continue
        word = re.sub(_OTHERS_CODE, "_", typed)
        if re.fullmatch(_PLAIN, re.sub(PLACEHOLDER, "", word)):
            option, equals, value = word.partition("=")
            if not equals:
                option, value = before if before.startswith("-") else "", word
            names = placeholders(word)
            yield from (name for name in names if _is_ours(name, option, value, in_sweep))


def _is_ours(name: str, option: str, value: str, in_sweep: bool) -> bool:
    """Return whether a placeholder in an option's value looks as if it was meant for gpud."""
    if ".." in name:
        return False  # A shell or a data loader expands {a..z}.
    is_whole_value = value == f"{{{name}}}"
    if is_whole_value and option.lower().replace("-", "_").endswith(name.lower().replace("-", "_")):
        return True
    if re.fullmatch(_TEXT_OPTION, option[-_MAX_WORD:].lower()):
        return False
    if name in _USUAL_IN_A_SWEEP:
        return True
    # Many programs fill in paths like data/{split}.json themselves.
    return is_whole_value or (in_sweep and not re.fullmatch(_LIBRARY_NAME, name))
