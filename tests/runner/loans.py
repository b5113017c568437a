"""Runs a real runner with no daemon around it, so that a test can take each step of a loan."""

import asyncio
import secrets
import threading
from dataclasses import replace

import psutil

from gpud.model.formats.quantities import MIB
from gpud.model.jobs import lifecycle
from gpud.model.jobs.grant import Grant
from gpud.model.jobs.job import Attempt
from gpud.model.jobs.loan import Lending, Method
from gpud.model.submission import Context
from gpud.runner import processes
from gpud.runner.folder import AttemptFolder
from gpud.runner.order import AttemptSettings, StopRequest
from gpud.runner.plain import PlainLauncher
from gpud.runner.runner import Runner
from tests.harness import build
from tests.harness.driver import long_uuid
from tests.harness.waiting import TIMEOUT, is_alive, read_line, until

CARD = replace(build.card(0), uuid=long_uuid(0))


class Loans:
    """The runner of a box. Its event loop has a thread of its own, so that tests can block."""

    def __init__(self, box):
        self.box = box
        self.attempts = []
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever)
        self._thread.start()
        self.runner = None

    def submit(self, line, *, lenders=(), **fields):
        """Start a job, and return its `Running`."""
        self.runner = self.runner or self._new_runner()
        number, work = len(self.attempts) + 1, self.box.work
        job = build.job(
            number,
            "nobody",
            command=("/bin/sh", "-c", line),
            cwd=str(work),
            log=str(work / f"{number}.log"),
            spool=self.runner.spool.write(Context(str(work), self.box.env, 0o022)),
            **fields,
        )
        grants = (Grant(CARD.devices[0], CARD.devices[0].memory),)
        job = replace(job, uid=psutil.Process().uids().effective)
        # Orphans are found by their token, so no other test's job may have the same one.
        job = lifecycle.start(job, Attempt(secrets.token_hex(8), processes.boot_id(), 0, grants))
        self.attempts.append(Running(self, job, [lender.job for lender in lenders]))
        return self.attempts[-1]

    def soon(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def call(self, coroutine):
        return self.soon(coroutine).result(TIMEOUT)

    def go_away(self):
        """Stop acting, as a daemon that has died."""

        async def cancel_all():
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            if self.runner is not None:
                await self.runner.launcher.close()

        self.call(cancel_all())

    def come_back(self):
        self.runner = self._new_runner()
        for attempt in self.attempts:
            attempt.follow()

    def close(self):
        self.go_away()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def pid_of(self, name):
        return int(read_line(self.box.work / f"{name}.pid"))

    def _new_runner(self):
        self.box.state.mkdir(exist_ok=True)
        return Runner(self.box.state, PlainLauncher(), check_logins=False)


class Running:
    """One attempt, with the calls that a daemon makes for it."""

    def __init__(self, loans, job, lenders):
        self._loans, self.job, self._lenders = loans, job, lenders
        self.folder = AttemptFolder(loans.box.state / f"attempts/{job.id}-{job.attempt.token}")
        self.follow()

    def follow(self):
        self._stop = StopRequest()
        settings = AttemptSettings(
            [CARD], 60, self._stop, lambda: self.job.request.time_limit, lenders=self._lenders
        )
        self._outcome = self._loans.soon(self._loans.runner.run_attempt(self.job, settings))

    @property
    def pauser(self):
        return self._loans.runner.pauser(self.job)

    @property
    def control(self):
        return self._loans.runner.control(self.job)

    def begin_pause(self, training=None, *, resume_after=3600, again=False, mib=1100):
        """Begin to freeze the job, or to move this training out. Return a future of the state."""
        lending = Lending(pauses=self.job.lending.pauses + (not again))
        self.job = replace(self.job, attempt=replace(self.job.attempt, lending=lending))
        method = Method.FREEZE if training is None else Method.MOVE
        process = processes.stat(training.pid).identity if training and not again else None
        return self._loans.soon(self.pauser.pause(method, process, mib * MIB, resume_after))

    def pause(self, *arguments, **options):
        return self.begin_pause(*arguments, **options).result(TIMEOUT)

    def begin_resume(self):
        return self._loans.soon(self.pauser.resume())

    def resume(self):
        return self.begin_resume().result(TIMEOUT)

    def set_time_limit(self, seconds):
        self.job = replace(self.job, request=replace(self.job.request, time_limit=seconds))
        self._loans.call(self.control.send_time_limit())

    def stop(self):
        self._loans.loop.call_soon_threadsafe(self._stop.set)

    def outcome(self, timeout=TIMEOUT):
        return self._outcome.result(timeout)

    def supervisor(self):
        return psutil.Process(until(self.folder.supervisor).pid)

    def kill_supervisor(self):
        supervisor = self.supervisor()
        supervisor.kill()
        until(lambda: not is_alive(supervisor.pid))

    def output(self):
        return (self._loans.box.work / f"{self.job.id}.log").read_text()


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED
