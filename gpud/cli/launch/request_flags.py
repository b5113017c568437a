"""Every verb that asks for cards, CPUs, memory or time takes the flags that are declared here."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from gpud.cli.options import CARDS, NONE, card_indices, option, parsed
from gpud.model.errors import BadInput
from gpud.model.formats.quantities import parse_duration, parse_size
from gpud.model.request import Request, RequestChanges, read_changes

_LIMITS = "CPUs and memory"
_REMOVABLE = {
    "gpu_mem": "gpu_mem",
    "time": "time_limit",
    "model": "model",
    "card": "cards",
    "mig": "mig",
    "mem": "mem",
}


@dataclass(repr=False, eq=False)  # Making those methods would slow every submit down.
class RequestFlags:
    """These flags say what a job or a reservation asks for. They hold what the user typed."""

    gpus: Annotated[
        int | None, option("--gpus", "N", "Use N cards. The default is 1, and 0 means none.")
    ] = None
    gpu_mem: Annotated[
        str | None, option("--gpu-mem", "SIZE", "Require this much memory on each card, like 24G.")
    ] = None
    time: Annotated[
        str | None, option("--time", "DURATION", "End after this long, like 90m or 2d.")
    ] = None
    model: Annotated[
        str | None, option("--model", "NAME", "Use only this model, like 3090 or A100.", CARDS)
    ] = None
    card: Annotated[
        list[str] | None, option("--card", "INDEX", "Use only these cards, like 2 or 0,1.", CARDS)
    ] = None
    shared: Annotated[
        bool, option("--shared", None, "Use only --gpu-mem of a card, and share the rest.", CARDS)
    ] = False
    mig: Annotated[
        str | None, option("--mig", "PROFILE", "Use a MIG slice of a card, like 1g.10gb.", CARDS)
    ] = None
    cpus: Annotated[
        int | None, option("--cpus", "N", "Set aside N CPUs, and use no more than that.", _LIMITS)
    ] = None
    mem: Annotated[
        str | None, option("--mem", "SIZE", "Set aside this much RAM, and use no more.", _LIMITS)
    ] = None

    def to_request(self) -> Request:
        given = self._given()
        if "cards" in given and not self.mig:
            given.setdefault("gpus", len(given["cards"]))
        return Request(**given)

    def to_changes(self, *, whole: bool = False) -> RequestChanges:
        """Return the flags that were given, as changes to a request. `none` removes a value."""
        if whole and self.shared:
            raise BadInput("give either --shared or --no-shared")
        changes: dict[str, object] = {"shared": False} if whole else {}
        kept = replace(self)
        for flag, field in _REMOVABLE.items():
            if getattr(self, flag) in (NONE, [NONE]):
                changes[field] = () if flag == "card" else None
                setattr(kept, flag, None)
        if self.cpus == 0:
            changes["cpus"] = kept.cpus = None
        return read_changes(changes | kept._given())

    def _given(self) -> dict[str, Any]:
        """Return the parsed value of each flag that was typed, under its name in a `Request`."""
        values = {
            "gpus": self.gpus,
            "mig": self.mig and self.mig.strip().lower(),
            "gpu_mem": parsed("--gpu-mem", parse_size, self.gpu_mem),
            "shared": self.shared or None,
            "model": self.model,
            "cards": tuple(card_indices(self.card)) or None,
            "cpus": self.cpus,
            "mem": parsed("--mem", parse_size, self.mem),
            "time_limit": parsed("--time", parse_duration, self.time),
        }
        return {name: value for name, value in values.items() if value is not None}
