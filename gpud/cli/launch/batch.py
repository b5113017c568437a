"""A batch job has flags beyond its request: for sweeps, dependencies, retries and preemption."""

from dataclasses import dataclass
from typing import Annotated

from gpud.cli.launch import git_state
from gpud.cli.launch.textfile import command_lines
from gpud.cli.options import (
    CARDS,
    After,
    AfterAny,
    DryRun,
    Name,
    Notify,
    Priority,
    Reservation,
    ShellLine,
    Start,
    awaited_jobs,
    option,
    parse_start,
    parsed,
)
from gpud.model.formats.arguments import signal_name
from gpud.model.formats.quantities import parse_array, parse_duration
from gpud.model.options import Options, Preemption
from gpud.model.sweep import Spread, parse_grid

_SWEEPS = "Sweeps, which queue many jobs at once"
_AGAIN = "Restarts"
_STOP = "Saving work before the job is stopped"


@dataclass(repr=False, eq=False)  # Making those methods would slow every submit down.
class BatchFlags:
    """These flags say how a batch job is queued and run. They hold what the user typed."""

    name: Name = None
    output: Annotated[
        str | None,
        option("--output", "PATH", "Append the log to this file, like logs/%j.log (%j is the id)."),
    ] = None
    shell_line: ShellLine = None
    snapshot: Annotated[
        bool, option("--snapshot", None, "Copy your source code now, and run that copy.")
    ] = False
    notify: Notify = False
    dry_run: DryRun = False
    reservation: Reservation = None
    host: Annotated[
        str | None, option("--host", "NAME", "Run on this box of the lab, or on `any` box.", CARDS)
    ] = None
    array: Annotated[
        str | None,
        option("--array", "RANGE", "Queue a job for each {task} in a range, like 0-49.", _SWEEPS),
    ] = None
    grid: Annotated[
        list[str] | None,
        option("--grid", "NAME=A,B", "Queue a job for each {NAME}. You can repeat this.", _SWEEPS),
    ] = None
    from_file: Annotated[
        str | None, option("--from", "FILE", "Queue a job for each line. Use - for stdin.", _SWEEPS)
    ] = None
    at_once: Annotated[
        int | None, option("--at-once", "N", "Run at most N of the jobs at a time.", _SWEEPS)
    ] = None
    fail_fast: Annotated[
        int | None, option("--fail-fast", "N", "Hold the other jobs after N have failed.", _SWEEPS)
    ] = None
    after: After = None
    after_any: AfterAny = None
    start: Start = None
    priority: Priority = None
    retries: Annotated[
        int, option("--retries", "N", "If the job fails, run it again up to N times.", _AGAIN)
    ] = 0
    service: Annotated[
        bool, option("--service", None, "Restart it whenever it ends, until you cancel it.", _AGAIN)
    ] = False
    preemptible: Annotated[
        bool,
        option("--preemptible", None, "Use spare cards, and stop when others need them.", _STOP),
    ] = False
    pausable: Annotated[
        bool, option("--pausable", None, "Let quick jobs borrow its card, for a discount.", CARDS)
    ] = False
    signal: Annotated[
        str | None, option("--signal", "NAME", "Warn and stop it with this, not TERM.", _STOP)
    ] = None
    grace: Annotated[
        str | None, option("--grace", "DURATION", "Give it this long to save its work.", _STOP)
    ] = None
    warn: Annotated[
        str | None, option("--warn", "DURATION", "Signal it this long before its --time.", _STOP)
    ] = None
    requeue: Annotated[
        bool, option("--requeue", None, "Queue it again if its --time stops it.", _STOP)
    ] = False

    def to_sweep(self) -> Spread | None:
        """Return the sweep that the flags ask for, if any. This reads the file of --from."""
        given = (self.array, self.grid or None, self.from_file, self.at_once, self.fail_fast)
        if all(value is None for value in given):
            return None
        indices = parsed("--array", parse_array, self.array) or ()
        lines = () if self.from_file is None else command_lines(self.from_file)
        return Spread(indices, parse_grid(self.grid or []), self.at_once, self.fail_fast, lines)

    def to_options(self, variables: tuple[str, ...]) -> Options:
        """Return the job's options. `variables` names those that were set before its command."""
        signal = signal_name("--signal", self.signal)
        grace = parsed("--grace", parse_duration, self.grace)
        return Options(
            self.priority or 0,
            self.retries,
            awaited_jobs("--after", self.after),
            Preemption("TERM" if signal is None else signal, grace) if self.preemptible else None,
            self.service,
            variables,
            git_state.state(),
            snapshot=self.snapshot,
            notify=self.notify,
            host=self.host,
            after_any=awaited_jobs("--after-any", self.after_any),
            start=parsed("--start", parse_start, self.start),
            signal=signal,
            grace=grace,
            warn=parsed("--warn", parse_duration, self.warn),
            requeue=self.requeue,
            pausable=self.pausable,
        )
