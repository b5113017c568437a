"""This module rebuilds a job from its attempt's folder, when the database has no record of it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from gpud.model.cards.card import Card, Device
from gpud.model.formats.quantities import LARGEST_SIZE
from gpud.model.formats.text import printable
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Attempt, Job, Kind
from gpud.model.jobs.naming import default_name
from gpud.model.jobs.state import State
from gpud.model.request import Request
from gpud.runner import processes
from gpud.runner.folder import AttemptFolder


@dataclass(frozen=True)
class _Order:
    """These keys of order.json describe the job. An older daemon left out the last four."""

    job: int
    uid: int
    login: str | None
    command: tuple[str, ...]
    cwd: str
    log: str | None
    private_log: bool
    spool: str
    caller: str | None
    time_limit: float | None
    memory: int | None
    env: dict[str, str] = field(default_factory=dict)
    name: str | None = None
    cpu_count: int | None = None
    reservation: int | None = None
    uptime: float | None = None


def rebuild_job(folder: AttemptFolder, cards: Sequence[Card]) -> Job | None:
    """Return the folder's job, or None if it did not start in this boot or its order is damaged."""
    named, supervisor = re.fullmatch(r"\d+-([0-9a-f]+)", folder.path.name), folder.supervisor()
    if named is None or supervisor is None or supervisor.boot_id != processes.boot_id():
        return None
    try:
        order = msgspec.convert(folder.order(), _Order)
        # A supervisor that was a standby can be days older than its job.
        uptime = order.uptime or supervisor.start_ticks / os.sysconf("SC_CLK_TCK")
        return _job(order, named[1], processes.current_boot().at + uptime, cards)
    except ValueError:
        return None


def _job(order: _Order, token: str, started_at: float, cards: Sequence[Card]) -> Job:
    share = int(order.env.get("GPUD_GPU_MEM", 0)) or None
    devices = [
        _device(uuid, cards) for uuid in order.env.get("GPUD_GPU_UUIDS", "").split(",") if uuid
    ]
    grants = tuple(Grant(device, share or device.memory, order.reservation) for device in devices)
    port = int(order.env.get("GPUD_PORT", 0)) or None
    return Job(
        id=order.job,
        kind=Kind.RUN if order.caller else Kind.JOB,
        user=printable(order.login or processes.user_name(order.uid)),
        uid=order.uid,
        name=printable(order.name or default_name(order.command)),
        request=Request(
            gpus=len(grants),
            mig=None if share or not devices else devices[0].profile,
            gpu_mem=share,
            shared=share is not None,
            cpus=order.cpu_count,
            mem=order.memory,
            time_limit=order.time_limit,
        ),
        submitted_at=started_at,
        queued_at=started_at,
        key=f"found-{token}",
        command=order.command,
        cwd=order.cwd,
        log=order.log,
        private_log=order.private_log,
        spool=os.path.basename(order.spool),
        parent=order.reservation,
        state=State.RUNNING,
        attempt=Attempt(token, processes.boot_id(), started_at, grants, port),
    )


def _device(uuid: str, cards: Sequence[Card]) -> Device:
    """Return the device with this UUID. One that does not answer just now is still held."""
    known = (device for card in cards for device in card.devices if device.uuid == uuid)
    return next(known, Device(uuid, uuid, index=0, model="unknown", memory=LARGEST_SIZE))
