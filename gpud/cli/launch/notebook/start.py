"""The process that Jupyter starts asks its notebook's keeper for cards, and runs the kernel."""

import contextlib
import hashlib
import json
import os
import socket
import threading
import time

from gpud.cli.launch import invocation
from gpud.cli.launch.foreground import report_end
from gpud.cli.launch.notebook import await_kernel, cardless, keeper
from gpud.cli.launch.pty_relay import relay
from gpud.model.formats.json import Json
from gpud.model.request import Request
from gpud.system.locations import find_socket
from gpud.system.peer import Peer


def start_kernel(request: Request, name: str | None, python: str, connection_file: str) -> int:
    """Run the kernel on its cards and return its exit status, or become a kernel with no card."""
    jupyter, command = os.getppid(), [python, "-m", "ipykernel_launcher"]
    program = invocation.prepare(await_kernel.wrap(command), None)
    # This variable names Jupyter, which is not the kernel's parent, so this process watches it.
    program.env.pop(b"JPY_PARENT_PID", None)
    kernel = os.geteuid(), find_socket(), os.getcwd(), request, name, python
    addresses = keeper.Addresses(_address(kernel, connection_file), _address(kernel, jupyter))
    link, answer, passed = _ask(keeper.KernelJob(program, request, name or "kernel"), addresses)
    if not passed:
        cardless.become([*command, "-f", connection_file], answer, link)
    threading.Thread(target=_exit_with_parent, args=(jupyter,), daemon=True).start()
    with socket.socket(fileno=passed[0]) as supervisor, socket.socket(fileno=passed[1]) as job:
        with contextlib.suppress(OSError):  # If the job has just ended, its supervisor says why.
            job.send(os.fsencode(connection_file))
        record, _ = relay(supervisor, streams_to=job)
    return report_end(answer["job"], record)


def _address(*parts: object) -> str:
    return f"\0gpud-kernel-{hashlib.sha256(ascii(parts).encode()).hexdigest()}"


def _ask(
    kernel_job: keeper.KernelJob, addresses: keeper.Addresses
) -> tuple[socket.socket, Json, list[int]]:
    """Return a link to the notebook's keeper, which may be new, its answer and what it passed."""
    for address in addresses:
        link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        if link.connect_ex(address) == 0 and Peer.of(link).uid == os.geteuid():
            link.setblocking(True)
            answer, passed = _receive(link)
            if answer:
                return link, answer, passed
        link.close()
    link = keeper.start(kernel_job, addresses)
    answer, passed = _receive(link)
    return link, answer or {"text": cardless.PLACE_LOST}, passed


def _receive(link: socket.socket) -> tuple[Json, list[int]]:
    """Wait for a keeper's answer, which is empty if the keeper has ended."""
    try:
        message, passed, _, _ = socket.recv_fds(link, keeper.MAX_MESSAGE, 2)
    except ConnectionError:
        return {}, []
    return json.loads(message or "{}"), passed


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
