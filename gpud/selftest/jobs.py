"""Each job of the selftest runs the probe, which ends when the selftest does."""

import contextlib
import json
import os
import select
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from gpud.client import Client, is_final, new_key
from gpud.model.errors import GpudError, Refused
from gpud.model.formats.documents import JobJson
from gpud.model.formats.json import Json
from gpud.model.options import Options
from gpud.model.request import Request
from gpud.selftest import probe
from gpud.selftest.results import Failed, Result, Skipped
from gpud.system.locations import run_address
from gpud.system.peer import Peer

_TIME_LIMIT = 300.0
_START_TIMEOUT, _QUEUE_TIMEOUT, _ANSWER_TIMEOUT = 10.0, 120.0, 60.0
# A job that is paused can exit only once it has resumed.
_EXIT_TIMEOUT = 30.0
# A job that waits for one of these will start once the selftest's other jobs have ended.
_TEMPORARY_REASONS = ("user_cap", "group_cap", "power_budget", "mem", "cutting")
_CHECK_DRIVER = "Look for Xid lines in `sudo dmesg`, and check that libcuda matches the driver"


class AdminClient(Client):
    """This client adds the routes that only the selftest uses."""

    def selftest_settings(self) -> Json:
        return dict(self._call("GET", "/v1/selftest"))

    def save_selftest(self, results: Sequence[Result], *, passed: bool) -> None:
        def cards(status: str) -> list[int]:
            matching = (result for result in results if result.status == status)
            return sorted({index for result in matching for index in result.cards})

        body = {"passed": passed, "passed_cards": cards("passed"), "failed_cards": cards("failed")}
        self._call("PUT", "/v1/selftest", body)

    def metrics(self) -> str:
        return str(self._call("GET", "/v1/selftest/metrics")["text"])

    def remove_when_idle(self, slice_uuid: str) -> None:
        self._call("POST", "/v1/selftest/remove-slice", {"uuid": slice_uuid})

    def begin_pause_test(self, card_uuid: str) -> str:
        """Have the box kept empty, and return the name for the jobs that may still start."""
        return str(self._call("POST", "/v1/selftest/pause", {"uuid": card_uuid})["name"])

    def finish_pause_test(self, *, passed: bool, failure: str | None = None) -> None:
        self._call("PUT", "/v1/selftest/pause", {"passed": passed, "failure": failure})


class ProbeJob:
    """A probe job is one job, with a connection to its probe. `queued` makes it."""

    def __init__(self, client: Client, job: JobJson, listener: socket.socket) -> None:
        self.job = job
        self._client = client
        self._listener = listener
        self._supervisor: socket.socket | None = None
        self._pipe, self._probes_end = socket.socketpair()
        self._answers = self._pipe.makefile("rb")
        self._pipe.settimeout(_ANSWER_TIMEOUT)
        self._broken: Failed | None = None

    @property
    def id(self) -> int:
        return int(self.job["id"])

    @property
    def granted(self) -> list[str]:
        return [(gpu["mig"] or gpu)["uuid"] for gpu in self.job["gpus"]]

    def start(self) -> "ProbeJob":
        """Wait for the job to start, and give the probe its streams."""
        began = time.monotonic()
        while self._supervisor is None:
            if select.select([self._listener], [], [], 0.5)[0]:
                caller, _ = self._listener.accept()
                self._supervisor = caller if Peer.of(caller).uid in (0, os.geteuid()) else None
            self.job = self._client.show(self.id)
            self._check_wait(time.monotonic() - began)
        with self._probes_end:
            socket.send_fds(self._supervisor, [b"s"], [self._probes_end.fileno()] * 3)
        return self

    def ask(self, *request: object) -> Any:
        """Send the probe a request, and return its answer."""
        self.send(*request)
        return self.receive(str(request[0]))

    def send(self, *request: object) -> None:
        with contextlib.suppress(OSError):  # Its answer will be missed, which says more.
            self._pipe.sendall(json.dumps(request).encode() + b"\n")

    def receive(self, request: str) -> Any:
        if self._broken is not None:
            raise Skipped(f"its job is no longer usable: {self._broken}")
        answer = self._next_answer(request)
        if "error" in answer:
            raise Failed(answer["error"], _CHECK_DRIVER)
        return answer["result"]

    def close(self) -> None:
        """End the probe's input, so that it exits. Cancel the job if it does not."""
        for stream in (self._answers, self._pipe, self._probes_end, self._listener):
            stream.close()
        with contextlib.suppress(GpudError):
            timeout = _EXIT_TIMEOUT if self._supervisor and self._broken is None else 0
            if not is_final(self._client.wait(self.id, timeout=timeout)):
                self._client.cancel([self.id])
                self._client.wait(self.id, timeout=_START_TIMEOUT)
        if self._supervisor is not None:
            self._supervisor.close()

    def _check_wait(self, waited: float) -> None:
        """Raise Failed or Skipped if the job has ended, or has waited too long to start."""
        job = self.job
        if is_final(job):
            raise Failed(f"job {self.id} ended at once: {job['reason']}", "See the daemon's log")
        will_start = job["started_at"] or job["reason_code"] in _TEMPORARY_REASONS
        if waited > (_QUEUE_TIMEOUT if will_start else _START_TIMEOUT):
            if job["reason_code"] in ("memory_in_use", "cut_failed", "launch_failed"):
                raise Failed(f"its job did not start: {job['reason']}", "See `gpud status`")
            raise Skipped(f"its job waited too long to start: {job['reason']}")

    def _next_answer(self, request: str) -> Json:
        seen = f"the job did not answer `{request}` in {_ANSWER_TIMEOUT:.0f} s"
        with contextlib.suppress(TimeoutError):
            last = b""
            with contextlib.suppress(ConnectionError):
                # Other lines are the driver's own messages, or a crash.
                for last in self._answers:
                    if last.startswith(b'{"'):
                        return dict(json.loads(last))
            seen = f"the job died during `{request}`. {last.decode(errors='replace')}".strip()
        self._broken = Failed(seen, _CHECK_DRIVER)
        raise self._broken


@contextlib.contextmanager
def queued(
    client: Client, request: Request, name: str = "selftest", *, pausable: bool = False
) -> Iterator[ProbeJob]:
    """Submit a probe job, and end it when the block ends.

    It is a `gpud run`, unless it is to be `pausable`, which only a batch job can be.
    """
    key = new_key()
    command = [sys.executable, "-I", "-S", probe.__file__]
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(run_address(key))
        listener.listen()
        try:
            job = client.submit(
                [*command, run_address(key)[1:]] if pausable else command,
                replace(request, time_limit=_TIME_LIMIT),
                name=name,
                output=os.devnull if pausable else None,
                options=Options(pausable=pausable),
                cwd="/",
                key=key,
                kind="job" if pausable else "run",
            )
        except Refused as refusal:
            raise Skipped(f"its job was refused: {str(refusal).splitlines()[0]}") from None
        with contextlib.closing(ProbeJob(client, job, listener)) as made:
            yield made
