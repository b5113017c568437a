"""A request says which resources a job or a reservation asks for."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypedDict, cast

from gpud.model.errors import BadInput, WrongType
from gpud.model.formats import arguments
from gpud.model.formats.quantities import LARGEST_SIZE, MAX_DURATION, MIB, count, format_size

PROFILE_NAME = r"(\d{1,2}c\.)?\d{1,2}g\.\d{1,4}gb([+-][a-z.]{1,12})?"
_MAX_MODEL = 96
_UUID = r"(GPU|MIG)-[0-9A-Za-z./+-]{1,96}"
_CONVERTERS: dict[str, Callable[[str, Any], object]] = {
    "gpus": arguments.whole_number,
    "mig": arguments.text,
    "gpu_mem": arguments.size,
    "model": arguments.text,
    "cards": arguments.numbers,
    "cpus": arguments.optional(arguments.whole_number),
    "mem": arguments.size,
    "time_limit": arguments.seconds,
    "shared": arguments.flag,
}


@dataclass(frozen=True, slots=True)
class Request:
    """A Request is the cards, CPUs, memory and time that a job asks for.

    Sizes are in bytes, and the time limit is in seconds. They may be given as `"8G"` and `"2h"`.
    """

    gpus: int = 1
    mig: str | None = None
    gpu_mem: int | None = None
    model: str | None = None
    cards: tuple[int, ...] = ()
    """If any, the only card indices that will do."""
    cpus: int | None = None
    mem: int | None = None
    time_limit: float | None = None
    shared: bool = False
    """Whether it wants only `gpu_mem` of a card, which other such jobs may use too."""
    uuid: str | None = None
    """If set, the only card or slice that will do."""
    mem_is_default: bool = False
    """Whether admission filled in `mem`. If so, it does that anew after an edit or a rerun."""

    def __post_init__(self) -> None:
        arguments.convert(self, **_CONVERTERS, uuid=arguments.text, mem_is_default=arguments.flag)
        self._check_amounts()
        self._check_cards()
        self._check_sharing()

    def _check_amounts(self) -> None:
        for flag, value, minimum, maximum, allowed in (
            ("--gpus", self.gpus, 0, 1024, "from 0 to 1024"),
            ("--cpus", self.cpus, 1, 65536, "from 1 to 65536"),
            ("--gpu-mem", self.gpu_mem, MIB, LARGEST_SIZE, "from 1M to 1024T"),
            ("--mem", self.mem, MIB, LARGEST_SIZE, "from 1M to 1024T"),
            ("--time", self.time_limit, 0.001, MAX_DURATION, "above 0 and within ten years"),
            *(("--card", index, 0, 1023, "from 0 to 1023") for index in self.cards),
        ):
            if value is not None and not minimum <= value <= maximum:
                raise BadInput(f"{flag} must be {allowed}")

    def _check_cards(self) -> None:
        if self.gpus == 0 and (self.mig or self.gpu_mem or self.model or self.cards):
            raise BadInput("--gpus 0 asks for no card: remove --mig, --gpu-mem, --model and --card")
        if self.mig is not None and not re.fullmatch(PROFILE_NAME, self.mig):
            raise BadInput(f"{self.mig[:40]!r} is not a MIG profile: write it like 1g.10gb")
        if self.mig and self.gpus > 1:
            raise BadInput("--mig gives one slice, because a job cannot use several: remove --gpus")
        if self.model is not None and (
            len(self.model) > _MAX_MODEL or not re.search("[0-9A-Za-z]", self.model)
        ):
            raise BadInput("--model takes part of a card's name, like 3090 or A100")
        if self.uuid is not None and (self.gpus != 1 or not re.fullmatch(_UUID, self.uuid)):
            raise BadInput("`uuid` must name one card or slice, as `gpud status --json` does")
        if len(set(self.cards)) < len(self.cards):
            raise BadInput("--card names the same card twice")
        if self.cards and len(self.cards) < self.gpus:
            raise BadInput(f"--gpus is {self.gpus}, but --card names only {len(self.cards)}")

    def _check_sharing(self) -> None:
        if self.shared and self.mig:
            raise BadInput("--shared picks the slice by itself: remove --mig, and give --gpu-mem")
        if self.shared and self.gpu_mem is None:
            raise BadInput("--shared needs the amount of card memory, as in --shared --gpu-mem 8G")

    @property
    def shape(self) -> "Request":
        """Return the request without its time limit.

        Requests of one shape fit the same devices, so only the oldest needs to be tried.
        """
        return self if self.time_limit is None else _without_limit(self)

    @property
    def as_asked(self) -> "Request":
        """Return the request without the admin's default for --mem."""
        return replace(self, mem=None, mem_is_default=False) if self.mem_is_default else self

    def describe(self) -> str:
        words = f"a {self.mig} slice" if self.mig else count(self.gpus, "card")
        if self.shared:
            cards = "a shared card" if self.gpus == 1 else f"each of {self.gpus} shared cards"
            words = f"{format_size(self.gpu_mem or 0)} of {cards}"
        if self.model:
            words += f" of model {self.model}"
        if self.gpu_mem and not self.shared:
            words += f" with {format_size(self.gpu_mem)}"
        if self.cards:
            words += f" (--card {','.join(map(str, self.cards))})"
        return f"{words} with the UUID {self.uuid}" if self.uuid else words


class RequestChanges(TypedDict, total=False):
    """These are new values for some fields of a `Request`. None removes a value."""

    gpus: int
    mig: str | None
    gpu_mem: int | None
    model: str | None
    cards: tuple[int, ...]
    cpus: int | None
    mem: int | None
    time_limit: float | None
    shared: bool


def read_changes(given: Mapping[str, Any]) -> RequestChanges:
    """Return the changes that a Python program gave, with each value as a `Request` holds it."""
    for name in given.keys() - _CONVERTERS.keys():
        raise WrongType(f"`{name}` cannot be changed: a request has {', '.join(_CONVERTERS)}")
    return cast(RequestChanges, {name: _CONVERTERS[name](name, given[name]) for name in given})


def changed(request: Request, changes: RequestChanges) -> Request:
    """Return the request with the changes, and without the old values that they rule out."""
    implied: RequestChanges = {}
    if changes.get("gpus") == 0:
        implied = {"mig": None, "gpu_mem": None, "model": None, "cards": (), "shared": False}
    elif changes.get("mig"):
        implied = {"gpus": 1, "shared": False}
    elif changes.get("shared") or changes.get("gpus", 1) > 1:
        implied = {"mig": None}
    return replace(request.as_asked if "mem" in changes else request, **(implied | changes))


@lru_cache(maxsize=4096)
def _without_limit(request: Request) -> Request:
    return replace(request, time_limit=None)
