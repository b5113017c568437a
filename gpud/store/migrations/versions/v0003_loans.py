"""Loans, and jobs' events. The columns are added only if missing, as a `downgrade` keeps them."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_jobs = sa.table("jobs", *map(sa.column, ("id", "kind", "state", "end_state", "attempt_token")))
_grants = sa.table("grants", *map(sa.column, ("attempt_token", "device_uuid", "parent_id")))


def upgrade() -> None:
    if "events" not in {column["name"] for column in sa.inspect(op.get_bind()).get_columns("jobs")}:
        op.add_column("jobs", sa.Column("events", sa.JSON(none_as_null=True)))
        op.add_column("jobs", sa.Column("cancel_note", sa.Text))
    present = {column["name"] for column in sa.inspect(op.get_bind()).get_columns("attempts")}
    if "lending" not in present:
        op.add_column("attempts", sa.Column("lending", sa.JSON(none_as_null=True)))
        op.add_column("attempts", sa.Column("paused_for", sa.Double))
        return
    lenders = sa.select(_jobs.c.id).where(_jobs.c.kind == "job")
    op.execute(_grants.update().where(_grants.c.parent_id.in_(lenders)).values(parent_id=None))


def downgrade() -> None:
    """Remove nothing, so that nothing is lost. An older gpud ignores the new columns.

    It cannot read the state `paused`, and refuses two grants of one card. So a lender counts as
    running until its supervisor resumes it, and its borrower's grant is put inside its own.
    """
    paused, db = _jobs.c.state == "paused", op.get_bind()
    held = sa.select(_jobs.c.id, _grants.c.device_uuid).where(
        paused, _grants.c.attempt_token == _jobs.c.attempt_token
    )
    others = sa.select(_jobs.c.attempt_token).where(_jobs.c.state.in_(("running", "stopping")))
    for lender, device in db.execute(held).all():
        borrowed = _grants.c.device_uuid == device, _grants.c.attempt_token.in_(others)
        db.execute(_grants.update().where(*borrowed).values(parent_id=lender))
    state = sa.case((_jobs.c.end_state.is_(None), "running"), else_="stopping")
    db.execute(_jobs.update().where(paused).values(state=state))
