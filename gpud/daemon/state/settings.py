"""The settings that are in force are kept here."""

import asyncio
import contextlib
import os
import time
from collections.abc import Collection, Iterable
from dataclasses import replace

from gpud.config import Config
from gpud.config.accounts import DeletedAccounts
from gpud.config.policy import look_up_groups, next_lapse, policy_of
from gpud.config.secrets import read_secrets
from gpud.model.jobs.job import Job
from gpud.model.planning.policy import Policy

# After this the last known groups are used, so that a hung directory service delays nothing.
_LOOK_UP_TIMEOUT = 5.0


class Settings:
    """This holds the config. Each part reads it on every use, so a reload reaches them all."""

    def __init__(self, config: Config) -> None:
        self._groups: dict[str, frozenset[str]] = {}
        self._accounts = DeletedAccounts()
        self._deleted: frozenset[str] = frozenset()
        self.file: str | None = None
        self.error: str | None = None
        """Why the file was rejected, for as long as older settings are in force."""
        self.replace(config)

    def replace(self, config: Config) -> None:
        """Use a new config. If a secret cannot be read, raise ConfigError and change nothing."""
        self.secrets = read_secrets(config)
        self.current = config
        self._make_policy()

    @property
    def policy(self) -> Policy:
        """Return the policy, which changes by itself when a section's `until` passes."""
        if not self._made_at <= time.time() < self._lapses_at:
            self._make_policy()
        return self._policy

    async def look_up_groups(self, users: Collection[str]) -> None:
        if not self.current.groups:
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_UP_TIMEOUT):
                self._groups |= await asyncio.to_thread(look_up_groups, self.current, users)
        self._make_policy()

    async def look_up_owners(self, bookings: Iterable[Job]) -> None:
        """Find out which of these bookings' owners have had their accounts deleted."""
        # The daemon's own uid needs no account, as in a container.
        users = {job.user for job in bookings if job.uid != os.geteuid()}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_UP_TIMEOUT):
                self._deleted = await asyncio.to_thread(
                    self._accounts.among, users, time.monotonic()
                )
        self._make_policy()

    def _make_policy(self) -> None:
        now = time.time()
        policy = policy_of(self.current, self._groups, now)
        self._policy = replace(policy, deleted_users=self._deleted)
        self._made_at, self._lapses_at = now, next_lapse(self.current, now)
