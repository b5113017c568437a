"""gpud watches the disks that hold its own state and the logs of running jobs."""

from dataclasses import dataclass

from gpud.model.formats.quantities import GIB


@dataclass(frozen=True, slots=True)
class Disk:
    """A Disk is one reading of a file system, with the job whose log grows fastest on it."""

    mount: str
    size: int
    free: int
    job_id: int | None = None
    user: str | None = None
    growth: float | None = None
    """That job's bytes per second."""

    @property
    def nearly_full(self) -> bool:
        return self.free < min(self.size // 20, 20 * GIB)
