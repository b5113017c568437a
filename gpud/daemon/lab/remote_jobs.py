"""This is what the services need from the lab: ids, and jobs that are not on this box."""

from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, Protocol

from gpud.daemon.lab.mirror import Mirror
from gpud.daemon.state.database import Database, Reader
from gpud.model.edits import BoxRequest
from gpud.model.errors import Refused
from gpud.model.jobs.job import Job, JobEvent, User
from gpud.model.options import ANY_HOST
from gpud.model.submission import Context


class RemoteJobs(Protocol):
    """`OutgoingJobs` does this work in a lab, and `NoRemoteJobs` on a box that is in none."""

    in_lab: bool
    mirror: Mirror
    read: Reader
    """This reads the records of finished jobs from every box."""

    async def catch_up(self, *, statuses: bool = False) -> None:
        """Bring the mirror's jobs up to date, and with `statuses` the other boxes' cards too."""

    def destination(self, host: str | None) -> str | None:
        """Return where a job with this --host is to be sent, or None if it stays on this box."""

    async def take_ids(self, count: int) -> int | None:
        """Return the first of `count` new job ids, or None if this box counts its own."""

    async def earlier_offer(self, user: User, key: str) -> Job | None:
        """Return the job that a submit with this key has already sent, if there is one."""

    def admit(self, drafts: Sequence[Job]) -> None:
        """Refuse jobs that are about to be sent, if no box could ever run them."""

    async def offer(self, jobs: Sequence[Job], context: Context) -> Job:
        """Send the jobs, wait a moment for a box with room to start the first, and return it."""

    async def cancel(self, event: JobEvent, jobs: Sequence[Job]) -> None:
        """Cancel jobs that no box has yet, or ask the boxes that have them to."""

    async def amend(self, jobs: Sequence[Job], change: Callable[[Job], Job]) -> None:
        """Change jobs that no box has yet."""

    async def replace_offers(self, before: Mapping[int, Job], after: Sequence[Job]) -> None:
        """Change all of these jobs, or none if one is no longer the offer that it was `before`."""

    async def ask(self, host: str, request: BoxRequest) -> None:
        """Have another box change or signal its jobs, or raise its refusal."""

    async def forget(self, user: User, host: str) -> int:
        """Take a box out of the lab, and return how many unfinished jobs were lost with it."""


class NoRemoteJobs:
    """A box that is in no lab has an empty mirror, and refuses what needs other boxes."""

    in_lab = False

    def __init__(self, database: Database) -> None:
        self._host = database.host
        self.mirror = Mirror(database.host, error=None)
        self.read: Reader = database.read

    async def catch_up(self, *, statuses: bool = False) -> None:
        """The mirror is always up to date."""

    def destination(self, host: str | None) -> None:
        if host not in (None, self._host, ANY_HOST):
            self._refuse(": leave out --host")

    async def take_ids(self, count: int) -> None:
        return None

    async def earlier_offer(self, user: User, key: str) -> None:
        return None

    def admit(self, drafts: Sequence[Job]) -> None:
        self._refuse()

    async def offer(self, jobs: Sequence[Job], context: Context) -> Job:
        self._refuse()

    async def cancel(self, event: JobEvent, jobs: Sequence[Job]) -> None:
        self._refuse()

    async def amend(self, jobs: Sequence[Job], change: Callable[[Job], Job]) -> None:
        self._refuse()

    async def replace_offers(self, before: Mapping[int, Job], after: Sequence[Job]) -> None:
        self._refuse()

    async def ask(self, host: str, request: BoxRequest) -> None:
        self._refuse()

    async def forget(self, user: User, host: str) -> int:
        self._refuse()

    def _refuse(self, advice: str = "") -> NoReturn:
        raise Refused(f"{self._host} is not in a lab of several boxes{advice}")
