"""This module describes each box as one of Slurm's nodes, whose state is that of its cards."""

import os
from typing import TYPE_CHECKING, NamedTuple

from gpud.cli.slurm import jobs
from gpud.model.formats.quantities import MIB

if TYPE_CHECKING:
    from gpud.model.formats.documents import DeviceJson, StatusJson

SHORT_STATES = {
    "idle": "idle",
    "mixed": "mix",
    "allocated": "alloc",
    "drained": "drain",
    "down": "down",
}


class Node(NamedTuple):
    """A node is a box. Its CPUs and memory are known only if it is this box."""

    name: str
    state: str
    reason: str | None
    """Why it is drained or down."""
    gpus: int
    gpus_used: int
    cpus: int | None = None
    megabytes: int | None = None
    free_megabytes: int | None = None


def of_lab() -> list[Node]:
    status, page = jobs.client().status(), os.sysconf("SC_PAGE_SIZE")
    here = _node(status)._replace(
        cpus=os.cpu_count(),
        megabytes=os.sysconf("SC_PHYS_PAGES") * page // MIB,
        free_megabytes=os.sysconf("SC_AVPHYS_PAGES") * page // MIB,
    )
    return sorted([here, *map(_node, status.get("other_hosts", ()))])


def _node(box: "StatusJson") -> Node:
    devices: list[DeviceJson] = []
    for card in box["cards"]:
        devices += card["slices"] or [card]
    used = sum(bool(device["holders"]) or device["state"] == "outside" for device in devices)
    reasons = [card["reason"] for card in box["cards"]]
    if not box["in_contact"]:
        state, reason = "down", "Not responding"
    elif reasons and all(reasons):
        state, reason = "drained", reasons[0] or ""
    elif used and all(device["state"] != "free" for device in devices):
        state, reason = "allocated", ""
    else:
        state, reason = "mixed" if used or box["running"] else "idle", ""
    return Node(box["host"], state, reason or None, len(devices), used)
