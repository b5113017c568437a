"""A client sends these records to queue a job, a run or a reservation."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from gpud.model.code import Code
from gpud.model.errors import BadInput, OverLimit
from gpud.model.formats.quantities import END_OF_TIME, LARGEST_ID, MAX_IDS, MIB, format_size
from gpud.model.formats.text import from_wire, printable
from gpud.model.jobs.job import Kind
from gpud.model.jobs.log_paths import MAX_PATH
from gpud.model.jobs.naming import check_name
from gpud.model.options import Options
from gpud.model.request import Request, RequestChanges
from gpud.model.shell import Shell
from gpud.model.sweep import Spread, is_template, placeholders

_SERVICE_HAS_NO_END = "a --service is one job with no end: remove --time, --in and any sweep"
MAX_COMMAND = 4 * MIB
MAX_STORED_BYTES = 256 * MIB
"""The limit on the environments and commands of one user's unfinished jobs."""


@dataclass(frozen=True, slots=True)
class Context:
    """A Context is the directory, variables and settings with which a job was submitted.

    The variables can hold secrets, so a context waits in the spool, outside SQL.
    """

    cwd: str
    env: Mapping[str, str]
    umask: int
    shell: Shell = field(default_factory=Shell)
    """The daemon reads this from the kernel, and ignores what a client sends."""

    def __post_init__(self) -> None:
        _check_path("the working directory", self.cwd)
        if not 0 <= self.umask <= 0o777:
            raise BadInput("the umask must be from 0 to 0o777")
        for name, value in self.env.items():
            _check_bytes("a variable", name + value)
            if not name or "=" in name:
                raise BadInput(f"{name!r} cannot be the name of a variable")


@dataclass(frozen=True, slots=True)
class Submission:
    """A Submission asks for one job, run or reservation, or for a sweep of jobs."""

    key: str
    """A random name for this submit, so that a retry does not make a second job."""
    kind: Kind
    request: Request
    command: tuple[str, ...] = ()
    context: Context | None = None
    name: str | None = None
    output: str | None = None
    reservation: int | None = None
    """The id of the reservation that the job is to run in."""
    options: Options = field(default_factory=Options)
    sweep: Spread | None = None
    start: float | None = None
    """For a booking, when it is to begin, in seconds since 1970."""

    def __post_init__(self) -> None:
        check_key(self.key)
        check_name(self.name)
        if self.reservation is not None and not 0 <= self.reservation <= LARGEST_ID:
            raise BadInput("--in takes the id of a reservation")
        if self.output is not None:
            _check_path("the output file", self.output)
        if self.options.error_log is not None:
            _check_path("the error file", self.options.error_log)
        for text in self.options.slurm.texts if self.options.slurm else ():
            _check_bytes("an option of Slurm's", text)
        for word in self.command:
            _check_bytes("an argument", word)
        if self.kind is Kind.RESERVATION:
            self._check_reservation()
        elif not self.command or self.context is None:
            raise BadInput("a job needs a command, a directory and an environment")
        elif self.start is not None:
            raise BadInput("only a reservation can be booked: a job takes `start` in its options")
        self._check_options()
        if self.sweep is not None:
            _check_values(self.sweep, self.command)
            self._check_filled_sizes(self.sweep)

    def _check_filled_sizes(self, sweep: Spread) -> None:
        """Check the sizes without filling anything in, as a short template can become huge."""
        env = self.context.env if self.context else {}
        typed = (env.get(name, "") for name in self.options.variables if is_template(name))
        for what, templates, limit in (
            ("command and variables", (*self.command, *typed), MAX_COMMAND),
            ("--output path", (self.output or "",), MAX_PATH),
        ):
            if sum(map(sweep.longest_fill, templates)) > limit:
                raise BadInput(f"once filled in, a job's {what} would be over {limit:,} characters")

    def _check_options(self) -> None:
        given = self.options
        plain = Options(variables=given.variables, no_grace=given.no_grace, notify=given.notify)
        if self.kind is not Kind.JOB and (self.options != plain or self.sweep is not None):
            raise BadInput(
                "sweeps, --after, --retries, --preemptible, --pausable, --warn, --requeue and "
                "--host are only for batch jobs"
            )
        if self.options.host is not None and self.reservation is not None:
            raise BadInput("a job runs where its reservation is: remove --host or --in")
        if self.options.service and (self.sweep or self.reservation):
            raise BadInput(_SERVICE_HAS_NO_END)
        check_together(self.request, self.options, self.reservation)

    def _check_reservation(self) -> None:
        if self.request.time_limit is None:
            raise BadInput("a reservation needs a length: add --time, as in --time 4h")
        if self.request.gpus == 0:
            raise BadInput("a reservation needs at least one card")
        if self.command or self.context or self.output or self.reservation is not None:
            raise BadInput("a reservation has no command and cannot be inside another")
        if self.start is not None and not 0 < self.start < END_OF_TIME:
            raise BadInput("a booking's start must be in seconds since 1970")
        if self.start is not None and (self.request.cpus or self.request.mem):
            raise BadInput("only cards can be booked ahead: remove --cpus and --mem")


@dataclass(frozen=True, slots=True)
class Rerun:
    """A Rerun asks for new jobs that repeat earlier ones."""

    key: str
    ids: tuple[int, ...]
    context: Context
    code: Mapping[str, Code] = field(default_factory=dict)
    """The present state of the code, by directory."""
    failed: bool = False
    """Whether to repeat only the jobs that ended without success, and have not been rerun since."""
    request: RequestChanges = field(default_factory=lambda: RequestChanges())
    programs: Mapping[str, str] = field(default_factory=dict)
    """For each recorded program that the present environment finds elsewhere, its new path."""

    def __post_init__(self) -> None:
        check_key(self.key)
        check_ids(self.ids)


@dataclass(frozen=True, slots=True)
class SecondRun:
    """A SecondRun asks for a second command on the cards of a running job."""

    key: str
    """A random name. The `gpud run` that waits for the command listens under it."""
    command: tuple[str, ...]
    context: Context
    variables: tuple[str, ...] = ()
    """The names of the NAME=value words before the command."""

    def __post_init__(self) -> None:
        check_key(self.key)
        if not self.command:
            raise BadInput("no command was given")
        for word in self.command:
            _check_bytes("an argument", word)


def check_together(request: Request, options: Options, reservation: int | None) -> None:
    """Refuse a request and options that contradict each other."""
    if request.model is not None and not request.model.isprintable():
        raise BadInput(f"--model {printable(request.model)} cannot be in a card's name")
    if options.service and (request.time_limit or options.warn or options.requeue):
        raise BadInput(_SERVICE_HAS_NO_END)
    if options.preemption and (reservation is not None or request.gpus == 0):
        raise BadInput(
            "--preemptible runs a job on the box's spare cards, so it cannot be used with "
            "--in or --gpus 0"
        )
    if options.pausable:
        _check_pausable(request, options, reservation)


def _check_pausable(request: Request, options: Options, reservation: int | None) -> None:
    if options.preemption:
        raise BadInput("a --preemptible job is stopped, not paused: remove it or --pausable")
    if reservation is not None:
        raise BadInput("a reservation's cards are never lent: remove --in or --pausable")
    if request.gpus != 1 or request.mig or request.shared:
        raise BadInput(
            f"--pausable is for a job with one whole card, and not for {request.describe()}"
        )


def check_ids(ids: Sequence[int]) -> None:
    if not 0 < len(ids) <= MAX_IDS or not all(0 <= i <= LARGEST_ID for i in ids):
        raise BadInput(f"give 1 to {MAX_IDS:,} ids of jobs")


def check_stored(size: int, limit: int = MAX_STORED_BYTES) -> None:
    """Raise OverLimit if one user's stored environments and commands would be too large."""
    if size > limit:
        raise OverLimit(
            "nothing was queued: the environments and commands of your unfinished jobs would take "
            f"more than {format_size(limit)}, which is the limit for one user\n"
            "Let some of them end, unset large variables, or submit them as one sweep"
        )


def check_key(key: str) -> None:
    if not re.fullmatch(r"[0-9A-Za-z_-]{8,64}", key):
        raise BadInput("a key must be 8 to 64 letters, digits, - and _")


def _check_values(sweep: Spread, command: tuple[str, ...]) -> None:
    """Refuse grid values that would need quotes in a shell line.

    No quoting is right for every place in such a line.
    """
    programs = map(posixpath.basename, command)
    is_shell = any(re.fullmatch(r"(ba|z|da|k|t?c|fi)?sh", word) for word in programs)
    lines = [line for flag, line in pairwise(command) if re.fullmatch("-[a-z]*c", flag)]
    in_shell_line = placeholders(lines[0]) if is_shell and lines else []
    for line in sweep.lines:
        _check_bytes("a command", line)
    for name, values in sweep.grid.items():
        for value in values:
            _check_bytes("a grid's value", value)
            if name in in_shell_line and not re.fullmatch(r"[\w@%+=:,./-]+", value):
                raise BadInput(
                    f"the shell would not take {value!r} as plain text\n"
                    f"Pass it in a variable: -c '... \"$VALUE\"' 'VALUE={{{name}}}'"
                )


def _check_bytes(what: str, value: str) -> None:
    try:
        if b"\0" in from_wire(value):
            raise BadInput(f"{what} contains a NUL byte, which no program can receive")
    except UnicodeEncodeError:
        raise BadInput(f"{what} contains a surrogate, which is not a valid character") from None


def _check_path(what: str, path: str) -> None:
    _check_bytes(what, path)
    if not path.startswith("/") or len(path) > MAX_PATH:
        raise BadInput(f"{what} must be an absolute path of at most {MAX_PATH} characters")
