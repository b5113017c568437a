"""A foreground job uses this process's terminal or streams, and ends when this process does."""

import contextlib
import os
import select
import signal
import socket

from gpud.cli.launch.invocation import Invocation
from gpud.cli.launch.pty_relay import pass_on_interrupt, relay
from gpud.cli.output import console, submit_result
from gpud.client import is_final, new_key
from gpud.model.errors import GpudError, Unreachable
from gpud.model.formats.documents import JobJson
from gpud.model.formats.json import Json
from gpud.model.jobs.outcome import exit_status
from gpud.model.options import Options
from gpud.model.request import Request
from gpud.presentation import job_text
from gpud.system.locations import run_address
from gpud.system.peer import Peer

_POLL_INTERVAL = 0.5


def run_in_foreground(
    program: Invocation,
    request: Request,
    name: str | None,
    reservation: int | None = None,
    *,
    notify: bool = False,
    hint: str = "",
) -> int:
    """Queue the program, relay its input and output until it ends, and return its exit status.

    `hint` follows the first message about the wait for cards.
    """
    client, key = console.connect(), new_key()
    with listen(run_address(key)) as listener:
        job = client.submit(
            program.command,
            request,
            name=name or program.name,
            reservation=reservation,
            options=Options(variables=program.variables, notify=notify),
            env=program.env,
            key=key,
            kind="run",
        )
        submit_result.warn_of_default_time(job, request.time_limit)
        submit_result.warn_of_changed_request(job)
        submit_result.warn_of_unused_reservation(client, job)
        console.note_simulation(client)
        supervisor = _await_supervisor(listener, job, hint)
    with supervisor:
        record, interrupt_typed = relay(supervisor)
    status = report_end(job, record)
    if record and record.get("signal") == signal.SIGINT:
        pass_on_interrupt(typed=interrupt_typed)
    return status


def listen(address: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(address)
    listener.listen()
    return listener


def accept(listener: socket.socket, *, from_root: bool = True) -> socket.socket | None:
    """Return the next connection, unless another user made it. A supervisor may be root's."""
    connection, _ = listener.accept()
    uid = Peer.of(connection).uid
    if uid == os.geteuid() or (from_root and uid == 0):
        return connection
    connection.close()
    return None


def _await_supervisor(listener: socket.socket, job: JobJson, hint: str) -> socket.socket:
    """Say why the job waits until its supervisor connects, and return that connection.

    The daemon has no part in the connection, so it can restart at any point without harm.
    """
    shown_reason = None
    while True:
        if job["started_at"] is None and not is_final(job) and job["reason_code"] != shown_reason:
            console.say(job_text.progress(job) + ("" if shown_reason else hint))
            shown_reason = job["reason_code"]
        called = select.select([listener], [], [], _POLL_INTERVAL)[0]
        if called and (connection := accept(listener)):
            if shown_reason:
                console.say(f"{job_text.title(job)} is starting.")
            return connection
        with contextlib.suppress(Unreachable):
            job = console.reconnect().show(job["id"])
        if is_final(job):
            raise GpudError(job_text.progress(job))


def report_end(job: JobJson, record: Json | None) -> int:
    """Say why the job ended, unless it ended by itself, and return its exit status."""
    # After this wait, the user's next command sees that the job has ended and its cards are free.
    with contextlib.suppress(GpudError):
        job = console.reconnect().wait(job["id"], timeout=2)
    record = record or {"cause": "terminated", "detail": "the connection to the job was lost"}
    if cause := record["cause"]:
        console.error(job_text.progress(job) if is_final(job) else record.get("detail") or cause)
    return exit_status(
        record.get("exit_code"),
        record.get("signal"),
        timed_out=cause == "time_limit",
        lost=cause == "terminated",
    )
