"""This module identifies processes, and describes those that have a card open."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ProcessId:
    """A ProcessId names one process for ever, by its boot and start time, as pids are reused."""

    boot_id: str
    pid: int
    start_ticks: int

    def __str__(self) -> str:
        return f"{self.boot_id}:{self.pid}:{self.start_ticks}"

    @classmethod
    def parse(cls, text: str) -> "ProcessId":
        boot_id, pid, start_ticks = text.split(":")
        return cls(boot_id, int(pid), int(start_ticks))


@dataclass(frozen=True, slots=True)
class Process:
    """A Process is one process on one device, as the driver and /proc describe it."""

    # From the driver.
    pid: int
    device_uuid: str
    memory: int | None = None
    compute: bool = True
    """False for a process that only draws graphics."""
    busy: bool | None = None
    """Whether it ran a kernel since the last reading; None where the driver cannot tell."""
    utilization: float | None = None
    graphics: bool = False
    """Whether it draws graphics, whether or not it also computes."""
    mps: bool = False
    """Whether it computes through NVIDIA's Multi-Process Service."""

    # From /proc, where the pid is visible.
    identity: ProcessId | None = None
    name: str | None = None
    uid: int | None = None
    user: str | None = None
    job_id: int | None = None
    container: str | None = None
    idle_for: float | None = None
