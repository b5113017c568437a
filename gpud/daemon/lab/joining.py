"""A box has two SQLite files: one for its time alone, and one for its time in a lab."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from gpud.daemon.lab import clone_check
from gpud.daemon.state.database import Database
from gpud.model.errors import Refused
from gpud.model.formats.quantities import count, format_ids
from gpud.model.planning.lab import Member
from gpud.model.usage.records import SavedState
from gpud.runner.processes import boot_id, current_boot
from gpud.store.archive import Archive
from gpud.store.store import Store

_ALONE, _JOINED = "gpud.db", "lab.db"


@contextlib.asynccontextmanager
async def open_database(
    state: Path, host: str, url: str | None, heartbeat: float
) -> AsyncIterator[tuple[Database, Archive | None]]:
    """Yield the database to use and, in a lab, the read-only archive from before the join."""
    used, unused = (_ALONE, _JOINED) if url is None else (_JOINED, _ALONE)
    if url is not None:
        clone_check.require_own(state)
    with contextlib.ExitStack() as stack:
        other = saved = None
        if (state / unused).exists():
            other = stack.enter_context(contextlib.closing(Store(state / unused, host)))
            saved = _require_idle(other, joining=url is not None)
        database = stack.enter_context(contextlib.closing(Database(state / used, host)))
        database.store.skip_ids(saved.last_id if saved else 0)
        if url is not None and not database.card_records:
            # This is its first start in the lab. Later ones do not need the lab to answer.
            await _enrol(
                database.store, member(state, host, database.install_id, heartbeat), url, saved
            )
            clone_check.make_own(state)
            database.card_records = saved.cards if saved else ()
            database.store.save_cards(database.card_records)
        yield database, other.archive if other and url else None


async def join(state: Path, host: str, url: str, heartbeat: float) -> SavedState | None:
    """Carry over the usage from the box's time alone, and return that time's records.

    This can be repeated. A daemon may be running, perhaps an older one, so no file is upgraded.
    """
    former = None
    if (state / _ALONE).exists():
        with contextlib.closing(Store(state / _ALONE, host, upgrade=False)) as alone:
            former = _require_idle(alone, joining=True)
    with contextlib.closing(Store(state / _JOINED, host, upgrade=False)) as joined:
        saved = joined.peek() or joined.load(current_boot())
        joined.last_id = max(joined.last_id, former.last_id if former else 0)
        await _enrol(joined, member(state, host, saved.install_id, heartbeat), url, former)
    clone_check.make_own(state)
    return former


def member(state: Path, host: str, install_id: str, heartbeat: float) -> Member:
    return Member(host, install_id, heartbeat, seat=f"{boot_id()}/{state.stat().st_ino}")


async def _enrol(joined: Store, me: Member, url: str, former: SavedState | None) -> None:
    # A box that is in no lab does without these, and without SQLAlchemy's code for PostgreSQL.
    from gpud.daemon.lab.sync import call_timeout
    from gpud.store.lab import members
    from gpud.store.lab.link import Link

    with contextlib.closing(Link(url, call_timeout(me))) as link:
        await link.call(members.join_lab, me, joined.last_id)
        if former is not None:
            await link.call(members.carry_over_usage, me, former)


def _require_idle(store: Store, *, joining: bool) -> SavedState | None:
    if (saved := store.peek()) is not None and saved.live:
        jobs = count(len(saved.live), "unfinished job")
        ids = format_ids(job.id for job in saved.live)
        setting = "without" if joining else "with"
        raise Refused(
            f"this box cannot {'join a' if joining else 'leave its'} lab with {jobs} ({ids[:60]})\n"
            f"Run gpud {setting} [cluster] database_url until they end, or `gpud cancel` them"
        )
    return saved
