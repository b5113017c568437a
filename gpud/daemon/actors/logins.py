"""This actor keeps the fence around logins in step with who holds which cards."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from gpud.daemon.actors.local_notices import LocalNotices
from gpud.daemon.state.actor_state import ActorState
from gpud.daemon.state.database import Database
from gpud.daemon.state.settings import Settings
from gpud.daemon.state.telemetry import Telemetry
from gpud.daemon.tasks import Tasks, only_logging_faults
from gpud.daemon.trigger import Trigger
from gpud.model.errors import Refused
from gpud.model.formats.json import Json
from gpud.model.jobs.acquire import HOLDER
from gpud.model.jobs.job import Change, Job, Kind
from gpud.runner import accounts, containers, fence, login_filter, processes
from gpud.runner.environment import card_variables
from gpud.runner.launcher import LaunchError
from gpud.runner.runner import Runner
from gpud.scheduling.logins import SYSTEM_ACCOUNTS, LoginFence, renewed
from gpud.system import locations

if TYPE_CHECKING:
    from gpud.runner.desktops import Desktops

log = logging.getLogger(__name__)

_RENEW_EVERY = 60.0
_LOOK_UP_TIMEOUT = 10.0
_MESSAGE = """
On this box, you get a GPU card from gpud. A login cannot open one by itself.
  gpud run python train.py   wait for a card, then run in this terminal
  gpud reserve --time 2h     hold a card, and use it from your shell
  gpud top                   watch the cards (use this in place of nvidia-smi)

"""


class Logins:
    """This carries out `[outside] logins`. While that is off, it does nothing at all."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        telemetry: Telemetry,
        runner: Runner,
        notices: LocalNotices,
        tasks: Tasks,
        state: ActorState,
    ) -> None:
        self._ledger = database.ledger
        self._record = database.folder / "logins.json"
        self._settings = settings
        self._telemetry = telemetry
        self._runner = runner
        self._notices = notices
        self._tasks = tasks
        self._state = state
        self._trigger = Trigger()
        self._desktops: Desktops | None = None
        self._fence = LoginFence()
        self._deny = False
        self._exempt: frozenset[int] = frozenset()
        self._uids: dict[str, int] = {}
        self._container_uids: dict[int, list[range]] = {}
        self._nodes: dict[str, list[login_filter.Node]] = {}
        """These are the held devices' nodes, which are kept in case a card cannot be read."""
        self._numbered: set[int] = set()
        """These are the reservations whose cards a shell may know by their numbers."""

    async def start(self) -> None:
        """Take over an earlier daemon's fence, or put one up. Call this before the first pass."""
        with contextlib.suppress(OSError, msgspec.DecodeError):
            boot, saved = msgspec.json.decode(
                self._record.read_bytes(), type=tuple[str, LoginFence]
            )
            if boot == processes.boot_id():
                self._fence, self._exempt = saved, saved.exempt
        self._numbered = {job.id for job in self._holding() if self._is_all_that_is_open(job)}
        with only_logging_faults("fencing logins"):
            await self._renew()
        self._tasks.spawn(self._keep_renewing())

    def reload(self) -> None:
        self._trigger.wake()

    def reconcile(self, changes: Sequence[Change]) -> None:
        """Open and close cards now, so that it is done before anyone hears of the changes."""
        # A job that is queued again has no attempt afterwards.
        jobs = (job for change in changes for job in (change.before, change.after))
        if self._is_on() and any(map(_is_used_from_logins, jobs)):
            self._update()

    def variables(self, job: Job, uid: int, pid: int) -> dict[str, str]:
        """Return the variables with which this process of this user finds a reservation's cards."""
        cards = self._telemetry.cards
        if not (self._fence.applies_to(uid, time.monotonic()) and login_filter.covers(pid)):
            return card_variables(job, cards, fenced=False)
        if uid != job.uid:
            raise Refused(
                f"only the logins of {job.user} can open the cards of reservation {job.id}"
            )
        if not _devices([job]) <= self._fence.holders.get(uid, frozenset()):
            cause = self._state.login_fence_error or "their device files are not known"
            raise Refused(
                f"the cards of reservation {job.id} could not be opened to logins: {cause}\n"
                f"Use them with `gpud run --in {job.id}`"
            )
        found = card_variables(job, cards, fenced=True)
        if not self._is_all_that_is_open(job):
            # The numbers would change as soon as the user's other cards are given back.
            found["CUDA_VISIBLE_DEVICES"] = found["GPUD_GPU_UUIDS"]
        elif found["CUDA_VISIBLE_DEVICES"] != found["GPUD_GPU_UUIDS"]:
            self._numbered.add(job.id)
        return found

    async def describe(self) -> Json | None:
        """Return the field `logins` of the box's status."""
        error = self._state.login_fence_error
        if not (self._is_on() or error):
            return None
        now = self._fence
        spared = [uid for uid in now.spared.keys() - now.exempt if uid not in SYSTEM_ACCOUNTS]
        names = await asyncio.to_thread(sorted, map(processes.user_name, spared)) if spared else []
        return {"fenced": time.monotonic() < now.until, "spared": names, "error": error}

    def _is_on(self) -> bool:
        return self._deny or self._fence != LoginFence()

    async def _keep_renewing(self) -> None:
        try:
            while True:
                is_wanted = self._settings.current.outside.logins == "deny"
                has_work = is_wanted or self._is_on() or self._state.login_fence_error
                pause = _RENEW_EVERY if has_work else None
                await self._trigger.changed.until(self._trigger.is_pending, pause)
                self._trigger.mark_served(self._trigger.requested)
                with only_logging_faults("fencing logins"):
                    await self._renew()
        finally:
            if self._desktops is not None:
                self._desktops.close()

    async def _renew(self) -> None:
        deny, cards = self._settings.current.outside.logins == "deny", self._telemetry.cards
        obstacle = None
        if any(card.simulated for card in cards):
            obstacle = "the cards are simulated"
        elif not self._runner.fences(cards):
            obstacle = "jobs are not fenced either"
        if deny and not obstacle:
            await self._look_up_users()
            if not self._deny:
                # The reading must show every process that has been started by hand until now.
                await self._telemetry.confirm([card.uuid for card in cards], _LOOK_UP_TIMEOUT)
        self._deny = deny and not obstacle
        if self._is_on():
            self._update()
        else:
            self._set_error(obstacle if deny else None)

    async def _look_up_users(self) -> None:
        """Find who is exempt. If that cannot be found out, nobody stops being so."""
        if self._desktops is None:
            # Only a box with systemd gets here, and the others do without D-Bus.
            from gpud.runner.desktops import Desktops

            self._desktops = Desktops(self._trigger.wake)
        names = self._settings.current.outside.exempt_users
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_UP_TIMEOUT):
                at_desktop = await self._desktops.users()
                if not self._exempt.issuperset(at_desktop or ()):
                    # A desktop that is starting cannot wait for a slow user database.
                    self._exempt = self._exempt.union(at_desktop or ())
                    if self._deny:
                        self._update()
                self._uids |= await asyncio.to_thread(accounts.uids_of, names)
                named = (self._uids[name] for name in names if name in self._uids)
                others = self._exempt if at_desktop is None else at_desktop
                self._exempt = frozenset({*named, *others})
                self._container_uids = await asyncio.to_thread(accounts.container_uids)

    def _update(self) -> None:
        before = self._fence if login_filter.is_installed() else LoginFence()
        holding = self._holding()
        self._find_nodes(holding)
        held = {
            uid: _devices(job for job in holding if job.uid == uid).intersection(self._nodes)
            for uid in {job.uid for job in holding}
        }
        working = self._working(holding)
        after = renewed(
            before, time.monotonic(), deny=self._deny, exempt=self._exempt, held=held,
            working=working,
        )  # fmt: skip
        try:
            self._put_in_force(after)
        except OSError as error:
            self._fence = before
            self._set_error(f"the kernel refused gpud's BPF program ({error.strerror})")
            return
        if bool(after.until) != bool(before.until):
            log.info("logins are %s fenced", "now" if after.until else "no longer")
        self._fence = after
        self._set_error(None)
        self._write_files()
        self._tell_of_new_numbers(holding)

    def _holding(self) -> list[Job]:
        return list(filter(_is_used_from_logins, self._ledger.committed_active().values()))

    def _working(self, holding: Iterable[Job]) -> set[int]:
        """Return the users whose logins may be using cards."""
        boot, cards = processes.boot_id(), self._telemetry.cards
        # No shell is left of a reservation that began before a reboot.
        working = {job.uid for job in holding if job.attempt and job.attempt.boot_id == boot}
        for process in (process for card in cards for process in card.processes):
            if process.uid is not None and login_filter.covers(process.pid):
                working.add(self._owner(process.uid))
        if not any(card.readings for card in cards):
            working.update(self._fence.spared)
        return working

    def _owner(self, uid: int) -> int:
        """Return the user whose rootless containers run as this uid, or else the uid itself."""
        ranges = self._container_uids.items()
        return next((owner for owner, own in ranges if any(uid in uids for uids in own)), uid)

    def _find_nodes(self, holding: Iterable[Job]) -> None:
        known, self._nodes = self._nodes, {}
        for device in (grant.device for job in holding for grant in job.grants):
            with contextlib.suppress(LaunchError):
                nodes = known.get(device.uuid) or fence.nodes([device], self._telemetry.cards)
                self._nodes[device.uuid] = nodes

    def _put_in_force(self, wanted: LoginFence) -> None:
        def uids(uid: int) -> list[range]:
            return [range(uid, uid + 1), *self._container_uids.get(uid, ())]

        if wanted == LoginFence():
            login_filter.remove()
            return
        free = [each for uid in {*wanted.exempt, *wanted.spared} for each in uids(uid)]
        holders = {
            each: {node for device in devices for node in self._nodes[device]}
            for uid, devices in wanted.holders.items()
            for each in uids(uid)
        }
        # The first match counts, and a user's own uid can be in another's range for containers.
        holders = dict(sorted(holders.items(), key=lambda holder: len(holder[0])))
        nodes, until = fence.card_nodes(), wanted.until
        login_filter.install(login_filter.program(nodes, [SYSTEM_ACCOUNTS, *free], holders, until))

    def _write_files(self) -> None:
        """Write the message for logins, and the record for the next daemon."""
        message = Path(locations.LOGIN_MESSAGE)
        with contextlib.suppress(OSError):
            if not self._deny:
                message.unlink(missing_ok=True)
            elif not message.exists():
                message.parent.mkdir(exist_ok=True)
                message.write_text(_MESSAGE)
        with contextlib.suppress(OSError):
            partial = self._record.with_suffix(".new")
            partial.write_bytes(msgspec.json.encode((processes.boot_id(), self._fence)))
            partial.replace(self._record)

    def _is_all_that_is_open(self, job: Job) -> bool:
        return self._fence.holders.get(job.uid) == _devices([job])

    def _tell_of_new_numbers(self, holding: Iterable[Job]) -> None:
        numbered = [job for job in holding if job.id in self._numbered]
        self._numbered = {job.id for job in numbered if self._is_all_that_is_open(job)}
        for job in numbered:
            if job.id not in self._numbered and job.kind is Kind.RESERVATION:
                text = (
                    "Your logins can now open other cards, so CUDA's numbers for them may have "
                    f"changed. In each shell that uses reservation {job.id}, run this again: "
                    f'eval "$(gpud env {job.id})"'
                )
                self._notices.tell(job, text)

    def _set_error(self, error: str | None) -> None:
        if error and error != self._state.login_fence_error:
            log.error('[outside] logins = "deny" does not work, because %s', error)
        self._state.login_fence_error = error


def _is_used_from_logins(job: Job) -> bool:
    """Return whether the job's work runs among its owner's logins, as a rootless container does."""
    if job.attempt is None:
        return False
    is_acquired = job.kind is Kind.RUN and job.command[-1:] == HOLDER[-1:]
    return job.kind is Kind.RESERVATION or is_acquired or containers.runs_container(job.command)


def _devices(jobs: Iterable[Job]) -> frozenset[str]:
    return frozenset(grant.device.uuid for job in jobs for grant in job.grants)
