"""The fence is the set of rules that let a job open every device except others' cards."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpud.model.cards.card import Card, Device
from gpud.runner import nvidia

# Rules cannot be added to a running job, and these drivers may load after it starts: misc (fuse,
# kvm, tun), DRM, InfiniBand, and the majors that the kernel hands out on demand, as to nvidia-uvm.
_LOADED_LATER = {10, 226, 231, *range(234, 255), *range(500, 512)}


def allowed_devices(
    devices: Sequence[Device], cards: Sequence[Card], proc: Path = Path("/proc")
) -> list[str]:
    """Return the values for systemd's DeviceAllow=. They are numbers, so no node need exist yet."""
    listed = _character_drivers(proc)
    drivers = dict(listed)
    majors = (_LOADED_LATER | {major for _, major in listed}) - nvidia.fenced_majors(drivers)
    own = nvidia.device_nodes(devices, cards, drivers, proc)
    return [
        "block-*",
        *(f"char-{major}" for major in sorted(filter(None, majors))),
        *(f"/dev/char/{major}:{minor}" for major, minor in own),
    ]


def nodes(
    devices: Sequence[Device], cards: Sequence[Card], proc: Path = Path("/proc")
) -> list[tuple[int, int]]:
    """Return the major and minor number of each node that these devices need."""
    return list(nvidia.device_nodes(devices, cards, dict(_character_drivers(proc)), proc))


def card_nodes(proc: Path = Path("/proc")) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Return the first and the last node of each range that gives access to cards or slices."""
    return nvidia.card_nodes(dict(_character_drivers(proc)))


def _character_drivers(proc: Path) -> list[tuple[str, int]]:
    listed = (proc / "devices").read_text().partition("Block devices")[0]
    return [(name, int(major)) for major, name in re.findall(r"(\d+) (\S+)", listed)]
