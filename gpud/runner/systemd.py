"""This launcher runs each attempt as a transient service, which can open only its own cards."""

import asyncio
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from dbus_fast import BusType, DBusFastError, Message, MessageType, Variant
from dbus_fast.aio import MessageBus

from gpud.model.cards.card import Card, can_be_fenced
from gpud.model.jobs.job import Job
from gpud.runner import fence
from gpud.runner.launcher import SUPERVISOR, LaunchError
from gpud.runner.supervision.attempt import KILL_DELAY

_MANAGER = "org.freedesktop.systemd1.Manager"
_CONTROLLERS = Path("/sys/fs/cgroup/cgroup.controllers")
_UNLIMITED = 2**64 - 1
_MICROSECONDS = 1_000_000
_CALL_TIMEOUT = 25
_MAX_CALLS = 16  # dbus-daemon refuses a connection's 129th unanswered call.


def why_unavailable() -> str | None:
    """Return why jobs cannot be launched through systemd here, or None if they can."""
    if os.geteuid() != 0:
        return "gpud is not running as root"
    if not Path("/run/systemd/system").is_dir():
        return "this box does not run systemd"
    if not _CONTROLLERS.exists():
        return "this box does not use cgroup v2"
    if not Path("/run/dbus/system_bus_socket").exists():
        return "this box has no D-Bus"
    return None


class SystemdLauncher:
    """This launcher asks systemd over D-Bus for a unit for each supervisor."""

    fenced = has_cgroups = True

    def __init__(self, kill_grace: float) -> None:
        controllers = _CONTROLLERS.read_text().split()
        self.enforces: Collection[str] = [
            name for name, needs in (("cpus", "cpu"), ("mem", "memory")) if needs in controllers
        ]
        self._kill_grace = kill_grace
        self._bus: MessageBus | None = None
        self._connecting = asyncio.Lock()
        self._calls = asyncio.Semaphore(_MAX_CALLS)

    async def launch(
        self, folder: Path, job: Job, cards: Sequence[Card], lenders: Sequence[Path]
    ) -> None:
        properties = _lifetime(folder, job, self._kill_grace, lenders) | _limits(job)
        if can_be_fenced(cards):
            properties |= _fence(job, cards)
        # A unit that refuses a restart refuses a direct start too, so an empty slice pulls it in.
        starter = f"gpud_start_{folder.name.replace('-', '_')}.slice"
        pulls = [
            ("Wants", Variant("as", [_unit(folder)])),
            ("StopWhenUnneeded", Variant("b", True)),
        ]
        await self._call(
            "StartTransientUnit",
            "ssa(sv)a(sa(sv))",
            [starter, "fail", pulls, [(_unit(folder), list(properties.items()))]],
            harmless="UnitExists",
        )

    async def clean_up(self, folder: Path) -> None:
        await self._call("StopUnit", "ss", [_unit(folder), "replace"], harmless="NoSuchUnit")

    async def shutting_down(self) -> bool:
        # D-Bus is gone before the jobs are, but systemctl has its own socket to systemd.
        systemctl = await asyncio.create_subprocess_exec(
            "systemctl", "is-system-running", stdout=asyncio.subprocess.PIPE
        )
        return (await systemctl.communicate())[0].strip() == b"stopping"

    async def close(self) -> None:
        if self._bus is not None:
            self._bus.disconnect()

    async def _call(self, method: str, signature: str, body: list[Any], harmless: str) -> None:
        """Call a method of systemd. An error whose name ends in `harmless` is ignored."""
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

    async def _connected(self) -> MessageBus:
        async with self._connecting:
            if self._bus is None or not self._bus.connected:
                self._bus = await MessageBus(bus_type=BusType.SYSTEM).connect()
            return self._bus


def _unit(folder: Path) -> str:
    return f"gpud-job-{folder.name}.service"


def _lifetime(
    folder: Path, job: Job, kill_grace: float, lenders: Sequence[Path]
) -> dict[str, Variant]:
    """Return the unit's properties that start the supervisor and keep the job alive."""
    # A unit's properties are public, so the job's command is not among them. systemd expands `$`.
    arguments = [word.replace("$", "$$") for word in (*SUPERVISOR, str(folder))]
    return {
        "Description": Variant("s", f"gpud job {job.id} of {job.user}"),
        # Ignoring the supervisor's failure and outliving it spares the job if it is killed.
        "ExecStart": Variant("a(sasb)", [(SUPERVISOR[0], arguments, True)]),
        "RemainAfterExit": Variant("b", True),
        # A restart, by needrestart or by hand, would end the job and could not start it again.
        "RefuseManualStart": Variant("b", True),
        "CollectMode": Variant("s", "inactive-or-failed"),
        # At shutdown the supervisor alone gets SIGTERM, and gives the job its grace period.
        "KillMode": Variant("s", "mixed"),
        "TimeoutStopUSec": Variant(
            "t", int((max(kill_grace, job.options.grace or 0) + KILL_DELAY) * _MICROSECONDS)
        ),
        # A paused job's supervisor asks for more time, since its grace begins when it resumes.
        "NotifyAccess": Variant("s", "main"),
        # This keeps the daemon and NFS up while the job writes its last checkpoint, and has a
        # shutdown stop a borrower before its lenders.
        "After": Variant("as", ["gpud.service", "remote-fs.target", *map(_unit, lenders)]),
    }


def _limits(job: Job) -> dict[str, Variant]:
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
    if job.request.cpus is not None:
        limits["CPUQuotaPerSecUSec"] = Variant("t", job.request.cpus * _MICROSECONDS)
    return limits


def _fence(job: Job, cards: Sequence[Card]) -> dict[str, Variant]:
    """Return the unit's properties that keep the job from other cards."""
    allowed = fence.allowed_devices([grant.device for grant in job.grants], cards)
    return {
        "DevicePolicy": Variant("s", "closed"),
        "DeviceAllow": Variant("a(ss)", [(device, "rwm") for device in allowed]),
    }
