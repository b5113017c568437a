"""This is the schema of a box's SQLite and a lab's PostgreSQL. A change needs a new migration.

Times are seconds since the epoch. A row's `revision` is that of the transaction that last wrote
it, by the counter of the database that it is in, so a reader can ask for what is new.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

hosts = Table(
    "hosts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("install_id", Text, nullable=False),
    Column("boot_id", Text, nullable=False),
    Column("booted_at", Double, nullable=False),
)

cards = Table(
    "cards",
    metadata,
    Column("host", Text, primary_key=True),
    Column("uuid", Text, primary_key=True),
    Column("record", JSON, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column(
        "id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    Column("revision", BigInteger, nullable=False),
    # Null for an offer.
    Column("host", Text),
    Column("origin", Text, nullable=False),
    # Whether it was submitted with --host.
    Column("sent", Boolean, nullable=False),
    Column("kind", Text, nullable=False),
    Column("user_name", Text, nullable=False),
    Column("uid", BigInteger, nullable=False),
    Column("submit_key", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("request", JSON, nullable=False),
    # Arguments and paths are bytes, in no particular encoding. Each argument ends in a NUL.
    Column("command", LargeBinary, nullable=False),
    Column("cwd", LargeBinary),
    Column("log", LargeBinary),
    Column("private_log", Boolean, nullable=False),
    Column("spool", Text),
    Column("parent_id", BigInteger),
    Column("caller", Text),
    Column("options", JSON, nullable=False),
    Column("sweep", JSON(none_as_null=True)),
    Column("task", JSON(none_as_null=True)),
    Column("booking", JSON(none_as_null=True)),
    Column("submitted_at", Double, nullable=False),
    Column("state", Text, nullable=False),
    Column("queued_at", Double, nullable=False),
    Column("first_wait", Double),
    Column("blocked", Boolean, nullable=False),
    Column("held_by", Text),
    Column("restarts", Integer, nullable=False),
    Column("retries_used", Integer, nullable=False),
    Column("not_before", Double),
    Column("setback", JSON(none_as_null=True)),
    Column("attempt_token", Text),
    Column("end_state", Text),
    Column("reason_code", Text),
    Column("reason", Text),
    Column("finished_at", Double),
    Column("exit_code", Integer),
    Column("signal", Integer),
    Column("cards_used", Integer),
    Column("code_changed", Boolean, nullable=False),
    Column("follows_away", Boolean, nullable=False),
    Column("rerun_of", BigInteger),
    Column("requeues", Integer, nullable=False, server_default="0"),
    # Null for a job that nobody has changed since its submit.
    Column("events", JSON(none_as_null=True)),
    # These are set only in a lab's database. See RemoteLocation in model/jobs/job.py.
    Column("environment", Text),
    Column("claim", Double),
    Column("cancelled_by", Text),
    Column("cancel_note", Text),
    Index("ix_jobs_finished_at", "finished_at"),
    Index("ix_jobs_user_finished_at", "user_name", "finished_at"),
    Index("ix_jobs_submit_key", "user_name", "submit_key"),
    Index("ix_jobs_revision", "revision"),
)
# The migrations make these partial on PostgreSQL too. To say so here would import its dialect.
for _column in (jobs.c.environment, jobs.c.claim, jobs.c.rerun_of):
    Index(f"ix_jobs_{_column.name}", _column, sqlite_where=_column.is_not(None))

attempts = Table(
    "attempts",
    metadata,
    Column("token", Text, primary_key=True),
    Column("job_id", BigInteger, ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("boot_id", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("port", Integer),
    # Set for an attempt after which its job was queued again. The last one ends with the job.
    Column("ended_at", Double),
    # Null for an attempt that has neither lent its card nor had the discount for offering it.
    Column("lending", JSON(none_as_null=True)),
    # Set together with `ended_at`, so that a report can add up running times.
    Column("paused_for", Double),
    Index("ix_attempts_job_id", "job_id"),
)

grants = Table(
    "grants",
    metadata,
    Column(
        "attempt_token", Text, ForeignKey("attempts.token", ondelete="CASCADE"), primary_key=True
    ),
    Column("device_uuid", Text, primary_key=True),
    Column("card_uuid", Text, nullable=False),
    Column("card_index", Integer, nullable=False),
    Column("model", Text, nullable=False),
    Column("profile", Text),
    Column("fraction", Double, nullable=False),
    Column("device_memory", BigInteger, nullable=False),
    Column("memory", BigInteger, nullable=False),
    Column("parent_id", BigInteger),
    Column("rate", Double, nullable=False),
)

# These are the notices that their users have yet to read.
notices = Table(
    "notices",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("host", Text, nullable=False),
    Column("user_name", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("job_id", BigInteger, nullable=False),
    Column("text", Text, nullable=False),
)

# Append-only, and never pruned.
usage = Table(
    "usage",
    metadata,
    Column("id", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Column("host", Text, nullable=False),
    Column("user_name", Text, nullable=False),
    Column("job_id", BigInteger),
    Column("cards", Double, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, nullable=False),
    Index("ix_usage_revision", "revision"),
)

# The running totals of `usage`, so that a start need not read it.
accounts = Table(
    "accounts",
    metadata,
    Column("install_id", Text, primary_key=True),
    Column("user_name", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Column("host", Text, nullable=False),
    Column("total", Double, nullable=False),
    Column("decayed", Double, nullable=False),
    Column("as_of", Double, nullable=False),
)

# Who was on which card, and what was measured there. Never pruned.
spans = Table(
    "spans",
    metadata,
    Column("id", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Column("host", Text, nullable=False),
    Column("tenure", Text, nullable=False),
    Column("holder", Text, nullable=False),
    Column("user_name", Text),
    Column("job_id", BigInteger),
    Column("card_uuid", Text, nullable=False),
    Column("card_index", Integer, nullable=False),
    Column("model", Text, nullable=False),
    Column("fraction", Double, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, nullable=False),
    Column("idle", Double, nullable=False),
    Column("rated", Double, nullable=False),
    Column("busy", Double, nullable=False),
    Column("energy", Double),
    Column("peak_memory", BigInteger),
    Index("ix_spans_ended_at", "ended_at"),
    Index("ix_spans_job_id", "job_id"),
    Index("ix_spans_revision", "revision"),
)

# Each job's `UsageHistory`, as JSON. It is apart from `jobs`, so that no list of jobs reads it.
# A foreign key would keep `pg_restore --clean` from replacing `jobs` with a backup of schema 0001.
histories = Table(
    "histories",
    metadata,
    Column(
        "job_id",
        BigInteger().with_variant(Integer, "sqlite"),
        primary_key=True,
        autoincrement=False,
    ),
    Column("revision", BigInteger, nullable=False),
    Column("record", Text, nullable=False),
    Index("ix_histories_revision", "revision"),
)

# The rest are used only in a lab's database.
members = Table(
    "members",
    metadata,
    Column("install_id", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    # The revision of the box's own database up to which this one has a copy.
    Column("published", BigInteger, nullable=False),
    Column("seat", Text, nullable=False),
    # 0 while its gpud is known not to run.
    Column("heartbeat", Double, nullable=False),
    Column("seen_at", Double, nullable=False),
    Column("portrait", Text),
    # The newest schema that its gpud can use. A gpud that knows only 0001 leaves this null.
    Column("known_schema", Text),
)
"""A row is one box.

Its `seat` is the boot and folder that its database is used from, which a copy does not share. Its
`portrait` is its `BoxStatus`, as JSON.
"""

environments = Table(
    "environments",
    metadata,
    Column("name", Text, primary_key=True),
    # This is a column of its own, so that a box can look for the program without reading the rest.
    Column("search_path", LargeBinary, nullable=False),
    Column("context", Text, nullable=False),
)

# One box asks another to change or signal its jobs. See store/lab/box_requests.py.
box_requests = Table(
    "box_requests",
    metadata,
    Column("key", Text, primary_key=True),
    Column("host", Text, nullable=False),
    # By the clock of the database, as the boxes' own clocks may differ.
    Column("expires_at", Double, nullable=False),
    Column("body", Text, nullable=False),
    Column("taken", Boolean, nullable=False),
    Column("answer", Text),
)
