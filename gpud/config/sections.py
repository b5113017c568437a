"""This module lists every setting with its default. config.example.toml explains each one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from gpud.config import values
from gpud.config.values import Address
from gpud.model.formats.quantities import DAY, GIB, HOUR, MINUTE
from gpud.model.jobs.notice import Event
from gpud.model.planning.policy import QuickPolicy

T = TypeVar("T")
# These defaults also stand for another box of the lab whose gpud is too old to report them.
_QUICK = QuickPolicy()


def _setting(default: T, parse: Callable[[object], T], *, secret: bool = False) -> T:
    return field(default=default, repr=not secret, metadata={"parse": parse})


@dataclass(frozen=True)
class Server:
    """The [server] section says where the daemon listens and keeps its state."""

    listen: Address = _setting(Address("127.0.0.1", 19835), values.parse_address)
    socket: str | None = _setting(None, values.path)
    state_dir: str | None = _setting(None, values.path)
    admin_group: str | None = _setting(None, values.text)
    web_page: bool = _setting(True, values.flag)
    token: str | None = _setting(None, values.token, secret=True)
    token_file: str | None = _setting(None, values.secret_file)
    tls_cert: str | None = _setting(None, values.path)
    tls_key: str | None = _setting(None, values.path)


@dataclass(frozen=True)
class Gpus:
    """The [gpus] section says how the cards are read, and when one is withheld from jobs."""

    poll_interval: float = _setting(2.0, values.duration(minimum=0.1))
    timeout: float = _setting(10.0, values.duration(minimum=0.5))
    max_temperature: float = _setting(90.0, values.positive_number)
    display_cards: frozenset[str] = _setting(frozenset(), values.cards_or_models)


@dataclass(frozen=True)
class Mig:
    """The [mig] section says which cards gpud cuts into slices, and how."""

    on_demand: frozenset[str] = _setting(frozenset(), values.cards)
    layouts: Mapping[str, tuple[str, ...]] | None = _setting(None, values.layouts)


@dataclass(frozen=True)
class Power:
    """The [power] section limits the power that the cards may draw together."""

    budget_watts: float | None = _setting(None, values.positive_number)


@dataclass(frozen=True)
class Scheduler:
    """The [scheduler] section tunes fair share, and the protection of jobs that wait long."""

    half_life: float = _setting(7.0 * DAY, values.duration(minimum=1))
    protect_after: float = _setting(3.0 * DAY, values.duration())
    protect_every: float = _setting(7.0 * DAY, values.duration())
    model_weights: Mapping[str, float] | None = _setting(None, values.by_model)


@dataclass(frozen=True)
class Jobs:
    """The [jobs] section says how jobs are started and stopped, and how long records are kept."""

    kill_grace: float = _setting(30.0, values.duration())
    keep_for: float = _setting(180.0 * DAY, values.duration(minimum=1))
    keep_logs_for: float | None = _setting(None, values.duration(minimum=1))
    max_log: int | None = _setting(None, values.size_from_1m)
    launcher: str = _setting("auto", values.one_of("auto", "systemd", "plain"))
    numa: bool = _setting(True, values.flag)


@dataclass(frozen=True)
class Outside:
    """The [outside] section says how processes that gpud did not start are treated."""

    ignore: frozenset[str] = _setting(frozenset(), values.names)
    ignore_users: frozenset[str] = _setting(frozenset(), values.names)
    idle_memory: int = _setting(GIB, values.size)
    idle_after: float = _setting(60.0, values.duration())
    stop_after_reservation: bool = _setting(False, values.flag)
    logins: str = _setting("allow", values.one_of("allow", "deny"))
    exempt_users: frozenset[str] = _setting(frozenset(), values.names)


@dataclass(frozen=True)
class Idle:
    """The [idle] section says what happens to a job that leaves its cards idle."""

    after: float = _setting(1.0 * HOUR, values.duration(minimum=1))
    grace: float | None = _setting(None, values.duration())
    interactive: str = _setting("end", values.one_of("end", "warn", "ignore"))
    batch: str = _setting("warn", values.one_of("end", "warn", "ignore"))
    terminals: bool = _setting(True, values.flag)


@dataclass(frozen=True)
class Bookings:
    """The [bookings] section limits reservations that are made for a later time."""

    per_user: int = _setting(5, values.integer(minimum=0))
    horizon: float = _setting(30.0 * DAY, values.duration(minimum=1))
    max_gpus: int | None = _setting(None, values.integer(minimum=1))
    max_time: float = _setting(7.0 * DAY, values.duration(minimum=1))


@dataclass(frozen=True)
class Preemptible:
    """The [preemptible] section sets the charge for such jobs, and the limit on --grace."""

    charge: float = _setting(0.25, values.fraction)
    max_grace: float = _setting(5.0 * MINUTE, values.duration())


@dataclass(frozen=True)
class Quick:
    """The [quick] section says which jobs are quick, and how they get a card on a full box."""

    max_time: float = _setting(_QUICK.max_time, values.duration(minimum=1))
    cards: int = _setting(_QUICK.cards, values.integer(minimum=0))
    lend: bool = _setting(_QUICK.lend, values.flag)
    max_pause: float = _setting(_QUICK.max_pause, values.duration(minimum=1))
    rest: float = _setting(_QUICK.rest, values.duration())
    charge: float = _setting(_QUICK.charge, values.fraction)


@dataclass(frozen=True)
class Limits:
    """The [limits] section sets the limits that apply to each user."""

    max_gpus: int | None = _setting(None, values.integer(minimum=0))
    max_preemptible_gpus: int | None = _setting(None, values.integer(minimum=0))
    default_time: float | None = _setting(None, values.duration(minimum=1))
    max_time: float | None = _setting(None, values.duration(minimum=1))
    default_mem: int | None = _setting(None, values.size_from_1m)
    waiting_jobs: int = _setting(20_000, values.integer(minimum=1))
    cardless_jobs: int = _setting(16, values.integer(minimum=1))
    services: int = _setting(1, values.integer(minimum=0))
    connections: int = _setting(128, values.integer(minimum=1))


@dataclass(frozen=True)
class Metrics:
    """The [metrics] section chooses which optional metrics are exported."""

    dcgm_names: bool = _setting(False, values.flag)
    per_job: bool = _setting(True, values.flag)


@dataclass(frozen=True)
class Prices:
    """The [prices] section has the prices by which reports work out costs."""

    currency: str = _setting("USD", values.text)
    kwh: float | None = _setting(None, values.positive_number)
    rent_per_hour: Mapping[str, float] | None = _setting(None, values.by_model)


@dataclass(frozen=True)
class Notices:
    """The [notices] section says which notices are sent, and where."""

    targets: tuple[str, ...] | None = _setting(None, values.targets, secret=True)
    targets_file: str | None = _setting(None, values.secret_file)
    events: frozenset[str] = _setting(frozenset(Event) - {Event.STARTED}, values.some_of(*Event))
    lapse_warning: float = _setting(15.0 * MINUTE, values.duration())


@dataclass(frozen=True)
class Cluster:
    """The [cluster] section joins this box to a lab."""

    host: str | None = _setting(None, values.host)
    database_url: str | None = _setting(None, values.database_url, secret=True)
    database_url_file: str | None = _setting(None, values.secret_file)
    accept_remote_jobs: bool = _setting(False, values.flag)
    heartbeat: float = _setting(3.0, values.duration(minimum=0.1))


@dataclass(frozen=True)
class UserSettings:
    """A [users.NAME] or [groups.NAME] section sets the weight and limits of a user or group."""

    weight: float | None = _setting(None, values.positive_number)
    max_gpus: int | None = _setting(None, values.integer(minimum=0))
    max_preemptible_gpus: int | None = _setting(None, values.integer(minimum=0))
    default_time: float | None = _setting(None, values.duration(minimum=1))
    max_time: float | None = _setting(None, values.duration(minimum=1))
    until: float | None = _setting(None, values.last_moment)


@dataclass(frozen=True)
class Config:
    """A Config is the whole config file, with defaults for what it leaves out."""

    server: Server = field(default_factory=Server)
    gpus: Gpus = field(default_factory=Gpus)
    mig: Mig = field(default_factory=Mig)
    power: Power = field(default_factory=Power)
    scheduler: Scheduler = field(default_factory=Scheduler)
    jobs: Jobs = field(default_factory=Jobs)
    outside: Outside = field(default_factory=Outside)
    idle: Idle = field(default_factory=Idle)
    bookings: Bookings = field(default_factory=Bookings)
    preemptible: Preemptible = field(default_factory=Preemptible)
    quick: Quick = field(default_factory=Quick)
    limits: Limits = field(default_factory=Limits)
    metrics: Metrics = field(default_factory=Metrics)
    prices: Prices = field(default_factory=Prices)
    notices: Notices = field(default_factory=Notices)
    cluster: Cluster = field(default_factory=Cluster)
    users: Mapping[str, UserSettings] = field(default_factory=dict)
    groups: Mapping[str, UserSettings] = field(default_factory=dict)


NAMED = ("users", "groups")
"""The sections that hold a table for each name."""
SECTIONS: dict[str, Any] = {f.name: f.type for f in fields(Config) if f.name not in NAMED}
