from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a job waits or ended, or why a card is out of service."""

    code: str
    """For programs. The codes are listed in docs/cli.md and never change."""
    text: str
