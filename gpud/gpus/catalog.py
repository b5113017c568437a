"""The cards that the simulator knows, with NVIDIA's MIG geometry. Real cards are asked instead."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpud.model.errors import BadInput

MOST_CARDS = 64


@dataclass(frozen=True)
class Shape:
    compute: int
    size: int
    """In memory slots."""
    starts: tuple[int, ...]


@dataclass(frozen=True)
class Model:
    name: str
    memory_mib: int
    watts: int
    profiles: Mapping[str, tuple[Shape, int]] = field(default_factory=dict)
    """The shape and the MiB of each."""

    @property
    def compute_slices(self) -> int:
        return max(shape.compute for shape, _ in self.profiles.values())


_SHAPES = (
    Shape(1, 1, (0, 1, 2, 3, 4, 5, 6)),
    Shape(1, 2, (0, 2, 4, 6)),
    Shape(2, 2, (0, 2, 4)),
    Shape(3, 4, (0, 4)),
    Shape(4, 4, (0,)),
    Shape(7, 8, (0,)),
)
_A30_SHAPES = (Shape(1, 1, (0, 1, 2, 3)), Shape(2, 2, (0, 2)), Shape(4, 4, (0,)))


def _profiles(shapes: Sequence[Shape], *gb: int) -> dict[str, tuple[Shape, int]]:
    # A slice reports a little less than its name says.
    return {f"{s.compute}g.{n}gb": (s, n * 992) for s, n in zip(shapes, gb, strict=True)}


# As driver 580 gives them for the real card.
_H100_PROFILES = {
    name: (shape, {"10gb": 9984, "20gb": 20096, "40gb": 40448, "80gb": 81152}[name[3:]])
    for name, (shape, _) in _profiles(_SHAPES, 10, 20, 20, 40, 40, 80).items()
}


MODELS = {
    "RTX2080TI": Model("GeForce RTX 2080 Ti", 11264, 250),
    "RTX3090": Model("GeForce RTX 3090", 24576, 350),
    "RTX4090": Model("GeForce RTX 4090", 24564, 450),
    "RTX5090": Model("GeForce RTX 5090", 32607, 575),
    "A6000": Model("RTX A6000", 49140, 300),
    "L40S": Model("L40S", 46068, 350),
    "A30": Model("A30", 24576, 165, _profiles(_A30_SHAPES, 6, 12, 24)),
    "A100": Model("A100-SXM4-40GB", 40960, 400, _profiles(_SHAPES, 5, 10, 10, 20, 20, 40)),
    "A100-80": Model("A100-SXM4-80GB", 81920, 400, _profiles(_SHAPES, 10, 20, 20, 40, 40, 80)),
    "H100": Model("H100 80GB HBM3", 81559, 700, _H100_PROFILES),
    "H200": Model("H200", 143771, 700, _profiles(_SHAPES, 18, 35, 35, 71, 71, 141)),
}


def parse(spec: str) -> list[tuple[Model, list[str]]]:
    """Each card in `4xRTX3090,1xA100:3g.20gb+1g.5gb`, with the profiles of its slices."""
    cards: list[tuple[Model, list[str]]] = []
    for part in spec.replace(" ", "").split(","):
        match = re.fullmatch(r"(?:([1-9][0-9]{0,5})X)?([\w-]+)(?::(.+))?", part.upper())
        if match is None or match[2] not in MODELS:
            raise BadInput(
                f"cannot simulate {part!r}: write it like 4xRTX3090 or 1xA100:3g.20gb+1g.5gb\n"
                f"The models are {', '.join(MODELS)}"
            )
        model, profiles = MODELS[match[2]], match[3].lower().split("+") if match[3] else []
        _check_layout(model, profiles)
        cards += [(model, profiles)] * int(match[1] or 1)
        if len(cards) > MOST_CARDS:
            raise BadInput(f"at most {MOST_CARDS} cards can be simulated")
    return cards


def _check_layout(model: Model, profiles: list[str]) -> None:
    for profile in profiles:
        if profile not in model.profiles:
            offered = ", ".join(model.profiles) or "no MIG"
            raise BadInput(f"the {model.name} has no profile {profile!r}: it has {offered}")
    shapes = [model.profiles[profile][0] for profile in profiles]
    if shapes and (sum(s.compute for s in shapes) > model.compute_slices or not _fits(shapes)):
        raise BadInput(f"{'+'.join(profiles)} do not fit on one {model.name}")


def _fits(shapes: list[Shape], used: frozenset[int] = frozenset()) -> bool:
    if not shapes:
        return True
    places = (frozenset(range(start, start + shapes[0].size)) for start in shapes[0].starts)
    return any(not slots & used and _fits(shapes[1:], used | slots) for slots in places)
