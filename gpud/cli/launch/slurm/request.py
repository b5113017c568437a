"""The request of a job that was written for a cluster is fitted to this box here."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.launch.scripts import Script
from gpud.cli.launch.slurm.directives import directives_of
from gpud.cli.launch.slurm.options import SlurmOptions
from gpud.cli.output import console
from gpud.model.errors import BadInput, Refused
from gpud.model.formats.quantities import format_size, parse_size

_AMOUNTS = ("model", "gpu_mem", "mem", "cpus", "mig", "gpus", "time")


def with_card_type(flags: RequestFlags, asked: SlurmOptions, *, in_lab: bool) -> RequestFlags:
    """Return the flags with the type of card that was asked for, if there are such cards.

    Each cluster has its own names for them, so any other type is added to the ignored options.
    """
    if not asked.card_type or flags.gpus == 0:
        return flags
    from gpud.model.cards.card import matches_model  # Most submits name no type.

    status = console.connect().status()
    boxes = [status, *(status.get("other_hosts", ()) if in_lab else ())]
    cards = [card for box in boxes for card in box["cards"]]
    slices = {part["profile"] for card in cards for part in card["slices"]}
    if flags.mig and flags.mig in slices.union(*(card["profiles"] for card in cards)):
        return flags
    if any(matches_model(asked.card_type, card["name"]) for card in cards):
        return replace(flags, mig=None, model=asked.card_type)
    asked.ignored.append(f"the card type {asked.card_type[:80]}")
    return replace(flags, mig=None)


def send_what_fits(
    send: Callable[[RequestFlags], Any], script: Script, asked: RequestFlags, typed: RequestFlags
) -> Any:
    """Send the request. If it is refused, send the first smaller one that is not, with a warning.

    `gpud submit` accepts every script that it would if it read only the basic options.
    """
    try:
        return send(asked)
    except (BadInput, Refused) as refusal:
        for flags in _smaller(asked, _least(script, typed)):
            with contextlib.suppress(BadInput, Refused):
                answer = send(flags)
                why = str(refusal).splitlines()[0].removeprefix("nothing was queued: ")
                console.say(f"Warning: {script.path} cannot have {_only_in(asked, flags)}. {why}.")
                console.say(f"So the job is queued with {_only_in(flags, asked)}.")
                return answer
        raise


def _least(script: Script, typed: RequestFlags) -> RequestFlags:
    """Return the request for one task, with no card memory and nothing for each CPU or card."""
    asked = SlurmOptions()
    for option in directives_of(script).flags:
        if option.is_basic:
            with contextlib.suppress(BadInput):
                asked.take(option.name.replace("gpus-per-task", "gpus"), option.value)
    asked.gpu_mem = None
    return asked.resources(typed)


def _smaller(asked: RequestFlags, least: RequestFlags) -> Iterator[RequestFlags]:
    """Yield the requests between the two, with the fewest changes first."""
    least = replace(least, mig=asked.mig and least.mig)
    differing = [name for name in _AMOUNTS if getattr(least, name) != getattr(asked, name)]
    for count in range(1, len(differing) + 1):
        for names in combinations(differing, count):
            yield replace(asked, **{name: getattr(least, name) for name in names})


def _only_in(flags: RequestFlags, other: RequestFlags) -> str:
    """Return the flags in which a request differs from the other, as they would be typed."""
    words = []
    for name in _AMOUNTS:
        flag, value = f"--{name.replace('_', '-')}", getattr(flags, name)
        if value != getattr(other, name):
            shown = format_size(parse_size(value)) if value and "mem" in name else value
            words.append(f"no {flag}" if value is None else f"{flag} {shown}")
    return " and ".join(words)
