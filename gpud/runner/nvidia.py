"""This module gives a job on NVIDIA cards its CUDA variables and its device nodes."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from gpud.model.cards.card import Card, Device
from gpud.model.cards.shares import share_variables
from gpud.model.cards.visible_devices import visible_devices
from gpud.model.jobs.grant import Grant
from gpud.runner.launcher import LaunchError

_MAJOR = 195
_SHARED_MINORS = (254, 255)  # These are nvidia-modeset and nvidiactl.
_CAPS_DRIVER = "nvidia-caps"
_LAST_MINOR = 2**20 - 1


def variables(
    grants: Sequence[Grant], cards: Sequence[Card], *, fenced: bool, user_set: Collection[str]
) -> dict[str, str]:
    """Return the variables that point CUDA at the granted devices and keep it within a share."""
    share = next((grant for grant in grants if grant.partial), None)
    limits = share_variables(share.memory, share.device.memory, user_set) if share else {}
    devices = [grant.device for grant in grants]
    return limits | {
        "CUDA_VISIBLE_DEVICES": visible_devices(devices, cards, fenced=fenced),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


def fenced_majors(drivers: Mapping[str, int]) -> set[int | None]:
    """Return the major numbers whose nodes a job may open only if they are listed one by one."""
    return {_MAJOR, drivers.get(_CAPS_DRIVER)}


def card_nodes(drivers: Mapping[str, int]) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Return the first and the last of the cards' nodes, and the same for the slices' nodes."""
    ranges = [((_MAJOR, 0), (_MAJOR, min(_SHARED_MINORS) - 1))]
    if caps_major := drivers.get(_CAPS_DRIVER):
        ranges.append(((caps_major, 0), (caps_major, _LAST_MINOR)))
    return ranges


def device_nodes(
    devices: Sequence[Device], cards: Sequence[Card], drivers: Mapping[str, int], proc: Path
) -> Iterator[tuple[int, int]]:
    """Yield the major and minor number of each node that a job needs to use these devices."""
    yield from ((_MAJOR, minor) for minor in _SHARED_MINORS)
    by_uuid = {card.uuid: card for card in cards}
    for device in devices:
        card = by_uuid.get(device.card_uuid)
        if card is not None and card.simulated:
            continue
        if card is None or card.minor is None:
            raise LaunchError(f"the device node of card {device.index} is not known")
        yield _MAJOR, card.minor
        if device.profile is not None:
            yield from _slice_nodes(device, card, drivers.get(_CAPS_DRIVER), proc)


def _slice_nodes(
    device: Device, card: Card, caps_major: int | None, proc: Path
) -> Iterator[tuple[int, int]]:
    """Yield the nodes that give access to a slice's GPU instance and compute instance."""
    piece = next((piece for piece in card.slices if piece.uuid == device.uuid), None)
    table = proc / "driver/nvidia-caps/mig-minors"
    if piece is None or caps_major is None or not table.exists():
        raise LaunchError(f"the device nodes of {device.describe()} are not known")
    minors = dict(re.findall(r"(\S+) (\d+)", table.read_text()))
    instance = f"gpu{card.minor}/gi{piece.gpu_instance}"
    for key in (f"{instance}/access", f"{instance}/ci{piece.compute_instance}/access"):
        if key not in minors:
            raise LaunchError(f"{table} does not list {key}")
        yield caps_major, int(minors[key])
