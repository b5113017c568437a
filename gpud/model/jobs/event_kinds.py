"""The daemon and the commands both know these facts about a job's events."""

MAX_EVENTS = 20
"""A job keeps this many of its latest events, besides its submit."""

_PAST_TENSE = {
    "submit": "submitted",
    "edit": "edited",
    "extend": "extended",
    "hold": "held",
    "unhold": "unheld",
    "cancel": "cancelled",
    "requeue": "requeued",
    "release": "released",
}


def past_tense(kind: str) -> str:
    """Return the verb for a kind of event. A later gpud in the same lab may know more kinds."""
    return _PAST_TENSE.get(kind, kind)
