"""This is the daemon's end of the control channel, over which a running job is changed."""

import asyncio
import contextlib
import json
import os
import signal
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpud.model.errors import GpudError, OverLimit, Refused
from gpud.model.jobs.job import Job
from gpud.model.submission import SecondRun
from gpud.runner import processes
from gpud.runner.folder import AttemptFolder
from gpud.runner.order import second_order
from gpud.runner.orphans import Orphans
from gpud.runner.spool import serialised
from gpud.runner.supervision.attempt import MAX_SECOND_COMMANDS
from gpud.runner.supervision.control import MAX_MESSAGE, VERB_SINCE
from gpud.runner.supervision.stop import pass_on_signal
from gpud.runner.supervision.system import memory_file
from gpud.system.peer import Peer

# This covers a job that was started a moment ago, whose supervisor is not yet listening.
_TIMEOUT, _PAUSE = 20.0, 0.02
_CANNOT = {
    "time_limit": "its time limit cannot be changed",
    "signal": "gpud cannot send it a signal",
    "run": "no second command can run in it",
    "pause": "it cannot be paused",
    "lend": "it cannot lend its card",
    "resume": "it cannot be resumed",
}


class NoAnswer(GpudError):
    """A supervisor did not answer in time. It may still carry out the request."""


@dataclass(frozen=True)
class Control:
    """This sends requests to the supervisor of one attempt, and stands in for one that has died."""

    job: Job
    folder: AttemptFolder
    in_turn: asyncio.Lock
    """This keeps the job's time limits in the order in which they were committed."""

    def knows(self, verb: str) -> bool:
        """Return False if the job's supervisor is too old to know the verb."""
        order = self.folder.order()
        version = order.get("control", {}).get("version", 0)
        return not order or version >= VERB_SINCE[verb] or self._is_orphaned()

    def check(self, verb: str) -> None:
        if not self.knows(verb):
            raise Refused(
                f"job {self.job.id} was started by an earlier version of gpud, so {_CANNOT[verb]}\n"
                "The job runs on as before. This works for jobs that start after the upgrade."
            )

    def check_time_limit(self) -> None:
        """Refuse if a new limit would not hold. A job's record shows its end only afterwards."""
        self.check("time_limit")
        if self.folder.grace_ends_at() is not None or self.folder.outcome(None):
            raise self._is_ending("time_limit")

    async def send_time_limit(self) -> None:
        """Give the supervisor the job's time limit. Refuse if the job is already being stopped."""
        seconds = self.job.request.time_limit
        async with self.in_turn:
            await self.ask({"verb": "time_limit", "seconds": seconds})
            self.folder.note_time_limit(seconds)

    async def resend_time_limit(self) -> None:
        """Send the recorded limit, unless that would take time from the job."""
        if self.folder.limit_beyond(self.job.request.time_limit) is None:
            await self.send_time_limit()

    async def send_signal(self, number: int, key: str) -> None:
        result = await self.ask({"verb": "signal", "number": number, "key": key})
        if result == "orphaned" and self.folder.pause_record().step != "running":
            raise self._is_paused("signal")
        if result == "orphaned" and await asyncio.to_thread(self._signal_orphans, number):
            return
        if result != "done":
            raise Refused(
                f"{signal.Signals(number).name} was not sent, because no process of job "
                f"{self.job.id} has a handler for it\n"
                "If the job is still starting, try again. To end it, use `gpud cancel`."
            )

    async def run(self, second: SecondRun) -> None:
        """Have a second command started, which calls the waiting `gpud run`."""
        result = await self.ask({"verb": "run", "key": second.key}, second)
        if result == "too_many":
            raise OverLimit(
                f"job {self.job.id} already has {MAX_SECOND_COMMANDS} second commands, which is "
                "the limit: end one first"
            )
        if result == "cannot_fork":
            raise Refused("the box has no memory left for another process: try again")
        if result != "done":
            raise Refused(f"the supervisor of job {self.job.id} died, so {_CANNOT['run']}")

    async def ask(self, request: dict[str, Any], second: SecondRun | None = None) -> str:
        """Return the supervisor's result, or `orphaned` if the job runs on without one."""
        try:
            async with asyncio.timeout(_TIMEOUT):
                # A supervisor tells nobody when it begins to listen.
                while (result := await self._try(request, second)) == "starting":  # noqa: ASYNC110
                    await asyncio.sleep(_PAUSE)
        except TimeoutError:
            raise NoAnswer(f"the supervisor of job {self.job.id} does not answer") from None
        if result == "ending":
            raise self._is_ending(request["verb"])
        if result == "paused":
            raise self._is_paused(request["verb"])
        return result

    def _is_paused(self, verb: str) -> Refused:
        return Refused(
            f"job {self.job.id} is paused while a quick job has its card, so {_CANNOT[verb]}\n"
            f"Try again when it has resumed. `gpud show {self.job.id}` says when that will be."
        )

    def _is_ending(self, verb: str) -> Refused:
        return Refused(f"job {self.job.id} is ending, so {_CANNOT[verb]}")

    async def _try(self, request: dict[str, Any], second: SecondRun | None) -> str:
        self.check(request["verb"])
        if self._is_orphaned():
            return "orphaned" if self.folder.grace_ends_at() is None else "ending"
        if self.folder.outcome(None) or self.folder.is_withdrawn():
            return "ending"
        order, supervisor = self.folder.order(), self.folder.supervisor()
        if supervisor is None or not order:
            return "starting"
        with contextlib.ExitStack() as stack:
            files = []
            if second is not None:
                # A command and an environment can be too large for a message.
                own = json.dumps(second_order(self.job, order, second))
                for content in (own, serialised(second.context)):
                    files.append(memory_file("gpud-second-command", content.encode()))
                    stack.callback(os.close, files[-1])
            try:
                return await _exchange(order["control"]["address"], supervisor.pid, request, files)
            except (OSError, ValueError):
                return "starting"

    def _is_orphaned(self) -> bool:
        supervisor = self.folder.supervisor()
        died = supervisor is not None and not processes.is_alive(supervisor)
        return died and self.folder.outcome(None) is None

    def _signal_orphans(self, number: int) -> bool:
        assert self.job.attempt is not None
        orphans = Orphans(self.folder.leader(), self.job.uid, self.job.attempt.token)
        orphans.scan()
        return pass_on_signal(orphans.family(), number)


async def _exchange(address: str, pid: int, request: dict[str, Any], files: Sequence[int]) -> str:
    kind = socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK
    with socket.socket(socket.AF_UNIX, kind) as connection:
        connection.connect(address)
        # Once the supervisor has closed its socket, anyone can take the address.
        if Peer.of(connection).pid != pid:
            raise ConnectionRefusedError
        socket.send_fds(connection, [json.dumps(request).encode()], files)
        answer = await asyncio.get_running_loop().sock_recv(connection, MAX_MESSAGE)
    return str(json.loads(answer)["result"])
