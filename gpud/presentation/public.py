"""Anyone who can reach the web page may read it, so notes and quoted errors are taken out here.

A reason is shown only if its code is listed, so that a new one gives nothing away by default.
The note of a maintenance window stays, as it is an announcement to everyone.
"""

from gpud.model.formats.json import Json

# gpud writes these reasons from users' names and numbers alone.
_SHOWN = {
    *("cards_busy", "behind", "booked", "displacing", "pausing", "kept_for_quick", "cutting"),
    *("no_spare_cards", "booking_firm", "booking_tentative", "after", "start_time", "held"),
    *("sweep_limit", "backoff", "outside_use", "memory_in_use", "gpu_mem", "no_such_card"),
    *("power_budget", "user_cap", "group_cap", "cpus", "mem", "cardless_limit", "barred"),
    *("no_account", "reservation_pending", "lab_unreachable", "selftest", "shutdown", "lent"),
    *("no_room", "displaced", "released", "exit_code", "signal", "out_of_memory", "over_gpu_mem"),
    *("cancelled", "caller_gone", "reservation_ended", "after_failed", "idle", "booking_missed"),
    *("time_limit", "reboot", "terminated", "supervisor_died", "host_forgotten"),
    "records_restored",
}
_REPLACED = {
    "maintenance": "maintenance of the box",
    "card_out_of_service": "a card that it needs is out of service",
    "cut_failed": "gpud could not create its slice",
    "launch_failed": "a launch failed and will be tried again",
    "storage": "the box cannot write its records",
    "declined": "no box has accepted it",
    "out_of_contact": "its box is out of contact",
    "requeued": "it was told to stop and wait again",
    "cannot_start": "it could not be started",
    "cannot_execute": "its program could not be run",
    "pause_failed": "the driver could not pause or resume it",
}
# In these reasons of a card, a colon is followed by an admin's note or an error.
_CARD_REASONS_WITH_QUOTE = ("drained", "maintenance", "driver_error")


def reason(code: str | None, text: str | None) -> str | None:
    """Return the words for why a job waits or has ended."""
    if code is None or code in _SHOWN:
        return text
    return _REPLACED.get(code, "`gpud show` gives the reason")


def overview(box: Json) -> Json:
    """Return the overview of a box and its lab, without notes and errors."""
    queue = box["queue"] and [
        row | {"reason": reason(row["reason_code"], row["reason"])} for row in box["queue"]
    ]
    return _box(box) | {"queue": queue, "other_hosts": list(map(_box, box["other_hosts"]))}


def _box(box: Json) -> Json:
    return box | {
        "cards": list(map(_card, box["cards"])),
        "storage_error": box["storage_error"] and _REPLACED["storage"],
        "loan_warnings": [_without_cause(warning) for warning in box["loan_warnings"]],
    }


def _card(card: Json) -> Json:
    if card["reason_code"] in _CARD_REASONS_WITH_QUOTE:
        return card | {"reason": card["reason"].partition(": ")[0]}
    return card


def _without_cause(warning: str) -> str:
    return warning.partition(", because ")[0].removesuffix(".") + "."
