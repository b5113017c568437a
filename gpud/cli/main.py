"""Every command starts here, and only here does an error become a message and an exit status."""

import contextlib
import gc
import io
import os
import sys
from typing import TYPE_CHECKING, NoReturn

from gpud.cli import flags, slurm, verbs
from gpud.cli.output import console, daemon_notes
from gpud.client.transport import Transport
from gpud.model.errors import BadInput, GpudError

if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` only adds enums to it, which are slow to define.

# These verbs are used most often, so all their flags are `flags.Flag`s, which need no typer.
_FAST_VERBS = ("submit", "status", "queue", "show")


def main() -> NoReturn:
    _open_standard_streams()
    arguments = sys.argv[1:]
    is_slurms = os.path.basename(sys.argv[0]) in slurm.COMMANDS
    is_fast = is_slurms or _fast_verb(arguments) is not None
    if is_fast:
        gc.disable()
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
        status = _status_for(error, arguments)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        console.error(str(error))
        # sys.exit would flush stdout, and writing to stdout may be what failed.
        os._exit(_status_for(error, arguments))
    else:
        console.note_cut_off()
    if is_read:
        if arguments[:1] not in ([], ["status"], ["top"]):
            daemon_notes.say_config_rejected()
        console.deliver_notices()
    if is_fast:
        _exit_at_once(status)
    gc.freeze()  # Python's last collections would add a tenth to the time of a command.
    sys.exit(status)


def _fast_verb(arguments: list[str]) -> str | None:
    if not arguments:
        # With no words, gpud shows the status, unless a shell is asking typer for completions.
        return None if "_GPUD_COMPLETE" in os.environ else "status"
    return arguments[0] if arguments[0] in _FAST_VERBS else None


def _exit_at_once(status: int) -> NoReturn:
    """Exit without Python's own cleanup, which takes a twentieth of a fast command's time."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)


def _run(arguments: list[str]) -> int:
    # The daemon avoids typer too, which would take 3 MiB for as long as it runs.
    plain = "serve" if arguments[:1] == ["serve"] else _fast_verb(arguments)
    if plain is not None:
        function = verbs.function(plain)
        if (values := flags.read(function, arguments[1:])) is not None:
            flags.call(function, values)
            return 0
    from gpud.cli import app

    verb = arguments[0] if arguments and arguments[0] in verbs.VERBS + verbs.HIDDEN else None
    return app.run(verb, arguments)


def _run_slurms(arguments: list[str]) -> int:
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


def _status_for(error: Exception, arguments: list[str]) -> int:
    """Return the exit status of a command that failed with this error."""
    if _exits_as_a_job(arguments):
        from gpud.model.jobs.outcome import GPUD_STATUS

        return getattr(error, "status", GPUD_STATUS)
    return 2 if isinstance(error, BadInput) else 1


def _exits_as_a_job(arguments: list[str]) -> bool:
    """Return whether the command exits with a job's status, so that gpud's errors need another."""
    verb, *rest = arguments or [""]
    follows = any(word == "--follow" or word.startswith("-f") for word in rest)
    return verb in ("run", "wait") or (verb == "logs" and follows)
