"""This module lets a box join its lab, send heartbeats with its status, and be forgotten."""

import json
import math

import msgspec
from sqlalchemy import Connection, Double, cast, extract, func, select

from gpud.model.errors import NotFound, Refused, StorageError
from gpud.model.formats.quantities import format_duration
from gpud.model.planning.lab import BoxStatus, Contact, Member
from gpud.model.reason import Reason
from gpud.model.usage.records import SavedState
from gpud.store import counting, rows
from gpud.store.lab import restores, revisions
from gpud.store.lab.identity import BOX_FORGOTTEN, DuplicateBox, member_row_of
from gpud.store.lab.offers import drop_unused_environments
from gpud.store.lab.publish import upsert
from gpud.store.tables import accounts, jobs, members, spans, usage

NOW = cast(extract("epoch", func.clock_timestamp()), Double)
_CONTACTS = select(members.c.name, NOW - members.c.seen_at, members.c.heartbeat)


def join_lab(
    db: Connection, me: Member, last_id: int, seen: int | None = None, *, create: bool = True
) -> list[int] | None:
    """Join the lab. After a restore, return the offers that were held, and otherwise None.

    This runs at every connection, so that it also repairs a database that was restored or replaced.
    """
    revisions.prepare(db, create=create)
    held = restores.hold_if_restored(db, seen)
    _register(db, me, last_id)
    return held


def _register(db: Connection, me: Member, last_id: int) -> None:
    revision = revisions.begin_writing(db)
    counting.raise_to(db, counting.JOB_ID, last_id)
    everyone = db.execute(select(members.c.install_id, members.c.name, members.c.seat))
    others = {row.install_id: row for row in everyone}
    previous = others.pop(me.install_id, None)
    if (
        previous is not None
        and previous.seat != me.seat
        and (left := contacts(db)[previous.name].left) > 0
    ):
        raise DuplicateBox(
            f"{previous.name} is already in the lab with the same database as this box\n"
            "If this box is a copy of that one, delete lab.db* from this box's state folder. "
            f"If it is that box after a crash, start gpud again in {_rounded_up(left)}"
        )
    if me.name in (row.name for row in others.values()):
        raise StorageError(
            f"the lab has another box named {me.name}: set another name in [cluster] host. "
            f"If this box replaces that one, run `sudo gpud forget {me.name}` on another box"
        )
    row = {"name": me.name, "seat": me.seat}
    if previous is None:
        new = {"install_id": me.install_id, "published": 0, "heartbeat": 0, "seen_at": NOW}
        db.execute(members.insert().values(row | new))
        return
    db.execute(members.update().filter_by(install_id=me.install_id).values(row))
    if (old := previous.name) != me.name:
        db.execute(jobs.update().filter_by(origin=old).values(origin=me.name, revision=revision))
        for table in (jobs, usage, accounts, spans):
            db.execute(table.update().filter_by(host=old).values(host=me.name, revision=revision))


def carry_over_usage(db: Connection, me: Member, former: SavedState) -> None:
    """Copy the usage totals that a box had before it joined the lab.

    They stay under the id of the database that they come from, so they count only once.
    """
    stamp = {"install_id": former.install_id, "host": me.name}
    totals = [
        msgspec.to_builtins(account) | stamp | {"user_name": user}
        for user, account in former.accounts.items()
    ]
    upsert(db, accounts, totals, revisions.begin_writing(db))


def send_heartbeat(db: Connection, me: Member, status: BoxStatus) -> None:
    """Record a heartbeat, with the status that the other boxes show and plan from."""
    own = members.update().where(member_row_of(me), members.c.name == me.name)
    described = json.dumps(msgspec.to_builtins(status))
    update = own.values(seen_at=NOW, heartbeat=me.heartbeat, portrait=described)
    if not db.execute(update).rowcount:
        raise StorageError(BOX_FORGOTTEN)


def sign_off(db: Connection, me: Member) -> None:
    """Record that this box has stopped, so that the others need not wait ten heartbeats."""
    db.execute(members.update().where(member_row_of(me)).values(seen_at=NOW, heartbeat=0))


def contacts(db: Connection) -> dict[str, Contact]:
    return {name: Contact(*rest) for name, *rest in db.execute(_CONTACTS)}


def box_statuses(db: Connection, me: Member) -> dict[str, BoxStatus]:
    """Return the status of each other box. One that this gpud cannot read is left out."""
    found, others = {}, select(members.c.name, members.c.portrait).where(members.c.name != me.name)
    for name, described in db.execute(others):
        try:
            found[name] = msgspec.convert(json.loads(described), BoxStatus, str_keys=True)
        except (ValueError, TypeError, RecursionError):
            continue
    return found


def forget(db: Connection, name: str, by: str, now: float) -> int:
    """Take a box out of the lab, and return how many unfinished jobs it had.

    They are marked as lost. If the box ever comes back, it publishes their real states.
    """
    revision = revisions.begin_writing(db)
    if (contact := contacts(db).get(name)) is None:
        raise NotFound(f"the lab has no box named {name}: see `gpud status`")
    if contact.left > 0:
        raise Refused(
            f"{name} is still in contact with the lab: stop its gpud first. If it has just died, "
            f"try again in {_rounded_up(contact.left)}"
        )
    db.execute(members.delete().filter_by(name=name))
    lost = rows.lost_row(Reason("host_forgotten", f"its box was taken out of the lab by {by}"), now)
    lost |= {"claim": None, "environment": None, "revision": revision}
    count = db.execute(jobs.update().filter_by(host=name, finished_at=None).values(lost)).rowcount
    drop_unused_environments(db)
    return count


def _rounded_up(seconds: float) -> str:
    return format_duration(math.ceil(seconds))
