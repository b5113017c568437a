"""This launcher runs each attempt as a transient service, which can open only its own cards.

A unit and a new Python take much longer to start than the rest of a handover. So while a job runs,
a standby waits in a second unit on the same terms, for the job that gets its cards. A unit's terms
are never changed: a job that needs others gets a new unit.
"""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbus_fast import BusType, DBusFastError, Message, MessageType, Variant
from dbus_fast.aio import MessageBus

from gpud.model.cards.card import Card, can_be_fenced
from gpud.model.jobs.job import Job
from gpud.runner import fence
from gpud.runner.folder import AttemptFolder
from gpud.runner.launcher import CONTROLLERS, SUPERVISOR, LaunchError
from gpud.runner.standby import Standby
from gpud.runner.supervision.attempt import KILL_DELAY
from gpud.runner.supervision.standby import UNIT_LINK
from gpud.runner.supervision.tree import find

log = logging.getLogger(__name__)

_MANAGER = "org.freedesktop.systemd1.Manager"
_UNLIMITED = 2**64 - 1
_MICROSECONDS = 1_000_000
_CALL_TIMEOUT = 25
_MAX_CALLS = 16  # dbus-daemon refuses a connection's 129th unanswered call.
_PREPARED = "gpud job, prepared in advance"


@dataclass(frozen=True)
class _Terms:
    """These are all the ways in which one job's unit limits it differently from another's."""

    grace: float
    cpus: int | None
    devices: tuple[str, ...] | None
    """These are the devices that it may open, or None if it is not fenced."""
    lenders: tuple[str, ...]
    """These are the units that a shutdown must stop after it."""


class SystemdLauncher:
    """This launcher asks systemd over D-Bus for a unit for each supervisor."""

    fenced = has_cgroups = True
    handover_time = 0.25

    def __init__(self) -> None:
        controllers = CONTROLLERS.read_text().split()
        self.enforces: Collection[str] = [
            name for name, needs in (("cpus", "cpu"), ("mem", "memory")) if needs in controllers
        ]
        self._bus: MessageBus | None = None
        self._connecting = asyncio.Lock()
        self._calls = asyncio.Semaphore(_MAX_CALLS)
        self._running: dict[Path, _Terms] = {}
        self._standbys: dict[_Terms, Standby] = {}
        self._descriptions: dict[Path, str] = {}
        """This holds the descriptions that systemd may not have yet, by the attempt's folder."""
        self._changed = asyncio.Event()
        self._changed.set()
        self._upkeep = asyncio.create_task(self._keep_up())

    async def launch(
        self, folder: Path, job: Job, cards: Sequence[Card], grace: float, lenders: Sequence[Path]
    ) -> None:
        devices = [grant.device for grant in job.grants]
        terms = self._running[folder] = _Terms(
            grace,
            job.request.cpus,
            tuple(fence.allowed_devices(devices, cards)) if can_be_fenced(cards) else None,
            tuple(map(_find_unit, lenders)),
        )
        self._changed.set()
        standby = self._standbys.pop(terms, None)
        if standby is None or not standby.give(folder):
            await self._start(_unit_named_for(folder), _describe(job), terms, str(folder))

    def note_running(self, folder: Path, job: Job) -> None:
        # An earlier daemon may have stopped between giving a standby its job and describing it.
        self._descriptions[folder] = _describe(job)
        self._changed.set()

    async def clean_up(self, folder: Path) -> None:
        self._running.pop(folder, None)
        self._changed.set()
        await self._stop(_find_unit(folder))

    async def shutting_down(self) -> bool:
        # D-Bus is gone before the jobs are, but systemctl has its own socket to systemd.
        systemctl = await asyncio.create_subprocess_exec(
            "systemctl", "is-system-running", stdout=asyncio.subprocess.PIPE
        )
        return (await systemctl.communicate())[0].strip() == b"stopping"

    async def close(self) -> None:
        self._upkeep.cancel()
        for standby in self._standbys.values():
            standby.dismiss()
        if self._bus is not None:
            self._bus.disconnect()

    async def _keep_up(self) -> None:
        """Do what is due after each launch and each end. Jobs start without it, but more slowly."""
        while await self._changed.wait():
            await asyncio.sleep(self.handover_time)
            self._changed.clear()
            for chore in (self._renew_standbys, self._describe_units, self._stop_dead_standbys):
                try:
                    await chore()
                except (LaunchError, OSError) as error:
                    log.warning("cannot prepare units for the next jobs: %s", error)

    async def _renew_standbys(self) -> None:
        """Keep one standby on the terms of each running job, and no other."""
        wanted = set(self._running.values())
        for terms in self._standbys.keys() - wanted:
            self._standbys.pop(terms).dismiss()
        for terms in wanted - self._standbys.keys():
            standby = self._standbys[terms] = Standby()
            await self._start(standby.unit, _PREPARED, terms, "--standby", standby.unit)

    async def _describe_units(self) -> None:
        """Name the job in the description of each unit that was a standby's."""
        while self._descriptions:
            folder, text = self._descriptions.popitem()
            if (unit := _find_unit(folder)) != _unit_named_for(folder):
                body = [unit, True, [("Description", Variant("s", text))]]
                await self._call("SetUnitProperties", "sba(sv)", body)

    async def _stop_dead_standbys(self) -> None:
        """Stop the units of standbys that were killed, even if an earlier daemon started them."""
        (units,) = await self._call("ListUnitsByPatterns", "asas", [["exited"], ["gpud-job-*"]])
        for unit in [unit for unit, description, *_ in units if description == _PREPARED]:
            # A daemon may have given it a job, and have died before it changed the description.
            (processes,) = await self._call("GetUnitProcesses", "s", [unit])
            if processes == []:
                await self._stop(unit)

    async def _start(self, unit: str, description: str, terms: _Terms, *arguments: str) -> None:
        properties = _lifetime(description, terms, arguments) | _limits(terms) | _fence(terms)
        # A unit that refuses a restart refuses a direct start too, so an empty slice pulls it in.
        name = unit.removeprefix("gpud-job-").removesuffix(".service").replace("-", "_")
        pulls = [("Wants", Variant("as", [unit])), ("StopWhenUnneeded", Variant("b", True))]
        body = [f"gpud_start_{name}.slice", "fail", pulls, [(unit, list(properties.items()))]]
        await self._call("StartTransientUnit", "ssa(sv)a(sa(sv))", body, harmless="UnitExists")

    async def _stop(self, unit: str) -> None:
        await self._call("StopUnit", "ss", [unit, "replace"])

    async def _call(
        self, method: str, signature: str, body: list[Any], harmless: str = "NoSuchUnit"
    ) -> list[Any]:
        """Return systemd's answer. An error whose name ends in `harmless` is returned like one."""
        message = Message(
            destination="org.freedesktop.systemd1",
            path="/org/freedesktop/systemd1",
            interface=_MANAGER,
            member=method,
            signature=signature,
            body=body,
        )
        try:
            async with self._calls, asyncio.timeout(_CALL_TIMEOUT):
                reply = await (await self._connected()).call(message)
        except (OSError, EOFError, DBusFastError) as error:
            raise LaunchError(f"cannot reach systemd: {error or 'no answer'}") from None
        if reply.message_type is MessageType.ERROR and not str(reply.error_name).endswith(harmless):
            cause = reply.body[0] if reply.body else reply.error_name
            raise LaunchError(f"systemd refused: {cause}")
        return reply.body

    async def _connected(self) -> MessageBus:
        async with self._connecting:
            if self._bus is None or not self._bus.connected:
                self._bus = await MessageBus(bus_type=BusType.SYSTEM).connect()
            return self._bus


def _describe(job: Job) -> str:
    return f"gpud job {job.id} of {job.user}"


def _unit_named_for(folder: Path) -> str:
    return f"gpud-job-{folder.name}.service"


def _find_unit(folder: Path) -> str:
    """Return the unit of an attempt that was launched, which may have been a standby's."""
    with contextlib.suppress(OSError):
        return os.readlink(folder / UNIT_LINK)
    # A folder that was lost and made again has no such link.
    supervisor = find(AttemptFolder(folder).claim() or "")
    unit = re.search(r"/(gpud-job-[^/]+)/supervisor$", supervisor.cgroup()) if supervisor else None
    return unit[1] if unit else _unit_named_for(folder)


def _lifetime(description: str, terms: _Terms, arguments: Sequence[str]) -> dict[str, Variant]:
    """Return the unit's properties that start the supervisor and keep the job alive."""
    # A unit's properties are public, so the job's command is not among them. systemd expands `$`.
    command = [word.replace("$", "$$") for word in (*SUPERVISOR, *arguments)]
    return {
        "Description": Variant("s", description),
        # Ignoring the supervisor's failure and outliving it spares the job if it is killed.
        "ExecStart": Variant("a(sasb)", [(SUPERVISOR[0], command, True)]),
        "RemainAfterExit": Variant("b", True),
        # A restart, by needrestart or by hand, would end the job and could not start it again.
        "RefuseManualStart": Variant("b", True),
        "CollectMode": Variant("s", "inactive-or-failed"),
        # At shutdown the supervisor alone gets SIGTERM, and gives the job its grace period.
        "KillMode": Variant("s", "mixed"),
        "TimeoutStopUSec": Variant("t", int((terms.grace + KILL_DELAY) * _MICROSECONDS)),
        # A paused job's supervisor asks for more time, since its grace begins when it resumes.
        "NotifyAccess": Variant("s", "main"),
        # This keeps the daemon and NFS up while the job writes its last checkpoint, and has a
        # shutdown stop a borrower before its lenders.
        "After": Variant("as", ["gpud.service", "remote-fs.target", *terms.lenders]),
    }


def _limits(terms: _Terms) -> dict[str, Variant]:
    """Return the unit's properties that set the job's resource limits."""
    limits = {
        # The supervisor puts the memory limit on a cgroup that holds the job but not itself.
        "Delegate": Variant("b", True),
        "OOMPolicy": Variant("s", "continue"),
        "OOMScoreAdjust": Variant("i", -900),
        # A service's defaults are too small for data loaders and for NCCL.
        "LimitNOFILE": Variant("t", 1_048_576),
        "LimitNOFILESoft": Variant("t", 65_536),
        "LimitMEMLOCK": Variant("t", _UNLIMITED),
        "LimitMEMLOCKSoft": Variant("t", _UNLIMITED),
        "TasksMax": Variant("t", _UNLIMITED),
    }
    if terms.cpus is not None:
        limits["CPUQuotaPerSecUSec"] = Variant("t", terms.cpus * _MICROSECONDS)
    return limits


def _fence(terms: _Terms) -> dict[str, Variant]:
    """Return the unit's properties that keep the job from other cards."""
    if terms.devices is None:
        return {}
    return {
        "DevicePolicy": Variant("s", "closed"),
        "DeviceAllow": Variant("a(ss)", [(device, "rwm") for device in terms.devices]),
    }
