"""The boxes of a lab: joining, heartbeats and portraits, and being forgotten."""

import json

import msgspec
from sqlalchemy import Connection, Double, cast, extract, func, select

from gpud.model.books import Saved
from gpud.model.errors import NotFound, Refused, StorageError
from gpud.model.lab import SILENT_BEATS, Contact, Member, Portrait
from gpud.model.state import State
from gpud.store import counting
from gpud.store.lab import revisions
from gpud.store.lab.offers import drop_unused_environments
from gpud.store.lab.publish import upsert
from gpud.store.tables import accounts, jobs, members, spans, usage

_NOW = cast(extract("epoch", func.clock_timestamp()), Double)
_CONTACTS = select(members.c.name, _NOW - members.c.seen_at, members.c.heartbeat)


def enrol(db: Connection, me: Member, last_id: int) -> None:
    """At every connection, so that it also mends a database that was restored or replaced."""
    revisions.prepare(db)
    revision = revisions.begin_writing(db)
    counting.raise_to(db, counting.JOB_ID, last_id)
    names = {
        row.install_id: row.name for row in db.execute(select(members.c.install_id, members.c.name))
    }
    was = names.pop(me.install_id, None)
    if me.name in names.values():
        raise StorageError(
            f"the lab has another box named {me.name}: set [cluster] host or, "
            f"if this one replaces it, run `sudo gpud forget {me.name}` on a third"
        )
    row = {"name": me.name, "heartbeat": me.heartbeat}
    if was is None:
        new = {"install_id": me.install_id, "published": 0, "seen_at": _NOW}
        db.execute(members.insert().values(row | new))
        return
    db.execute(members.update().filter_by(install_id=me.install_id).values(row))
    if was != me.name:
        db.execute(jobs.update().filter_by(origin=was).values(origin=me.name, revision=revision))
        for table in (jobs, usage, accounts, spans):
            db.execute(table.update().filter_by(host=was).values(host=me.name, revision=revision))


def carry_over(db: Connection, me: Member, former: Saved) -> None:
    """The totals stay under the id of the books that they come from, so they count only once."""
    stamp = {"install_id": former.install_id, "host": me.name}
    totals = [
        msgspec.to_builtins(account) | stamp | {"user_name": user}
        for user, account in former.accounts.items()
    ]
    upsert(db, accounts, totals, revisions.begin_writing(db))


def beat(db: Connection, me: Member, portrait: Portrait) -> None:
    own = members.update().filter_by(install_id=me.install_id, name=me.name)
    described = json.dumps(msgspec.to_builtins(portrait))
    if not db.execute(own.values(seen_at=_NOW, portrait=described)).rowcount:
        raise StorageError("the lab's database has forgotten this box, which joins it again")


def contacts(db: Connection) -> dict[str, Contact]:
    return {name: Contact(*rest) for name, *rest in db.execute(_CONTACTS)}


def portraits(db: Connection, me: Member) -> dict[str, Portrait]:
    """One that this gpud cannot read is left out."""
    found, others = {}, select(members.c.name, members.c.portrait).where(members.c.name != me.name)
    for name, described in db.execute(others):
        try:
            found[name] = msgspec.convert(json.loads(described), Portrait)
        except (ValueError, TypeError, RecursionError):
            continue
    return found


def forget(db: Connection, name: str, by: str, now: float) -> int:
    """Returns how many jobs it had. If it ever comes back, it publishes the truth about them."""
    revision = revisions.begin_writing(db)
    if (contact := contacts(db).get(name)) is None:
        raise NotFound(f"the lab has no box named {name}: see `gpud status`")
    if contact.silence < SILENT_BEATS * contact.heartbeat:
        raise Refused(f"{name} is in contact: stop its gpud first")
    db.execute(members.delete().filter_by(name=name))
    lost = {
        **dict.fromkeys(("state", "end_state"), State.LOST),
        **dict.fromkeys(("claim", "environment")),
        "reason_code": "host_forgotten",
        "reason": f"its box was taken out of the lab by {by}",
        "finished_at": now,
        "revision": revision,
    }
    count = db.execute(jobs.update().filter_by(host=name, finished_at=None).values(lost)).rowcount
    drop_unused_environments(db)
    return count
