"""Which devices could serve a request, whoever holds them now."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from gpud.model.card import Device, sold_as
from gpud.model.request import Request


def suits(device: Device, request: Request, *, reserved: bool = False) -> bool:
    """Inside a reservation a slice needs no --mig, since there is nothing else to mean."""
    return (
        (device.profile == request.mig or (reserved and request.mig is None))
        and (not request.cards or device.index in request.cards)
        and (request.gpu_mem is None or sold_as(device.memory) >= request.gpu_mem)
        and (request.model is None or _words(request.model) in _words(device.model))
    )


def candidates(
    devices: Iterable[Device], request: Request, *, reserved: bool = False
) -> list[list[Device]]:
    """The suitable devices, in groups of one model that are each large enough for the request."""
    groups: defaultdict[tuple[str, int], list[Device]] = defaultdict(list)
    for device in devices:
        if suits(device, request, reserved=reserved):
            groups[device.model, sold_as(device.memory)].append(device)
    return [group for group in groups.values() if len(group) >= request.gpus]


@lru_cache(maxsize=1024)
def _words(name: str) -> str:
    """Spaced so that `rtx3090` is found in `RTX 3090`, and `A10` is not found in `A100`."""
    return f" {' '.join(re.findall('[a-z]+|[0-9]+', name.lower()))} "
