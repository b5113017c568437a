"""Notices are kept until their user's next gpud command prints them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from gpud.model.jobs.notice import Notice

_MAX_UNREAD = 20


class Inbox:
    """The inbox holds each user's latest unread notices, oldest first."""

    def __init__(self, unread: Iterable[Notice]) -> None:
        self._unread: dict[str, list[Notice]] = {}
        for notice in unread:
            self.add(notice)

    def of(self, user: str) -> Sequence[Notice]:
        return self._unread.get(user, ())

    def add(self, notice: Notice) -> None:
        if unread := self.of(notice.user):
            # They are marked as read by their times, which a step of the clock must not reorder.
            notice = replace(notice, at=max(notice.at, unread[-1].at))
        self._unread[notice.user] = [*self.of(notice.user), notice][-_MAX_UNREAD:]

    def remove(self, user: str, texts: Collection[str]) -> None:
        self._unread[user] = [notice for notice in self.of(user) if notice.text not in texts]

    def mark_read(self, user: str, through: float) -> None:
        self._unread[user] = [notice for notice in self.of(user) if notice.at > through]
