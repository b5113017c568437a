"""`gpud demo` runs a real daemon on simulated cards, which simulated users keep busy."""

import asyncio
import contextlib
import logging
import os
import random
import secrets
import shlex
import signal
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from gpud.config import Address
from gpud.config.sections import (
    Config,
    Gpus,
    Idle,
    Jobs,
    Prices,
    Quick,
    Scheduler,
    Server,
    UserSettings,
)
from gpud.daemon.services import Services
from gpud.model.errors import GpudError
from gpud.model.formats.quantities import GIB, MINUTE
from gpud.model.jobs.job import Job, Kind, User
from gpud.model.options import Options
from gpud.model.planning.history import History
from gpud.model.request import Request
from gpud.model.submission import Context, Submission
from gpud.server import assemble, journal, sockets
from gpud.server.options import ServeOptions
from gpud.system import locations

CARDS = "5xRTX3090,1xA100:3g.20gb+1g.10gb+1g.5gb+1g.5gb"
_CLEANUP_TIMEOUT = 2 * MINUTE
_CONFIG = Config(
    gpus=Gpus(poll_interval=1),
    scheduler=Scheduler(half_life=10 * MINUTE),
    jobs=Jobs(kill_grace=3, launcher="plain"),
    idle=Idle(terminals=False),
    quick=Quick(rest=15),
    prices=Prices(kwh=0.3, rent_per_hour={"3090": 0.25, "A100": 1.5}),
    users={"sim-nlp": UserSettings(weight=2)},
)


@dataclass(frozen=True)
class _SimulatedUser:
    """A simulated user keeps `backlog` jobs in the queue. Each of their epochs takes a second."""

    name: str
    script: str
    request: Request
    backlog: int = 1
    epochs: tuple[int, int] = (6, 20)
    pausable: bool = False
    arrives_after: float = 0


_LENDER = _SimulatedUser(
    "sim-climate", "pretrain.py", Request(cards=(0,)), epochs=(3000, 3600), pausable=True
)
# It names the lender's card, as it would otherwise often find room on a shared one.
_QUICK = Request(cards=(0,), shared=True, gpu_mem=4 * GIB, time_limit=5 * MINUTE)
_USERS = (
    _LENDER,
    _SimulatedUser("sim-student", "debug.py", _QUICK, epochs=(20, 30), arrives_after=5),
    _SimulatedUser("sim-vision", "sweep.py", Request(), backlog=6),
    _SimulatedUser("sim-nlp", "finetune.py", Request(gpus=2)),
    _SimulatedUser(
        "sim-audio", "notebook", Request(shared=True, gpu_mem=7 * GIB, model="3090"), backlog=2
    ),
    _SimulatedUser("sim-speech", "evaluate.py", Request(mig="1g.5gb"), backlog=3),
    _SimulatedUser("sim-robots", "policy.py", Request(mig="3g.20gb")),
)
_TRAINING = (
    'for n in $(seq "$1"); do echo "epoch $n/$1  loss 0.$((900 / (n + 1) + 99))"; sleep 1; done'
)

_WELCOME = """\
A simulated box is up: five RTX 3090s, an A100 in four slices, and seven users.
The cards and the users are simulated. The daemon, queue and processes are real.
Watch card 0: its long job is paused whenever a quick job borrows the card.

Try these in a second terminal:
{setup}
  gpud top
  gpud submit --gpus 1 sh -c 'echo I got card $CUDA_VISIBLE_DEVICES'
  gpud queue
  gpud submit --gpus 4 --dry-run true
  gpud report
  gpud run bash

The web page is at http://{address}/ and the metrics at http://{address}/metrics

Ctrl-C ends the demo and its jobs, and removes its files.
"""


async def run(socket: Path | None, listen: Address | None) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    journal.set_up_logging(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="gpud-demo-") as folder:
        options = ServeOptions(
            state_dir=Path(folder, "state"),
            socket=socket or Path(locations.personal_socket()),
            listen=listen or _usual_or_any_port(),
            simulate=CARDS,
            personal=True,
            log_folder=Path(folder, "logs"),
        )
        async with assemble.running(_CONFIG, options) as server:
            tasks = server.daemon.tasks
            users = []
            try:
                # The lender must have its card before the other users fill the box.
                first = await _submit(server.services, folder, _LENDER)
                _invent_past(server.daemon.database.ledger.history, first)
                users = [tasks.spawn(_keep_busy(server.services, stop, folder, u)) for u in _USERS]
                welcome = _WELCOME.format(setup=_setup(server.socket), address=server.address)
                print(welcome, flush=True)
                await tasks.until(stop)
            finally:
                stop.set()
                # If the loop is what failed, no cancel would ever be answered.
                async with asyncio.timeout(_CLEANUP_TIMEOUT):
                    await asyncio.gather(*users, return_exceptions=True)
                    await _cancel_all(server.services)


def _invent_past(history: History, example: Job) -> None:
    """Note how long each user's jobs run. With no past, gpud would guess an hour for each."""
    for user in _USERS:
        job = replace(example, user=user.name, name=user.script, request=user.request, command=())
        for seconds in (min(user.epochs), fmean(user.epochs), max(user.epochs)):
            history.note_length(job, seconds)


async def _keep_busy(
    services: Services, stop: asyncio.Event, folder: str, user: _SimulatedUser
) -> None:
    await _sleep(stop, user.arrives_after)
    while not stop.is_set():
        unfinished = (await services.queries.unfinished()).values()
        if sum(job.user == user.name for job in unfinished) < user.backlog:
            await _submit(services, folder, user)
        else:
            await _sleep(stop, random.uniform(2, 8))


async def _sleep(stop: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), seconds)


async def _submit(services: Services, folder: str, user: _SimulatedUser) -> Job:
    submission = Submission(
        secrets.token_hex(8),
        Kind.JOB,
        user.request,
        ("sh", "-c", _TRAINING, user.script, str(random.randint(*user.epochs))),
        Context(folder, {"PATH": os.defpath}, 0o022),
        user.script,
        options=Options(pausable=user.pausable),
    )
    return await services.submitter.submit(User(user.name, os.geteuid()), submission)


async def _cancel_all(services: Services) -> None:
    admin = User("the demo", os.geteuid(), admin=True)
    while ids := list(await services.queries.unfinished()):
        await services.control.cancel(admin, ids)
        await services.queries.wait(ids[0], lambda state: state.final, timeout=1)


def _usual_or_any_port() -> Address:
    usual = Server().listen
    try:
        sockets.tcp_listener(usual).close()
    except GpudError:
        return usual._replace(port=0)
    return usual


def _setup(socket: str) -> str:
    """Return the lines that a fresh terminal needs to find this command and this daemon."""
    lines = ""
    scripts = Path(sys.executable).parent
    if sys.prefix != sys.base_prefix and (scripts / "gpud").exists():
        lines += f'\n  export PATH={shlex.quote(str(scripts))}:"$PATH"'
    if locations.find_socket() != socket or "GPUD_SOCKET" in os.environ:
        lines += f"\n  export GPUD_SOCKET={shlex.quote(socket)}"
    return lines
