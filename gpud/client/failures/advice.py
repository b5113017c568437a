"""This says, for each common cause of a failure, what happened and what to try."""

import math
import os
import re
import signal
from collections.abc import Iterator

from gpud.client.failures import causes
from gpud.client.failures.error_lines import Error
from gpud.model.formats.documents import JobJson, StatusJson
from gpud.model.formats.quantities import MINUTE, format_duration, format_size
from gpud.model.formats.text import printable

_CRASH = (
    "That is a crash in compiled code, often in a library that was built for another version of "
    "PyTorch or CUDA. To see where it happens, submit it with PYTHONFAULTHANDLER=1 before the "
    "command."
)
_LESS_HOST_MEMORY = "Try fewer DataLoader workers, or load less data at a time."
_SIGNALS = {
    signal.SIGKILL: "Linux sends that when host memory (RAM) runs out, and so does `kill -9`. "
    + _LESS_HOST_MEMORY,
    signal.SIGBUS: "That often means that shared memory (/dev/shm) is full. Try fewer DataLoader "
    "workers, or smaller batches.",
    signal.SIGABRT: "A library sends that when it gives up. The end of the log should say why.",
    signal.SIGILL: "A library was probably built for a newer CPU than this box has.",
    signal.SIGSEGV: _CRASH,
    signal.SIGFPE: _CRASH,
    signal.SIGPIPE: "It wrote to a pipe or a socket that nothing was reading.",
}
_UNHANDLED = "The program has no handler for that signal, so find out what sent it."


def for_cause(
    cause: str | None, job: JobJson, error: Error | None, status: StatusJson
) -> list[str]:
    """Return sentences that are safe to print. Only a job's owner is told how to run it again."""
    context = error.context if error else ""
    is_own = job["kind"] == "job" and job["user"] == status["you"]
    # With --failed, the command does not repeat work that an earlier rerun has done.
    rerun = f"gpud rerun --failed {job['id']}" if is_own else None
    match cause:
        case causes.CARD_MEMORY:
            sentences = _card_memory(job, context, status, rerun)
        case causes.HOST_MEMORY:
            sentences = _host_memory(job, rerun)
        case causes.SIGNAL:
            sentences = _signal(job, causes.signal_of(job, error))
        case causes.MISSING_MODULE:
            sentences = _missing_module(job, context)
        case causes.MISSING_FILE:
            sentences = iter([f"A file is missing. Relative paths start from {job['cwd']}."])
        case causes.TIME_LIMIT if rerun:
            sentences = _time_limit(job, rerun)
        case _:
            return []
    return list(map(printable, sentences))


def _card_memory(
    job: JobJson, context: str, status: StatusJson, rerun: str | None
) -> Iterator[str]:
    from gpud.client.failures import larger_cards

    had = larger_cards.memory_given(job, status)
    what = "share" if job["share"] else "slice" if any(g["mig"] for g in job["gpus"]) else "card"
    size = f", on a {what} of {format_size(had)}" if had else ""
    yield f"It ran out of card memory{size}. Try a smaller batch, or mixed precision."
    if had and rerun:
        yield from larger_cards.describe(job, had, larger_cards.needed(context), status, rerun)


def _host_memory(job: JobJson, rerun: str | None) -> Iterator[str]:
    yield f"It ran out of host memory (RAM), which is not the card's memory. {_LESS_HOST_MEMORY}"
    if not rerun:
        return
    if "more than its --mem" in (job["reason"] or ""):
        yield f"To give it more, run `{rerun} --mem {format_size(2 * job['request']['mem'])}`."
    elif job["reason_code"] == "out_of_memory" and not job["request"]["mem"]:
        yield f"To have memory set aside for it, run `{rerun} --mem SIZE`."


def _signal(job: JobJson, killer: signal.Signals | None) -> Iterator[str]:
    assert killer is not None
    who = "It" if job["signal"] else "One of its processes"
    yield f"{who} was killed by {killer.name}. {_SIGNALS.get(killer, _UNHANDLED)}"


def _missing_module(job: JobJson, context: str) -> Iterator[str]:
    named = re.search(r"No module named '?([\w.]{1,100})", context)
    module = f"the module {named[1]}" if named else "a module"
    programs = (*reversed(job.get("programs") or ()), *(job["command"] or ())[:1])
    python = next((it for it in programs if os.path.basename(it).startswith("python")), "Python")
    yield (
        f"{python} cannot find {module}. Install it there, or activate the right venv or conda "
        "environment before you submit or rerun the job."
    )


def _time_limit(job: JobJson, rerun: str) -> Iterator[str]:
    longer = math.ceil(2 * (job["request"]["time_limit"] or 0) / MINUTE) * MINUTE
    yield f"To give it more time, run `{rerun} --time {format_duration(longer)}`."
    if not job.get("requeue"):
        yield "If it saves checkpoints, see --warn and --requeue in `gpud submit --help`."
