"""This names the common causes for which a job fails. Programs can rely on the names."""

from __future__ import annotations

import re
import signal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpud.client.failures.error_lines import Error
    from gpud.model.formats.documents import JobJson


CARD_MEMORY, HOST_MEMORY, SIGNAL = "card_memory", "host_memory", "signal"
MISSING_MODULE, MISSING_FILE, TIME_LIMIT = "missing_module", "missing_file", "time_limit"

_BY_REASON = {"out_of_memory": HOST_MEMORY, "over_gpu_mem": CARD_MEMORY, "time_limit": TIME_LIMIT}
# The first that matches counts, as TensorFlow has the same words for both kinds of memory.
_BY_TEXT = {
    HOST_MEMORY: r"\b_?(Array)?MemoryError|DefaultCPUAllocator|std::bad_alloc"
    r"|Cannot allocate memory|OOM when allocating.*device:CPU",
    CARD_MEMORY: r"CUDA (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|CU(BLAS|DNN|SOLVER)_STATUS_ALLOC_FAILED|OOM when allocating"
    r"|(RESOURCE_EXHAUSTED|Resource ?[eE]xhausted).*([Oo]ut of memory|[Ff]ailed to allocate)"
    r"|Cuda failure.*out of memory|(torch|cuda)\.(memory\.)?OutOfMemoryError",
    MISSING_MODULE: r"No module named ",
    MISSING_FILE: r"FileNotFoundError|No such file or directory",
}
_SIGNAL_IN_TEXT = (
    r"is killed by signal: ([A-Za-z ]+)|failed \(exitcode: -([0-9]{1,2})\)"
    r"|(?:terminated with signal |died with <Signals\.)(SIG[A-Z0-9]+)"
)
_SIGNALS = {
    clue: known
    for known in signal.Signals
    for clue in (str(known.value), known.name, signal.strsignal(known))
}


def of(job: JobJson, error: Error | None) -> str | None:
    """Return the cause, or None if it is not one of the common ones."""
    if cause := _BY_REASON.get(job["reason_code"] or ""):
        return cause
    if job["reason_code"] not in ("exit_code", "signal"):
        return None
    killer = signal_of(job, error)
    # A program aborts by itself, so its log can say why. Any other signal comes without warning.
    if error is not None and killer in (None, signal.SIGABRT):
        named = (name for name, pattern in _BY_TEXT.items() if re.search(pattern, error.context))
        if cause := next(named, None):
            # JAX does not say which memory it lacks.
            return HOST_MEMORY if cause == CARD_MEMORY and not job["gpus"] else cause
    return SIGNAL if killer else None


def signal_of(job: JobJson, error: Error | None) -> signal.Signals | None:
    """Return the signal that killed the job's program, or one of its ranks or workers."""
    # A shell exits with 128 plus the signal that killed its command.
    clues = [str(job["signal"] or (job["exit_code"] or 0) - 128)]
    if error is not None and (said := re.search(_SIGNAL_IN_TEXT, error.context)):
        clues += filter(None, said.groups())
    return next(filter(None, map(_SIGNALS.get, clues)), None)
