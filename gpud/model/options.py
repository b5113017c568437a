"""Options say how a job is to be queued, apart from the resources that it asks for."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from gpud.model.code import Code
from gpud.model.errors import BadInput
from gpud.model.formats import arguments
from gpud.model.formats.quantities import END_OF_TIME, LARGEST_ID, MAX_DURATION, MAX_IDS, Ranges

ANY_HOST = "any"
HOST_NAME = r"[0-9A-Za-z_][0-9A-Za-z_.-]{0,63}"
MAX_RETRIES = 100
MAX_REQUEUES = 20
HIGHEST_PRIORITY = 1000
MAX_TASKS = 1024
_MAX_RANGES, _MAX_PATH, _MAX_TEXTS = 100, 4096, 32
CATCHABLE = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "URG", "XCPU")


def _check_stop(name: str, grace: float | None) -> None:
    if name not in CATCHABLE:
        raise BadInput(f"--signal takes one of {', '.join(CATCHABLE)}")
    if grace is not None and not 0 <= grace <= MAX_DURATION:
        raise BadInput("--grace must be from 0s to ten years")


class Dependencies(NamedTuple):
    """These are the jobs that another one waits for."""

    must_succeed: Ranges
    must_end: Ranges

    @property
    def all(self) -> Ranges:
        return (*self.must_succeed, *self.must_end)

    @property
    def newest(self) -> int:
        return max((last for _, last in self.all), default=0)


@dataclass(frozen=True, slots=True)
class Preemption:
    """A Preemption says how a preemptible job is told to give up its cards."""

    signal: str = "TERM"
    grace: float | None = None
    """The seconds between the signal and the kill. Admission fills it in if the owner did not."""

    def __post_init__(self) -> None:
        arguments.convert(self, signal=arguments.signal_name, grace=arguments.seconds)
        _check_stop(self.signal, self.grace)

    @property
    def number(self) -> int:
        import signal  # Only the daemon asks for this, and the import would slow every submit down.

        return signal.Signals[f"SIG{self.signal}"].value


@dataclass(frozen=True, slots=True)
class SlurmTerms:
    """These are the terms of a job that was written for Slurm, where gpud has no flag for them."""

    tasks: int = 1
    """How many tasks an `srun` in the job starts."""
    variables: tuple[tuple[str, str], ...] = ()
    """Those of Slurm's variables that are known at the submit."""
    error: str | None = None
    """The file for standard error. It is a pattern until the job has its id."""
    truncate: bool = False
    """Whether its first attempt empties the log and the error file."""
    signal: str | None = None
    """The signal that warns the tasks of srun, `warn` seconds before the time limit."""
    warn: float = 60
    warn_shell: bool = False
    """Whether that signal goes to the script's shell instead."""
    requeue: bool | None = None
    """True if it runs again after a reboot, and False if it must never be queued again."""
    hold: bool = False
    """Whether it was held at its submit."""
    events: tuple[str, ...] = ()
    """If any, the only events of which --notify tells."""
    by_sbatch: bool = False
    """If so, `{task}` in its command is only text. It gets no MASTER_PORT, which stops submitit."""
    program: str | None = None
    """The path of `gpud`, if the job is to have Slurm's commands on its PATH."""

    def __post_init__(self) -> None:
        if not 1 <= self.tasks <= MAX_TASKS:
            raise BadInput(f"a job can have 1 to {MAX_TASKS:,} tasks")
        _check_stop(self.signal or "TERM", None)
        if not 0 < self.warn <= MAX_DURATION:
            raise BadInput("the time of a warning must be above 0 and within ten years")
        if not all(re.fullmatch("(GPUD_)?SLURM_[A-Z_]+", name) for name, _ in self.variables):
            raise BadInput("the names of Slurm's variables begin with SLURM_")
        if len(self.texts) > _MAX_TEXTS or any(len(text) > _MAX_PATH for text in self.texts):
            raise BadInput(f"`slurm` takes {_MAX_TEXTS} texts of {_MAX_PATH:,} characters at most")

    @property
    def texts(self) -> tuple[str, ...]:
        variables = (name + value for name, value in self.variables)
        return (*variables, *self.events, self.error or "", self.program or "")


@dataclass(frozen=True, slots=True)
class Options:
    """Options are the choices of a submit that do not concern resources, such as retries."""

    priority: int = 0
    """The order among its owner's jobs only. The highest goes first."""
    retries: int = 0
    after: Ranges = ()
    """The jobs that must succeed first."""
    preemption: Preemption | None = None
    service: bool = False
    """Whether it is started again whenever it ends, until it is cancelled."""
    variables: tuple[str, ...] = ()
    """The names of the NAME=value words before the command. Their values stay in the spool."""
    code: Code | None = None
    """The state of the git checkout at the submit."""
    no_grace: bool = False
    """Whether a stop kills it at once, as Jupyter expects of a kernel whose ports it reuses."""
    snapshot: bool = False
    """Whether the job runs on a copy of that checkout."""
    notify: bool = False
    """Whether notices about the job are sent to its owner's Apprise URL."""
    host: str | None = None
    """The box of the lab that is to run the job, or ANY_HOST."""
    after_any: Ranges = ()
    """The jobs that must end first, in any way."""
    start: float | None = None
    """The earliest time at which it may start, in seconds since 1970."""
    signal: str | None = None
    """The signal that warns it and stops it, if not TERM. A preemption has its own."""
    grace: float | None = None
    """The seconds between a stop's signal and the kill, if not the box's usual time."""
    warn: float | None = None
    """How many seconds before its time limit it gets the signal as a warning."""
    requeue: bool = False
    """Whether it is queued again if it stops because of its time limit."""
    programs: tuple[str, ...] = ()
    """The paths at which the submit found its program and, for a script, `python`."""
    pausable: bool = False
    """Whether it may be paused, so that quick jobs can borrow its card."""
    slurm: SlurmTerms | None = None

    def __post_init__(self) -> None:
        self._check_types()
        if abs(self.priority) > HIGHEST_PRIORITY:
            raise BadInput(f"--priority must be from -{HIGHEST_PRIORITY} to {HIGHEST_PRIORITY}")
        if not 0 <= self.retries <= MAX_RETRIES:
            raise BadInput(f"--retries must be from 0 to {MAX_RETRIES}")
        if len(self.variables) > 100 or any(len(name) > 100 for name in self.variables):
            raise BadInput("give at most 100 NAME=value words, with names of up to 100 characters")
        if self.service and (self.retries or self.preemption):
            raise BadInput("a --service is always restarted: remove --retries and --preemptible")
        if self.host is not None and not re.fullmatch(HOST_NAME, self.host):
            raise BadInput(f"--host takes the name of a box in `gpud status`, or {ANY_HOST}")
        _check_stop("TERM" if self.signal is None else self.signal, self.grace)
        if self.warn is not None and not 0 < self.warn <= MAX_DURATION:
            raise BadInput("--warn must be above 0 and within ten years")
        if self.start is not None and not 0 < self.start < END_OF_TIME:
            raise BadInput("`start` must be in seconds since 1970")
        if len(self.programs) > 2 or any(len(path) > _MAX_PATH for path in self.programs):
            raise BadInput(f"`programs` takes up to two paths of at most {_MAX_PATH} characters")
        _check_ranges("after", self.after)
        _check_ranges("after_any", self.after_any)

    def _check_types(self) -> None:
        ranges, seconds, number = arguments.job_ranges, arguments.seconds, arguments.whole_number
        arguments.convert(self, priority=number, retries=number, after=ranges, after_any=ranges)
        arguments.convert(self, grace=seconds, warn=seconds, start=arguments.moment)
        arguments.convert(self, signal=arguments.signal_name, host=arguments.text)
        flags = ("service", "notify", "requeue", "pausable")
        arguments.convert(self, **dict.fromkeys(flags, arguments.flag))
        arguments.check("preemption", self.preemption, Preemption, "a Preemption")
        arguments.check("slurm", self.slurm, SlurmTerms, "a SlurmTerms")

    @property
    def dependencies(self) -> Dependencies:
        return Dependencies(self.after, self.after_any)

    @property
    def error_log(self) -> str | None:
        """Return the file for standard error, if that does not go to the job's log."""
        return self.slurm.error if self.slurm else None

    def tells_of(self, event: str) -> bool:
        """Return whether a job with --notify is to tell its owner of this event."""
        return not (self.slurm and self.slurm.events) or event in self.slurm.events

    def stop_grace(self, usual: float) -> float:
        """Return how long the job has to save its work when it is stopped, and not preempted."""
        if self.no_grace:
            return 0
        return usual if self.grace is None else self.grace

    def not_before(self, now: float) -> float:
        """Return the moment from which a job that is free to start now counts as waiting."""
        return max(now, self.start or 0)


def _check_ranges(name: str, ranges: Ranges) -> None:
    bounds = [bound for ids in ranges for bound in ids]
    if bounds != sorted(bounds) or not all(0 <= bound <= LARGEST_ID for bound in bounds):
        raise BadInput(f"`{name}` must be a list of [first, last] ids, in ascending order")
    size = sum(last - first + 1 for first, last in ranges)
    if len(ranges) > _MAX_RANGES or size > MAX_IDS:
        flag = f"--{name.replace('_', '-')}"
        raise BadInput(f"{flag} takes at most {MAX_IDS:,} ids, in {_MAX_RANGES} ranges")
