"""Jobs with their attempts and grants, usage, spans, notices, the cards, and a lab's boxes."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ROW_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    _hosts()
    _jobs()
    _grants()
    _usage()
    _notices()
    _spans()
    _lab()


def _hosts() -> None:
    op.create_table(
        "hosts",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("install_id", sa.Text, nullable=False),
        sa.Column("boot_id", sa.Text, nullable=False),
        sa.Column("booted_at", sa.Double, nullable=False),
    )
    op.create_table(
        "cards",
        sa.Column("host", sa.Text, primary_key=True),
        sa.Column("uuid", sa.Text, primary_key=True),
        sa.Column("record", sa.JSON, nullable=False),
    )


def _jobs() -> None:
    counters = op.create_table(
        "counters",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(counters, [{"name": name, "value": 0} for name in ("job_id", "revision")])
    op.create_table(
        "jobs",
        sa.Column("id", _ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("host", sa.Text),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("sent", sa.Boolean, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("uid", sa.BigInteger, nullable=False),
        sa.Column("submit_key", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("request", sa.JSON, nullable=False),
        sa.Column("command", sa.LargeBinary, nullable=False),
        sa.Column("cwd", sa.LargeBinary),
        sa.Column("log", sa.LargeBinary),
        sa.Column("private_log", sa.Boolean, nullable=False),
        sa.Column("spool", sa.Text),
        sa.Column("parent_id", sa.BigInteger),
        sa.Column("caller", sa.Text),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("sweep", sa.JSON),
        sa.Column("task", sa.JSON),
        sa.Column("booking", sa.JSON),
        sa.Column("submitted_at", sa.Double, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("queued_at", sa.Double, nullable=False),
        sa.Column("first_wait", sa.Double),
        sa.Column("blocked", sa.Boolean, nullable=False),
        sa.Column("held_by", sa.Text),
        sa.Column("restarts", sa.Integer, nullable=False),
        sa.Column("retries_used", sa.Integer, nullable=False),
        sa.Column("not_before", sa.Double),
        sa.Column("setback", sa.JSON),
        sa.Column("attempt_token", sa.Text),
        sa.Column("end_state", sa.Text),
        sa.Column("reason_code", sa.Text),
        sa.Column("reason", sa.Text),
        sa.Column("finished_at", sa.Double),
        sa.Column("exit_code", sa.Integer),
        sa.Column("signal", sa.Integer),
        sa.Column("cards_used", sa.Integer),
        sa.Column("code_changed", sa.Boolean, nullable=False),
        sa.Column("follows_away", sa.Boolean, nullable=False),
        sa.Column("environment", sa.Text),
        sa.Column("claim", sa.Double),
        sa.Column("cancelled_by", sa.Text),
    )
    op.create_index("ix_jobs_finished_at", "jobs", ["finished_at"])
    op.create_index("ix_jobs_user_finished_at", "jobs", ["user_name", "finished_at"])
    op.create_index("ix_jobs_submit_key", "jobs", ["user_name", "submit_key"])
    op.create_index("ix_jobs_revision", "jobs", ["revision"])
    for name in ("environment", "claim"):
        given = sa.text(f"{name} IS NOT NULL")
        op.create_index(
            f"ix_jobs_{name}", "jobs", [name], sqlite_where=given, postgresql_where=given
        )


def _grants() -> None:
    job = sa.ForeignKey("jobs.id", ondelete="CASCADE")
    op.create_table(
        "attempts",
        sa.Column("token", sa.Text, primary_key=True),
        sa.Column("job_id", sa.BigInteger, job, nullable=False),
        sa.Column("boot_id", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("port", sa.Integer),
        sa.Column("ended_at", sa.Double),
    )
    op.create_index("ix_attempts_job_id", "attempts", ["job_id"])
    attempt = sa.ForeignKey("attempts.token", ondelete="CASCADE")
    op.create_table(
        "grants",
        sa.Column("attempt_token", sa.Text, attempt, primary_key=True),
        sa.Column("device_uuid", sa.Text, primary_key=True),
        sa.Column("card_uuid", sa.Text, nullable=False),
        sa.Column("card_index", sa.Integer, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("profile", sa.Text),
        sa.Column("fraction", sa.Double, nullable=False),
        sa.Column("device_memory", sa.BigInteger, nullable=False),
        sa.Column("memory", sa.BigInteger, nullable=False),
        sa.Column("parent_id", sa.BigInteger),
        sa.Column("rate", sa.Double, nullable=False),
    )


def _notices() -> None:
    op.create_table(
        "notices",
        sa.Column("id", _ROW_ID, primary_key=True),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("job_id", sa.BigInteger, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )


def _usage() -> None:
    op.create_table(
        "usage",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("job_id", sa.BigInteger),
        sa.Column("cards", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double, nullable=False),
    )
    op.create_index("ix_usage_revision", "usage", ["revision"])
    op.create_table(
        "accounts",
        sa.Column("install_id", sa.Text, primary_key=True),
        sa.Column("user_name", sa.Text, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("total", sa.Double, nullable=False),
        sa.Column("decayed", sa.Double, nullable=False),
        sa.Column("as_of", sa.Double, nullable=False),
    )


def _spans() -> None:
    op.create_table(
        "spans",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("tenure", sa.Text, nullable=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("user_name", sa.Text),
        sa.Column("job_id", sa.BigInteger),
        sa.Column("card_uuid", sa.Text, nullable=False),
        sa.Column("card_index", sa.Integer, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("fraction", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double, nullable=False),
        sa.Column("idle", sa.Double, nullable=False),
        sa.Column("rated", sa.Double, nullable=False),
        sa.Column("busy", sa.Double, nullable=False),
        sa.Column("energy", sa.Double),
        sa.Column("peak_memory", sa.BigInteger),
    )
    op.create_index("ix_spans_ended_at", "spans", ["ended_at"])
    op.create_index("ix_spans_job_id", "spans", ["job_id"])
    op.create_index("ix_spans_revision", "spans", ["revision"])


def _lab() -> None:
    op.create_table(
        "members",
        sa.Column("install_id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("published", sa.BigInteger, nullable=False),
        sa.Column("seat", sa.Text, nullable=False),
        sa.Column("heartbeat", sa.Double, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Column("portrait", sa.Text),
    )
    op.create_table(
        "environments",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("search_path", sa.LargeBinary, nullable=False),
        sa.Column("context", sa.Text, nullable=False),
    )
