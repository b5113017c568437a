"""`Client` calls the daemon's socket API, for Python programs and for the command line.

Start here. `transport.py` has the HTTP, `bodies.py` and `submissions.py` turn arguments into JSON,
`failures/` says why jobs failed, and `acquire.py` has `gpud.acquire`. For example:

from gpud.client import Client
from gpud.model.request import Request

client = Client()
job = client.submit(["python", "train.py"], Request(gpus=2, time_limit="2h"))
print(client.wait(job)["state"])
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

from gpud.client import bodies
from gpud.client.bodies import Env as Env
from gpud.client.bodies import Word as Word
from gpud.client.transport import RETRY_PAUSE, Transport
from gpud.model.errors import BadInput, GpudError, Refused, StorageError
from gpud.model.formats import arguments
from gpud.model.formats.arguments import JobOrId, Jobs
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import MAX_DURATION, Ranges, format_ids
from gpud.model.formats.text import from_wire, printable
from gpud.model.jobs.state import State

if TYPE_CHECKING:
    import subprocess
    from datetime import datetime, timedelta

    from gpud.model.code import Code
    from gpud.model.formats.documents import JobJson, StatusJson
    from gpud.model.options import Options
    from gpud.model.request import Request
    from gpud.model.sweep import Spread

_WAIT_RETRY_TIMEOUT = 600.0


def new_key() -> str:
    """Return a random key. The daemon queues a submit only once for each key."""
    return os.urandom(16).hex()


def is_final(job: JobJson) -> bool:
    """Return whether the job has ended, even if its state is one that a later daemon added."""
    return job["finished_at"] is not None


class Client(Transport):
    """A client has one method for each request that the daemon answers.

    Every request can safely be repeated, so one that a restart interrupts is retried. A method
    that takes an id also takes a job. One that takes `ids` also takes one, or a text like "41-80".
    """

    def submit(
        self,
        command: Sequence[Word],
        request: Request | None = None,
        *,
        name: str | None = None,
        output: Word | None = None,
        reservation: JobOrId | None = None,
        options: Options | None = None,
        sweep: Spread | None = None,
        cwd: Word | None = None,
        env: Env | None = None,
        key: str | None = None,
        kind: Literal["job", "run"] = "job",
        dry_run: bool = False,
    ) -> Any:
        """Queue a command, by default in this process's directory, environment and umask.

        Return a `JobJson`, or a `DryRunJson` for a dry run. For a sweep it is the first job, whose
        `sweep` gives the range of ids.
        """
        from gpud.client import submissions

        body = submissions.job(kind, command, request, options, sweep, cwd, env)
        folder = body["context"]["cwd"].replace("%", "%%")
        return self._submit(
            dry_run,
            key,
            **body,
            name=arguments.text("name", name),
            output=None if output is None else os.path.join(folder, bodies.word("output", output)),
            reservation=arguments.optional(arguments.job_id)("reservation", reservation),
        )

    def reserve(
        self,
        request: Request,
        *,
        start: float | str | datetime | None = None,
        name: str | None = None,
        notify: bool = False,
        key: str | None = None,
        dry_run: bool = False,
    ) -> Any:
        """Reserve cards, and return as `submit` does. With `start`, book them for then."""
        from gpud.client import submissions

        body = submissions.reservation(request) | {
            "start": arguments.moment("start", start),
            "name": arguments.text("name", name),
            "options": {"notify": arguments.flag("notify", notify)},
        }
        return self._submit(dry_run, key, **body)

    def rerun(
        self,
        ids: Jobs,
        *,
        failed: bool = False,
        code: Mapping[str, Code] | None = None,
        programs: Mapping[str, str] | None = None,
        env: Env | None = None,
        key: str | None = None,
        **request: Any,
    ) -> JobJson:
        """Queue finished jobs again, each in its own directory, and return the first new one.

        Other keywords are new values for fields of their `Request`, as in `time_limit="4h"`.
        If the environment finds another program than the job's submit did, this gives a warning.
        """
        from gpud.client import programs as job_programs
        from gpud.client import submissions
        from gpud.model.request import read_changes

        body: Json = {
            "key": _key(key),
            "ids": bodies.job_ids(ids),
            "failed": arguments.flag("failed", failed),
            **submissions.rerun(code or {}, env),
        }
        if programs is None:
            originals = []
            # An older daemon has no record of programs. Any other error will come again below.
            with contextlib.suppress(GpudError):
                originals = self.show_many(body["ids"])
            programs = job_programs.moved(originals, body["context"]["env"])
            for old, new in programs.items():
                warnings.warn(printable(job_programs.describe(old, new)), stacklevel=2)
        newer = {"request": read_changes(request), "programs": programs}
        body |= {name: value for name, value in newer.items() if value}
        return cast("JobJson", self._call("POST", "/v1/rerun", body))

    def edit(
        self,
        ids: Jobs,
        *,
        name: str | None = None,
        priority: int | None = None,
        after: Jobs | Ranges | None = None,
        after_any: Jobs | Ranges | None = None,
        start: float | str | datetime | None = None,
        at_once: int | None = None,
        pausable: bool | None = None,
        **request: Any,
    ) -> list[JobJson]:
        """Change all of the jobs or none of them, and return them.

        Other keywords are new values for fields of their `Request`, and there None removes a value.
        An empty `after` removes that option, and so does 0 for `start` and `at_once`.
        """
        from gpud.model.request import read_changes

        number, ranges = map(arguments.optional, (arguments.whole_number, arguments.job_ranges))
        body: Json = {
            "ids": bodies.job_ids(ids),
            "request": read_changes(request),
            "name": arguments.text("name", name),
            "priority": number("priority", priority),
            "after": ranges("after", after),
            "after_any": ranges("after_any", after_any),
            "start": arguments.moment("start", start),
            "at_once": number("at_once", at_once),
        }
        # An older daemon refuses a field that it does not know.
        if pausable is not None:
            body["pausable"] = arguments.flag("pausable", pausable)
        return list(self._call("POST", "/v1/edit", body))

    def signal(self, ids: Jobs, signal: str | int, *, key: str | None = None) -> list[JobJson]:
        """Send a signal, like "USR1", to the trainings of running jobs, and return the jobs."""
        if (name := arguments.signal_name("signal", signal)) is None:
            raise arguments.wrong_type("signal", 'a signal, like "USR1"', signal)
        body = {"key": _key(key), "ids": bodies.job_ids(ids), "signal": name}
        return list(self._call("POST", "/v1/signal", body))

    def requeue(self, job_id: JobOrId) -> JobJson:
        """Stop a running job as a cancel would, and queue it again under the same id."""
        body = {"restarts": self.show(job_id)["restarts"]}
        return cast("JobJson", self._call("POST", f"{bodies.job_path(job_id)}/requeue", body))

    def run_in(
        self, job_id: JobOrId, command: Sequence[Word], **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """Run a command on a running job's cards, as `gpud run --in` does, and wait for its end.

        The other keywords are those of `subprocess.run`. If gpud refuses, the status is 125.
        """
        import subprocess  # A submit does not need it.

        inside = str(arguments.job_id("job_id", job_id))
        words = [os.fsdecode(from_wire(word)) for word in bodies.command(command)]
        env = dict(options.pop("env", None) or os.environ, GPUD_SOCKET=self.socket_path)
        gpud_run = [sys.executable, "-m", "gpud", "run", "--in", inside, "--", *words]
        return subprocess.run(gpud_run, env=env, check=options.pop("check", False), **options)

    def start_in(
        self,
        job_id: JobOrId,
        command: Sequence[Word],
        *,
        key: str,
        env: Env | None = None,
        variables: Sequence[str] = (),
    ) -> JobJson:
        """Start a second command in a running job, for a `gpud run` that listens under `key`."""
        from gpud.client import submissions

        body = {"key": key, "command": bodies.command(command), "variables": list(variables)}
        body_with_context = body | {"context": submissions.context(None, env)}
        return cast(
            "JobJson", self._call("POST", f"{bodies.job_path(job_id)}/run", body_with_context)
        )

    def why(self, job_id: JobOrId) -> Json:
        return dict(self._call("GET", f"{bodies.job_path(job_id)}/why"))

    def show(self, job_id: JobOrId, *, before_join: bool = False) -> JobJson:
        """Return one job. `before_join` reads the records from before this box joined its lab."""
        path = f"{bodies.job_path(job_id)}?{bodies.query(before_join=before_join)}"
        return cast("JobJson", self._call("GET", path))

    def show_many(self, ids: Jobs) -> list[JobJson]:
        """Return the jobs with these ids, without their measurements."""
        return list(self._call("POST", "/v1/show", {"ids": bodies.job_ids(ids)}))

    def diagnose(self, ids: Jobs) -> list[JobJson]:
        """Return the jobs, each with a `failure` that says why it did not succeed, or is None.

        This process reads the ends of the logs, and only of its own user's jobs.
        """
        from gpud.client import failures  # This is imported late, since a submit does not need it.

        return failures.explain(self, self.show_many(ids))

    def last(self) -> JobJson:
        """Return the first job of the user's latest submit. Its `sweep` gives the others."""
        return cast("JobJson", self._call("GET", "/v1/last"))

    def queue(
        self,
        *,
        states: str | Iterable[str] = (),
        user: str | None = None,
        mine: bool = False,
        limit: int | None = None,
        before_join: bool = False,
        fold: bool = False,
        name: str | None = None,
        since: float | str | datetime | None = None,
        ids: Jobs | None = None,
    ) -> list[JobJson]:
        """Return the unfinished jobs, or those in `states`, which may be `["all"]`.

        `name` may have the wildcards * and ?. `since` leaves out the jobs that ended before it,
        which may be written like "2d". `ids` leaves out all other jobs.

        `fold` is for `gpud queue` alone: its answer may change from one release to the next.
        """
        query = {
            "state": bodies.state_list(states),
            "user": arguments.text("user", user),
            "mine": mine,
            "limit": arguments.optional(arguments.whole_number)("limit", limit),
            "fold": fold,
            "name": arguments.text("name", name),
            "since": arguments.moment("since", since, past=True),
            "ids": None if ids is None else format_ids(bodies.job_ids(ids)) or "0",
        }
        given = {name: printable(str(value)) for name, value in query.items() if value}
        return list(self._call("GET", f"/v1/jobs?{bodies.query(**given, before_join=before_join)}"))

    def wait(
        self,
        job_id: JobOrId,
        *,
        until: Literal["started", "finished"] = "finished",
        timeout: float | str | timedelta | None = None,
    ) -> JobJson:
        """Return the job once it has started or finished, or as it is when the timeout ends."""
        if until not in ("started", "finished"):
            raise BadInput('`until` must be "started" or "finished"')
        seconds = arguments.seconds("timeout", timeout)
        deadline = time.monotonic() + (float("inf") if seconds is None else seconds)
        while True:
            # A question that is answered at once shows whether the daemon is there at all.
            left = min(max(deadline - time.monotonic(), 0), 30) if self._has_answered else 0
            path = f"{bodies.job_path(job_id)}/wait?until={until}&timeout={left:.3f}"
            try:
                job = cast("JobJson", self._call("GET", path, None, _WAIT_RETRY_TIMEOUT, left))
            except StorageError:
                # Another box's job cannot be read while this box is cut off from its lab.
                if not self.cut_off or time.monotonic() >= deadline:
                    raise
                time.sleep(RETRY_PAUSE)
                continue
            started = until == "started" and job["state"] not in (State.PENDING, State.HELD)
            if started or is_final(job) or time.monotonic() >= deadline:
                return job

    def cancel(
        self,
        ids: Jobs | None,
        *,
        name: str | None = None,
        waiting: bool = False,
        user: str | None = None,
        note: str | None = None,
    ) -> list[JobJson]:
        """Cancel the jobs. None means all of the user's own, as it does in `hold` and `unhold`.

        Of those, `name` picks the ones that match it, and `waiting` those that have not started.
        An admin can name another `user`, and tell the owner why in a `note`.
        """
        # Without `all`, a daemon that does not know `user` cannot cancel the admin's own jobs.
        body = {} if ids is None and user is not None else bodies.selection(ids)
        for field, text in (("name", name), ("user", user), ("note", note)):
            if text is not None:
                body[field] = arguments.text(field, text)
        if arguments.flag("waiting", waiting):
            body["waiting"] = True
        return list(self._call("POST", "/v1/cancel", body))

    def hold(self, ids: Jobs | None) -> list[JobJson]:
        return list(self._call("POST", "/v1/hold", bodies.selection(ids)))

    def unhold(self, ids: Jobs | None) -> list[JobJson]:
        return list(self._call("POST", "/v1/unhold", bodies.selection(ids)))

    def notices(self) -> list[Json]:
        return list(self._call("GET", "/v1/notices"))

    def mark_read(self, notice: Json) -> None:
        """Mark the notice as read, and all notices before it."""
        self._call("POST", "/v1/notices/read", {"through": notice["cursor"]})

    def extend(self, job_id: JobOrId, seconds: float | str | timedelta) -> JobJson:
        """Add to the time limit of a job or a reservation."""
        if (extra := arguments.seconds("seconds", seconds)) is None:
            raise arguments.wrong_type("seconds", 'a number or a text like "2h"', seconds)
        job = self.show(job_id)
        limit = job["request"]["time_limit"]
        if extra <= 0 or (limit or 0) + extra > MAX_DURATION:
            raise BadInput("the extra time must be above 0, and the total at most ten years")
        if limit is None:
            why = "has ended" if is_final(job) else "has no time limit"
            raise Refused(f"job {job['id']} {why}, so it needs no more time")
        body = {"time_limit": limit + extra}
        return cast("JobJson", self._call("PUT", f"{bodies.job_path(job_id)}/time", body))

    def release(self, job_id: JobOrId) -> JobJson:
        return cast("JobJson", self._call("POST", f"{bodies.job_path(job_id)}/release"))

    def env(self, job_id: JobOrId) -> dict[str, str]:
        return dict(self._call("GET", f"{bodies.job_path(job_id)}/env"))

    def status(self) -> StatusJson:
        return cast("StatusJson", self._call("GET", "/v1/status"))

    def fairshare(self) -> list[Json]:
        return list(self._call("GET", "/v1/fairshare"))

    def overview(self) -> StatusJson:
        """Return the status, with each card's recent utilisation and the front of the queue."""
        return cast("StatusJson", self._call("GET", "/v1/overview"))

    def report(
        self,
        since: float | None = None,
        until: float | None = None,
        *,
        by: str = "user",
        before_join: bool = False,
    ) -> Json:
        """Return the usage between two Unix times, or by default that of the last 30 days."""
        query = bodies.query(**bodies.period(since, until), by=by, before_join=before_join)
        return dict(self._call("GET", f"/v1/report?{query}"))

    def trace(
        self, since: float | None = None, until: float | None = None, *, before_join: bool = False
    ) -> list[Json]:
        query = bodies.query(**bodies.period(since, until), before_join=before_join)
        return list(self._call("GET", f"/v1/trace?{query}"))

    def target(self) -> Json:
        return dict(self._call("GET", "/v1/target"))

    def set_target(self, url: str | None) -> Json:
        """Set the Apprise URL to which jobs with `notify` send their notices. None removes it."""
        return dict(self._call("PUT", "/v1/target", {"url": arguments.text("url", url)}))

    def test_target(self) -> Json:
        return dict(self._call("POST", "/v1/target/test"))

    def drain(
        self,
        cards: Iterable[int] | None = None,
        *,
        note: str | None = None,
        release_driver: bool = False,
        at: float | str | datetime | None = None,
        until: float | str | datetime | None = None,
        until_reboot: bool = False,
        stop: bool = False,
    ) -> list[int]:
        """Start nothing new on the cards. None means the whole box.

        Any of the last four arguments makes this the box's maintenance window.
        """
        note = arguments.text("note", note)
        body: Json = {"cards": bodies.card_list(cards), "note": note}
        body["release_driver"] = release_driver
        times = {"at": arguments.moment("at", at), "until": arguments.moment("until", until)}
        # An older daemon refuses the fields that it does not know.
        body |= {name: value for name, value in times.items() if value is not None}
        flags = {"until_reboot": until_reboot, "stop": stop}
        body |= {name: True for name, value in flags.items() if arguments.flag(name, value)}
        return list(self._call("POST", "/v1/drain", body))

    def undrain(self, cards: Iterable[int] | None = None, *, window: bool = False) -> list[int]:
        """Put the cards back in service. With `window`, only withdraw the maintenance window."""
        only = {"window": True} if arguments.flag("window", window) else {}
        return list(self._call("POST", "/v1/undrain", {"cards": bodies.card_list(cards), **only}))

    def forget(self, host: str) -> Json:
        """Remove a box that is out of contact from the lab."""
        from gpud.model.options import HOST_NAME

        if not re.fullmatch(HOST_NAME, arguments.text("host", host) or ""):
            raise BadInput("give the box's name as `gpud status` shows it")
        return dict(self._call("DELETE", f"/v1/hosts/{host}"))

    def _submit(self, dry_run: bool, key: str | None, **submission: Any) -> Any:
        submission["key"] = _key(key)
        path = "/v1/dry-run" if dry_run else "/v1/jobs"
        try:
            return self._call("POST", path, submission)
        except BadInput as error:
            # Nobody asked for this field, so an older daemon must not refuse the job because of it.
            if "there is no field 'programs'" not in str(error):
                raise
        del submission["options"]["programs"]
        return self._call("POST", path, submission)


def _key(given: str | None) -> str:
    return arguments.text("key", given) or new_key()
