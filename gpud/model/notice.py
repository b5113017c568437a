from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that a job's owner should be told."""

    user: str
    at: float
    job_id: int
    text: str
