"""The pause record says how far a job's pause has got, so that anyone can carry on from there."""

import json
import os

from gpud.runner.supervision.system import uptime

PAUSE_FILE, PAUSE_MEMFD = "pause.json", "gpud-pause"
DISK_FULL = "the disk that holds gpud's state is full"
_SIZE = 16384
_READS = 3


class PauseRecord:
    """This is what pause.json holds. Its times are seconds since the boot.

    Only the holder of the file's lock writes it. It is not synced, as no pause outlives a reboot.
    """

    format = 1
    number = 0
    """This counts the attempt's pauses, so that a repeated request is carried out once."""
    step = "running"
    """The steps are listed in docs/architecture.md."""
    saved_at = 0.0
    since: float | None = None
    """This is when the latest pause began."""
    resumed_at: float | None = None
    paused_for = 0.0
    """This is the length of the pauses that are over."""
    resume_at = 0.0
    resuming = False
    borrower: str | None = None
    """This is the attempt folder of the job that was last given the card."""
    cgroup: str | None = None
    stopped: "dict[str, bool]" = {}  # noqa: RUF012 (it is replaced, and never changed)
    """This says of each stopped `PID:START` whether it was the pause that stopped it."""

    process: str | None = None
    """This is the process that is moved out. It is None if the job is only frozen."""
    card = ""
    memory = 0
    margin = 0
    room = 0
    """This many bytes must be free on the card before the process is moved back."""
    lower_limit_to: int | None = None
    """This is the job's own memory limit, while that is raised."""
    kill_order: int | None = None
    """This is the process's own oom_score_adj, while that is lowered."""
    hang_timeout = settle_timeout = stop_timeout = 0.0
    caller: str | None = None
    calling: str | None = None
    """This names the driver call that has begun and not returned."""
    interruptions = 0
    """This counts the callers that have died in a call since the process's state was sure."""
    was_interrupted = False

    problem: str | None = None
    """This is `refused`, `call_failed` or `lost`."""
    detail: str | None = None
    no_room: str | None = None
    """This says why the process cannot be moved back just now."""
    died_at: float | None = None
    """This is when the process was found to have died in a call."""

    def __init__(self, *files: int) -> None:
        """The record is read from the first of these files, and written to all of them."""
        self.files = files

    def load(self) -> None:
        """Read the record. A file that is empty or damaged changes nothing."""
        for _ in range(_READS):  # A read that meets a write can have a part of each text.
            try:
                vars(self).update(json.loads(os.pread(self.files[0], _SIZE, 0)))
            except (OSError, ValueError, TypeError):
                continue
            return

    def save(self, **changes: object) -> bool:
        """Change the record, and return whether every file took it.

        Its size never changes, so a full disk usually takes it. No step of resuming needs that.
        """
        vars(self).update(changes, format=self.format, saved_at=uptime())
        fields = {name: value for name, value in vars(self).items() if name != "files"}
        data = json.dumps(fields, separators=(",", ":")).encode().ljust(_SIZE)
        return len(data) == _SIZE and all([_write(file, data) for file in self.files])  # noqa: C419

    def finish(self, **changes: object) -> None:
        """Record that the job runs again."""
        now = uptime()
        paused_for = self.paused_for if self.since is None else now - self.job_clock()
        self.save(step="running", resumed_at=now, paused_for=paused_for, no_room=None, **changes)

    def why_never_again(self) -> str | None:
        """Return why the attempt must not be paused again, as the end of "because ..."."""
        if self.problem in ("call_failed", "lost"):
            return f"a pause of it has failed: {self.detail}"
        return "a driver call of its last pause was cut short" if self.was_interrupted else None

    def job_clock(self) -> float:
        """Return the seconds since the boot, less those for which the job was paused."""
        stopped_at = None if self.step == "running" else self.since
        return (stopped_at or uptime()) - self.paused_for


def _write(file: int, data: bytes) -> bool:
    try:
        return os.pwrite(file, data, 0) == len(data)
    except OSError:
        return False
