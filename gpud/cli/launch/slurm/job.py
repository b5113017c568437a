"""Slurm's options become a job's flags and terms here, for `gpud submit job.sh` and for sbatch.

sbatch refuses what it cannot obey. `gpud submit` has always accepted such a script, so it warns.
"""

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from gpud.cli.launch import invocation, log_check, scripts
from gpud.cli.launch.batch import BatchFlags
from gpud.cli.launch.request_flags import RequestFlags
from gpud.cli.launch.slurm import request, values, variables
from gpud.cli.launch.slurm.directives import Directive, directives_of
from gpud.cli.launch.slurm.options import NotOffered, SlurmOptions
from gpud.cli.options import parsed
from gpud.cli.output import console
from gpud.model.errors import BadInput, Refused
from gpud.model.formats.quantities import format_ids, parse_array
from gpud.model.formats.text import from_wire, to_wire
from gpud.model.jobs import log_paths
from gpud.model.jobs.naming import check_name
from gpud.model.options import Options, SlurmTerms
from gpud.model.sweep import Spread

_COMMANDS = "sbatch|srun|squeue|sacct|scancel|sinfo|scontrol"
_MAX_INNER_SCRIPTS = 8


class SlurmJob:
    """This is a job that Slurm's options describe, on its way to the daemon."""

    def __init__(
        self,
        asked: SlurmOptions,
        script: scripts.Script,
        resources: RequestFlags,
        batch: BatchFlags,
    ) -> None:
        """Turn Slurm's options into flags. The `resources` and `batch` that were typed win.

        With --chdir this process moves to the job's folder, where Slurm looks for the logs too.
        """
        self.script, self.batch = script, replace(batch)
        self._asked, self._typed = asked, resources
        self._submit_dir = os.getcwd()
        self._has_own_output = batch.output is not None
        self._error = asked.error
        for step in (asked.check_one_node, self._enter_folder):
            self._try(step)
        self.resources = self._read_resources()
        self._read_batch_flags()
        self._try(self._read_dependency)
        self._code = _with_inner_scripts(script.text)
        # Programs such as submitit and Lightning behave differently once they find an srun.
        self._has_commands = script.by_sbatch or scripts.calls(self._code, _COMMANDS)
        self.script = self.script._replace(preamble=self._preamble())

    def _try(self, step: Callable[[], None]) -> None:
        try:
            step()
        except BadInput as error:
            if self.script.by_sbatch:
                raise
            _warn_of_refusal(self.script, error)

    def _enter_folder(self) -> None:
        if (folder := self._asked.chdir) is None:
            return
        path, sys.argv[0] = os.path.abspath(self.script.path), os.path.abspath(sys.argv[0])
        try:
            os.chdir(folder)
        except OSError as error:
            raise BadInput(f"--chdir: cannot enter {folder!r}: {error.strerror}") from None
        self.script = self.script._replace(path=path)
        if self.batch.output is not None and not self.script.by_sbatch:
            self.batch.output = os.path.join(log_paths.escape(self._submit_dir), self.batch.output)

    def _read_resources(self) -> RequestFlags:
        typed, by_sbatch = self._typed, self.script.by_sbatch
        flags = self._asked.resources(typed, usual_gpus=0 if by_sbatch else 1)
        if by_sbatch and flags.gpus is None:
            flags.gpus = 0
        if typed.model or typed.card or typed.mig:
            return flags
        return request.with_card_type(flags, self._asked, in_lab=bool(self.batch.host))

    def _read_batch_flags(self) -> None:
        asked, batch = self._asked, self.batch
        batch.name = batch.name or asked.name or os.path.basename(self.script.path)
        if batch.array is None and asked.array is not None:
            batch.array, batch.at_once = asked.array, batch.at_once or asked.at_once
        batch.output = asked.output if batch.output is None else batch.output
        if batch.output is None and self.script.by_sbatch:
            batch.output = "slurm-%A_%a.out" if batch.array else "slurm-%j.out"
        if batch.start is None and asked.begin is not None:
            batch.start = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(asked.begin))
        batch.priority = asked.priority if batch.priority is None else batch.priority
        batch.dry_run |= "test-only" in asked.given
        if batch.notify:
            asked.events = ()
        elif asked.events and console.connect().target()["scheme"]:
            batch.notify = True
        elif asked.events:
            asked.ignored.append("--mail-type (first run `gpud notify set`)")

    def _read_dependency(self) -> None:
        dependency, batch = self._asked.dependency, self.batch
        if not dependency or batch.after or batch.after_any:
            return
        from gpud.cli.launch.slurm.dependency import resolve  # Few jobs have a dependency.

        try:
            awaited = resolve(console.connect(), dependency, batch.name or "")
        except BadInput as error:
            raise BadInput(f"--dependency: {error}") from None
        if awaited.inexact:
            lack = (
                f"--dependency: gpud has afterok, afterany and singleton, not {awaited.inexact[0]}"
            )
            if self.script.by_sbatch:
                raise BadInput(lack)
            console.say(f"Warning: in {self.script.path}, {lack}. The job waits for all to end.")
        if batch.array and "singleton" in dependency.lower():
            batch.at_once = 1  # The members of an array have one name too.
        batch.after = [format_ids(awaited.must_succeed)] if awaited.must_succeed else None
        batch.after_any = [format_ids(awaited.must_end)] if awaited.must_end else None

    def _preamble(self) -> str:
        commands = variables.for_shell(self.script.text, self._asked.tasks)
        # A login shell has just set the PATH anew.
        is_login = any(re.fullmatch("-[a-z]*l[a-z]*|--login", w) for w in self.script.interpreter)
        if is_login and self._has_commands:
            commands += "PATH=$GPUD_SLURM_FOLDER:$PATH; "
        return commands

    def environment(self) -> dict[bytes, bytes]:
        env = values.environment(self._asked.export, invocation.environment())
        return env if os.getcwd() == self._submit_dir else env | {b"PWD": os.getcwdb()}

    def check_logs(self, command: list[str], sweep: Spread | None) -> list[str]:
        """Refuse a log that cannot be written, and return any warnings."""
        batch, warnings = self.batch, []
        for flag, pattern in (("--output", batch.output), ("--error", self._error)):
            try:
                if pattern is not None:
                    warnings += log_check.check(
                        pattern, batch.name, command, sweep, batch.host, flag
                    )
            except (Refused, BadInput) as error:
                if flag == "--output" and self._has_own_output:
                    raise
                if self._must_have(flag):
                    way_out = "To write the log elsewhere, put --output=%j.log before the script"
                    raise type(error)(f"{error}\n{way_out}") from None
                if flag == "--output":
                    console.say(f"Warning: the log goes to gpud's own folder, and not to {error}.")
                    batch.output = None
                else:
                    console.say(f"Warning: the job's errors go to its log, and not to {error}.")
                    self._error = None
        return warnings

    def _must_have(self, flag: str) -> bool:
        """Return whether the script is refused if the file that it names cannot be written."""
        if self.script.by_sbatch:
            return not self._has_own_output
        logs = [option for option in directives_of(self.script).flags if option.name == "output"]
        # Earlier releases did not read --chdir, so they looked for a relative path elsewhere.
        has_moved = os.getcwd() != self._submit_dir and not os.path.isabs(self.batch.output or "")
        return flag == "--output" and logs[-1].is_basic and not has_moved

    def with_terms(self, options: Options, sweep: Spread | None) -> Options:
        """Return the options with what no flag of gpud's says, and warn of what will not work."""
        asked, by_sbatch, signal = self._asked, self.script.by_sbatch, self._asked.signal
        error = self._error and os.path.join(log_paths.escape(os.getcwd()), self._error)
        known = variables.at_submit(asked, self._submit_dir, sweep.array if sweep else ())
        terms = SlurmTerms(
            asked.tasks,
            tuple(known.items()),
            error and to_wire(error),
            by_sbatch if asked.truncate is None else asked.truncate,
            requeue=asked.requeue,
            hold="hold" in asked.given,
            events=asked.events,
            by_sbatch=by_sbatch,
            program=invocation.gpud_program() if self._has_commands else None,
        )
        if signal is not None and options.warn is None:
            terms = replace(
                terms, signal=signal.name, warn=signal.before, warn_shell=signal.to_shell
            )
        if signal is not None and options.preemption and options.signal is None:
            options = replace(options, preemption=replace(options.preemption, signal=signal.name))
        for warning in self._differences(terms):
            console.say(warning)
        return replace(options, slurm=terms)

    def _differences(self, terms: SlurmTerms) -> Iterator[str]:
        """Yield a message for each thing that will not work as it does under Slurm."""
        label, text = self.script.path, self.script.text
        if ignored := ", ".join(dict.fromkeys(self._asked.ignored)):
            yield f"{'' if self.script.by_sbatch else f'In {label}, '}gpud ignores {ignored}."
        if self._has_commands and terms.program is None:
            yield "Warning: there is no `gpud` command beside this Python, so the job has no srun."
        if terms.signal and not terms.warn_shell and not scripts.calls(self._code, "srun"):
            yield (
                f"Warning: --signal goes only to what srun starts, and {label} does not call srun. "
                f"Put srun before the training, or write B:{terms.signal} to signal the script."
            )
        if lacking := variables.lacking(text, dict(terms.variables), self.resources):
            yield f"{label} reads ${', $'.join(lacking)}, which will not be set."

    def send(self, send: Callable[[RequestFlags], Any]) -> Any:
        if self.script.by_sbatch:
            return send(self.resources)
        return request.send_what_fits(send, self.script, self.resources, self._typed)


def for_submit(script: scripts.Script, resources: RequestFlags, batch: BatchFlags) -> SlurmJob:
    asked = options_of(script, has_mem=resources.mem is not None)
    asked.ignored += (f"--{name}" for name in ("wait", "wrap") if name in asked.given)
    return SlurmJob(asked, script, resources, batch)


def options_of(script: scripts.Script, *, has_mem: bool = False) -> SlurmOptions:
    """Return the script's options. `gpud submit` checks no --mem that another one replaces."""
    directives, asked = directives_of(script), SlurmOptions()
    sizes = [] if script.by_sbatch else [each for each in directives.flags if each.name == "mem"]
    replaced = {id(size) for size in (sizes if has_mem else sizes[:-1])}
    for directive in directives.flags:
        if id(directive) not in replaced:
            _take(asked, directive, script)
    asked.ignored += directives.ignored
    return asked


def _take(asked: SlurmOptions, option: Directive, script: scripts.Script) -> None:
    try:
        if option.value and not (script.by_sbatch or option.is_basic):
            _check_now(option.name, option.value)
        # A path in a script must be like one that was typed, whatever the locale's encoding is.
        asked.take(option.name, option.value and os.fsdecode(from_wire(option.value)))
    except BadInput as error:
        is_mistake = option.is_basic and not isinstance(error, NotOffered)
        if script.by_sbatch or is_mistake:
            # The line's number says which value is meant.
            text = re.sub(r"^--[a-z-]+: (?=['\"])", "", str(error))
            raise BadInput(f"{script.path}, line {option.line}: {text}") from None
        _warn_of_refusal(script, error)


def _check_now(name: str, value: str) -> None:
    """Raise the error for which the whole submit would be refused later."""
    if name == "array":
        parsed("--array", parse_array, value.partition("%")[0].strip("[]"))
    elif name == "job-name":
        parsed("--job-name", check_name, value)


def _warn_of_refusal(script: scripts.Script, error: BadInput) -> None:
    option, _, why = str(error).partition(": ")
    console.say(f"Warning: the job runs without the {option} of {script.path}: {why}.")


def _with_inner_scripts(text: str) -> str:
    """Return a script's text, followed by that of the shell scripts which it names."""
    words = dict.fromkeys(re.findall(r"[\w./-]+", text))
    texts = [text]
    for path in [word for word in words if word.endswith(scripts.SUFFIXES)][:_MAX_INNER_SCRIPTS]:
        with contextlib.suppress(Refused):
            texts += (inner.text for inner in [scripts.find(path)] if inner)
    return "\n".join(texts)
