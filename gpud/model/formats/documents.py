"""These are the types of the JSON for jobs, cards and boxes, which the API and `--json` give.

`gpud.presentation` builds these documents, and the commands read them. Times are ISO 8601 strings,
sizes are bytes and durations are seconds. A field is `NotRequired` if only some routes return it,
or if an older daemon lacks it.
"""

from typing import NotRequired, TypedDict

from gpud.model.formats.json import Json


class EstimateJson(TypedDict):
    """These fields say when something should start, and whether that is only a guess."""

    estimated_start: str | None
    estimate_is_guess: bool | None


class WindowJson(TypedDict):
    """This is a maintenance window. `cards` is None if it is for the whole box."""

    host: str
    by: str
    note: str | None
    cards: list[int] | None
    start: str
    end: str | None
    until_reboot: bool
    stop: bool
    begun: bool


class WaitJson(EstimateJson):
    """A job, a dry run and a row of the queue all say what is requested, and why it waits."""

    request: Json
    reason: str | None
    reason_code: str | None


class QuickHintJson(TypedDict):
    """A waiting job would start now with these flags. A value that need not change is null."""

    flags: str
    time_limit: float | None
    gpu_mem: int | None


class OutlookJson(WaitJson):
    """A job and a dry run also say which other boxes have room, and what a submit warns of."""

    room_on: list[Json]
    not_enforced: NotRequired[list[str]]
    default_mem: NotRequired[int]
    slice_for_card: NotRequired[str]
    window: NotRequired[WindowJson | None]
    quick_hint: NotRequired[QuickHintJson | None]


class DryRunJson(OutlookJson):
    """This is the answer to a submit with `--dry-run`."""

    jobs: int
    commands: list[list[str]]
    estimated_last_start: str | None


class FailureJson(TypedDict):
    """This says why a job did not succeed. The client makes it, as the daemon reads no log."""

    cause: str | None
    error: str | None
    error_is_guess: bool
    advice: list[str]
    unread: str | None


class LoanJson(TypedDict):
    """This says who has the card of a paused job, and until when."""

    borrower: int
    borrower_user: str
    method: str
    phase: str
    since: str
    until: str
    then_stops: bool


class JobSummaryJson(TypedDict):
    """These fields name a job wherever it appears."""

    id: int
    kind: str
    user: str
    name: str
    state: str
    started_at: str | None
    deadline: str | None
    preemptible: bool
    pausable: NotRequired[bool]
    loan: NotRequired[LoanJson | None]
    pauses: NotRequired[int]
    paused_seconds: NotRequired[float]


class JobJson(JobSummaryJson, OutlookJson):
    """This is a job, a `gpud run` or a reservation. Private fields are null for other users."""

    command: list[str] | None
    host: str | None
    requested_host: str | None
    remote: bool
    cancel_asked: bool
    held_by: NotRequired[str | None]
    reservation: int | None
    booked_start: str | None
    sweep: Json | None
    task: Json | None
    priority: int
    after: str | None
    after_any: NotRequired[str | None]
    earliest_start: NotRequired[str | None]
    retries: int
    stop: NotRequired[Json]
    requeue: NotRequired[bool]
    requeues: NotRequired[int]
    rerun_of: NotRequired[int | None]
    reruns: NotRequired[list[int]]
    programs: NotRequired[list[str] | None]
    service: bool
    code: Json | None
    snapshot: bool
    notify: bool
    restarts: int
    restart_reason: str | None
    preemption: Json | None
    gpus: list[Json]
    share: Json | None
    lenders: NotRequired[list[Json]]
    lending: NotRequired[Json | None]
    gpus_used: int | None
    port: int | None
    exit_code: int | None
    signal: int | None
    submitted_at: str
    finished_at: str | None
    cwd: str | None
    log: str | None
    error_log: NotRequired[str | None]
    slurm: NotRequired[Json | None]
    events: NotRequired[list[Json]]
    measured: NotRequired[Json | None]
    processes: NotRequired[Json | None]
    host_use: NotRequired[Json | None]
    failure: NotRequired[FailureJson | None]
    left_out: NotRequired[list[Json]]
    dependents: NotRequired[str | None]
    alike: NotRequired[list[tuple[int, str, int, int | None, bool]]]
    unlisted: NotRequired[dict[str, int]]


class HolderJson(JobSummaryJson):
    """This is a job that holds a device, or a share of one."""

    reservation: int | None
    share: Json | None
    memory_used: int | None


class QueueRowJson(JobSummaryJson, WaitJson):
    """This is a row of an overview's queue, which can stand for several similar jobs."""

    host: str | None
    jobs: int


class DeviceJson(TypedDict):
    """A card and a slice both have these fields."""

    uuid: str
    state: str
    holders: list[HolderJson]
    processes: list[Json]
    utilization: float | None
    memory_used: int | None
    memory_total: int | None
    memory_unlisted: int | None
    idle_seconds: float | None


class SliceJson(DeviceJson):
    """This is a MIG slice. Its start and size count the slots of its card."""

    profile: str
    start: int | None
    size: int | None


class CardJson(DeviceJson):
    """This is a card, with its slices."""

    index: int
    name: str
    simulated: bool
    for_display: bool
    kept: NotRequired[bool]
    exclusive: bool
    uses_host_memory: bool
    peers: list[int]
    reason: str | None
    reason_code: str | None
    temperature: float | None
    power: float | None
    power_limit: float | None
    slices: list[SliceJson]
    cut_by_gpud: str | None
    cut_error: str | None
    slots: int | None
    profiles: list[str]
    history: NotRequired[list[float | None]]


class StatusJson(TypedDict):
    """This is a box. The box that answers lists the rest of its lab in `other_hosts`."""

    host: str
    version: str
    driver: str | None
    simulated: bool
    fenced: bool
    storage_error: str | None
    records_warning: str | None
    full_disks: list[str]
    disks: NotRequired[list[Json]]
    config_rejected: bool
    in_lab: bool
    lab_error: str | None
    accepts_remote_jobs: bool
    in_contact: bool
    last_seen: str | None
    cards: list[CardJson]
    power_budget: float | None
    power_committed: float
    running: int
    paused: NotRequired[int]
    quick_max_time: NotRequired[float]
    loan_warnings: NotRequired[list[str]]
    waiting: dict[str, int]
    offers: list[Json]
    warned_idle: list[int]
    held: int
    bookings: list[Json]
    window: NotRequired[WindowJson | None]
    overrunning: NotRequired[list[int]]
    default_time: NotRequired[float | None]
    you: NotRequired[str]
    config_warnings: NotRequired[list[Json]]
    config_error: NotRequired[str | None]
    config_file: NotRequired[str | None]
    state_dir: NotRequired[str]
    selftest: NotRequired[Json | None]
    moving: NotRequired[Json]
    logins: NotRequired[Json | None]
    other_hosts: NotRequired[list["StatusJson"]]
    queue: NotRequired[list[QueueRowJson]]
