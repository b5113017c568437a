"""Every command starts here, and only here does an error become a message and an exit status."""

import gc
import io
import os
import signal
import sys
from typing import NoReturn

from gpud.cli import flags, slurm, verbs
from gpud.cli.output import console, daemon_notes
from gpud.client.transport import Transport
from gpud.model.errors import BadInput, GpudError
from gpud.model.jobs.outcome import GPUD_STATUS

# These verbs are used most often, so all their flags are `flags.Flag`s, which need no typer.
_FAST_VERBS = ("submit", "queue")


def main() -> NoReturn:
    _open_standard_streams()
    arguments = sys.argv[1:]
    is_slurms = os.path.basename(sys.argv[0]) in slurm.COMMANDS
    # A launcher that calls Slurm's commands shows nobody their stderr.
    is_read = not is_slurms or sys.stderr.isatty()
    if is_read:
        Transport.on_silence = daemon_notes.say_waiting
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # A shell ends its loop or script only if the command died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        if sys.platform != "linux":
            raise GpudError("gpud runs on Linux only")
        status = _run_slurms(arguments) if is_slurms else _run(arguments)
        sys.stdout.flush()
    except GpudError as error:
        console.error(str(error))
        status = 2 if isinstance(error, BadInput) else 1
        if _exits_as_a_job(arguments):
            status = getattr(error, "status", GPUD_STATUS)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        console.error(str(error))
        # sys.exit would flush stdout, and writing to stdout may be what failed.
        os._exit(GPUD_STATUS if _exits_as_a_job(arguments) else 1)
    else:
        console.note_cut_off()
    if is_read:
        if arguments[:1] not in (["status"], ["top"]):
            daemon_notes.say_config_rejected()
        console.deliver_notices()
    gc.freeze()  # Python's last collections would add a tenth to the time of a submit.
    sys.exit(status)


def _run(arguments: list[str]) -> int:
    verb = arguments[0] if arguments and arguments[0] in verbs.VERBS + verbs.HIDDEN else None
    if verb in _FAST_VERBS:
        gc.disable()
        function = verbs.function(verb)
        if (values := flags.read(function, arguments[1:])) is not None:
            flags.call(function, values)
            return 0
    from gpud.cli import app

    return app.run(verb, arguments)


def _run_slurms(arguments: list[str]) -> int:
    gc.disable()
    from gpud.cli.slurm import entry

    return entry.run(sys.argv[0], arguments)


def _open_standard_streams() -> None:
    """Open /dev/null for each closed stream, or the next socket would take its number."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            mode = "r" if name == "stdin" else "w"
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
    # A character that the terminal cannot show, as in a name or a currency, must not be an error.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="replace")


def _exits_as_a_job(arguments: list[str]) -> bool:
    """Return whether the command exits with a job's status, so that gpud's errors need another."""
    verb, *rest = arguments or [""]
    follows = any(word == "--follow" or word.startswith("-f") for word in rest)
    return verb in ("run", "wait") or (verb == "logs" and follows)
