"""This module turns the settings and the users' Unix groups into the planner's policy."""

import contextlib
import grp
import os
import pwd
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, replace
from math import inf

from gpud.config.sections import Config, UserSettings
from gpud.model.planning.policy import (
    BookingPolicy,
    IdlePolicy,
    MigPolicy,
    OutsidePolicy,
    Policy,
    PreemptiblePolicy,
    Prices,
    QuickPolicy,
    Quota,
)

Memberships = Mapping[str, Collection[str]]


def policy_of(
    config: Config, memberships: Memberships | None = None, now: float | None = None
) -> Policy:
    """Return the policy as it is `now`, without the sections whose `until` has passed."""
    now = time.time() if now is None else now
    config = replace(
        config, users=_in_force(config.users, now), groups=_in_force(config.groups, now)
    )
    groups, idle, prices = memberships or {}, config.idle, config.prices
    return Policy(
        quotas={
            user: _quota(config, config.users.get(user), groups.get(user, ()))
            for user in {*config.users, *groups}
        },
        default_quota=_quota(config, None, ()),
        half_life=config.scheduler.half_life,
        protect_after=config.scheduler.protect_after,
        protect_every=config.scheduler.protect_every,
        kill_grace=config.jobs.kill_grace,
        cardless_jobs=config.limits.cardless_jobs,
        waiting_jobs=config.limits.waiting_jobs,
        services=config.limits.services,
        outside=OutsidePolicy(*(getattr(config.outside, it.name) for it in fields(OutsidePolicy))),
        idle=IdlePolicy(
            after=idle.after,
            grace=idle.after / 4 if idle.grace is None else idle.grace,
            interactive=idle.interactive,
            batch=idle.batch,
        ),
        bookings=BookingPolicy(**vars(config.bookings)),
        preemptible=PreemptiblePolicy(**vars(config.preemptible)),
        mig=MigPolicy(config.mig.on_demand, config.mig.layouts or {}),
        budget_watts=config.power.budget_watts,
        model_weights=config.scheduler.model_weights or {},
        prices=Prices(prices.currency, prices.kwh, prices.rent_per_hour or {}),
        display_cards=config.gpus.display_cards,
        default_mem=config.limits.default_mem,
        quick=QuickPolicy(**vars(config.quick)),
    )


def next_lapse(config: Config, now: float) -> float:
    """Return when the next section's `until` passes, or infinity if none will."""
    ends = (section.until for section in (*config.users.values(), *config.groups.values()))
    return min((end for end in ends if end is not None and end > now), default=inf)


def look_up_groups(config: Config, users: Iterable[str]) -> dict[str, frozenset[str]]:
    """Return, for each user, their groups that the config names. This may block.

    A user who cannot be found is left out, as happens while LDAP is down.
    """
    if not config.groups:
        return {}
    gids, found = {}, {}
    for name in config.groups:
        with contextlib.suppress(KeyError, ValueError):
            gids[name] = grp.getgrnam(name).gr_gid
    for user in users:
        with contextlib.suppress(KeyError, ValueError, OSError):
            own = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
            found[user] = frozenset(name for name, gid in gids.items() if gid in own)
    return found


def report_groups(config: Config, user: str) -> list[str]:
    """Return the user's groups that the config names, or else the primary one. This may block."""
    return sorted(look_up_groups(config, [user]).get(user, ())) or [_primary_group(user)]


def _primary_group(user: str) -> str:
    try:
        return grp.getgrgid(pwd.getpwnam(user).pw_gid).gr_name
    except (KeyError, ValueError):
        return "unknown"


def _in_force(sections: Mapping[str, UserSettings], now: float) -> dict[str, UserSettings]:
    return {name: s for name, s in sections.items() if s.until is None or s.until > now}


def _until(
    config: Config, own: UserSettings | None, groups: Iterable[UserSettings]
) -> float | None:
    """Return when a user's bar ends or, if they are not barred, when their first section lapses."""
    sections = [*filter(None, [own]), *groups]
    bars = [section.until or inf for section in sections if section.max_gpus == 0]
    if config.limits.max_gpus == 0 and not (own and own.max_gpus):
        bars.append(inf)
    end = max(bars) if bars else min((section.until or inf for section in sections), default=inf)
    return None if end == inf else end


def _quota(config: Config, own: UserSettings | None, groups: Collection[str]) -> Quota:
    in_groups = {name: config.groups[name] for name in sorted(groups) if name in config.groups}

    def setting(name: str) -> float | None:
        """Return the user's own value, or else the most generous one among their groups."""
        theirs = filter(None, (getattr(group, name) for group in in_groups.values()))
        return getattr(own, name, None) or max(theirs, default=None)

    def cap(name: str) -> int | None:
        """Return the user's own cap, or else the one for everyone. A cap can be 0."""
        found: int | None = getattr(own, name, None)
        return getattr(config.limits, name) if found is None else found

    def group_caps(name: str) -> tuple[tuple[str, int], ...]:
        caps = ((group, getattr(settings, name)) for group, settings in in_groups.items())
        return tuple((group, cards) for group, cards in caps if cards is not None)

    longest = setting("max_time") or config.limits.max_time
    usual = setting("default_time") or config.limits.default_time
    return Quota(
        weight=setting("weight") or 1.0,
        max_gpus=cap("max_gpus"),
        default_time=min(filter(None, (usual, longest)), default=None),
        max_time=longest,
        group_caps=group_caps("max_gpus"),
        max_preemptible_gpus=cap("max_preemptible_gpus"),
        preemptible_group_caps=group_caps("max_preemptible_gpus"),
        until=_until(config, own, in_groups.values()),
    )
