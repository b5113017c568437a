"""`gpud run --in JOB` runs a second command in this terminal, on the cards of a running job."""

import select
import signal

from gpud.cli.launch.foreground import accept, listen
from gpud.cli.launch.invocation import Invocation
from gpud.cli.launch.pty_relay import pass_on_interrupt, relay
from gpud.cli.output import console
from gpud.client import new_key
from gpud.model.errors import GpudError
from gpud.model.formats.json import Json
from gpud.model.jobs.outcome import exit_status
from gpud.system.locations import run_address

_CALL_TIMEOUT = 30.0


def run_in_job(program: Invocation, job_id: int) -> int:
    """Have the job's supervisor start the program, relay for it, and return its exit status."""
    client, key, supervisor = console.connect(), new_key(), None
    with listen(run_address(key)) as listener:
        client.start_in(
            job_id, program.command, key=key, env=program.env, variables=program.variables
        )
        while supervisor is None:
            if not select.select([listener], [], [], _CALL_TIMEOUT)[0]:
                raise GpudError(f"the supervisor of job {job_id} did not start the command")
            supervisor = accept(listener)
    with supervisor:
        record, interrupt_typed = relay(supervisor)
    record = record or {"cause": "terminated"}
    if why := _why_ended(job_id, record):
        console.error(why)
    if record.get("signal") == signal.SIGINT:
        pass_on_interrupt(typed=interrupt_typed)
    lost = record["cause"] == "terminated"
    return exit_status(record.get("exit_code"), record.get("signal"), timed_out=False, lost=lost)


def _why_ended(job_id: int, record: Json) -> str | None:
    """Return why the command ended, or None if it did so by itself."""
    match record["cause"]:
        case "stop":
            return f"job {job_id} is ending, and this command ends with it"
        case "terminated":
            return f"the connection to job {job_id} was lost. See `gpud show {job_id}`"
        # A job's second commands share one count of kills, so the kill may have been another's.
        case "out_of_memory" if record.get("signal") == signal.SIGKILL:
            return "the command ran out of host memory"
    return record.get("detail")
