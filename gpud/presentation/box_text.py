"""These functions describe cards and boxes, given their JSON, for the commands and the web page."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpud.model.formats.quantities import GIB, MIB, count, format_duration, format_size
from gpud.presentation.job_text import clock

if TYPE_CHECKING:
    from gpud.model.formats.documents import (
        CardJson,
        DeviceJson,
        HolderJson,
        LoanJson,
        QueueRowJson,
        StatusJson,
    )

COLOURS = {"free": "green", "outside": "yellow", "drained": "yellow", "down": "red"}
_WITHHELD = (
    ". No job starts there until that memory is freed, or an admin runs `gpud undrain` with this "
    "card's number"
)
_BUSY_UTILIZATION = 0.5
# A desktop has a display server on every card, which uses a few MiB.
_MAX_BACKGROUND_MEMORY = 64 * MIB


def model(name: str) -> str:
    """Shorten the name of a card's model for a narrow column."""
    return re.sub(r"NVIDIA |GeForce ", "", name).replace("Simulated ", "sim ")


def percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.0%}"


def memory(device: DeviceJson) -> str:
    if device["memory_used"] is None or device["memory_total"] is None:
        return "-"
    return f"{device['memory_used'] / GIB:.1f}/{device['memory_total'] / GIB:.0f}G"


def share_size(holder: HolderJson) -> int:
    """Return the memory that the holder's share allows it, or 0 if it has no share."""
    return holder["share"]["memory"] if holder["share"] else 0


def share_memory(holder: HolderJson) -> str:
    """Return the memory that the holder uses, out of its share if it has one."""
    used = holder["memory_used"]
    if not holder["share"]:
        return "-" if used is None else f"{used / GIB:.1f}G"
    return f"{'-' if used is None else f'{used / GIB:.1f}'}/{format_size(share_size(holder))}"


def temperature(card: CardJson) -> str:
    return "-" if card["temperature"] is None else f"{card['temperature']:.0f}C"


def temperature_and_power(card: CardJson) -> str:
    facts = [] if card["temperature"] is None else [f"{card['temperature']:.0f} °C"]
    if card["power"] is not None:
        limit = f" of {card['power_limit']:.0f}" if card["power_limit"] else ""
        facts.append(f"{card['power']:.0f}{limit} W")
    return " · ".join(facts)


def sharers(device: DeviceJson) -> list[HolderJson]:
    """Return the holders of shares of the device, leaving out jobs inside a reservation."""
    return [job for job in device["holders"] if job["share"] and job["reservation"] is None]


def loan(device: DeviceJson) -> LoanJson | None:
    """Return the loan for which one of the device's holders is paused, if there is one."""
    return next(filter(None, (job.get("loan") for job in device["holders"])), None)


def parts(card: CardJson) -> list[tuple[str, HolderJson]]:
    """Return the holders that get a row of their own under the card, each with its label."""
    if loan(card):
        return [("paused" if job.get("loan") else "borrower", job) for job in card["holders"]]
    return [("share", job) for job in sharers(card)]


def outside_users(device: DeviceJson) -> list[str]:
    return sorted({p["user"] or "unknown" for p in device["processes"] if p["role"] == "outside"})


def state(card: CardJson) -> str:
    if card["state"] == "mig":
        return count(len(card["slices"]), "slice")
    if card["state"] == "free" and card.get("for_display"):
        return "for display"
    if card["state"] == "free" and card.get("kept"):
        return "free for quick jobs"
    busy = "lent" if loan(card) else "shared" if sharers(card) else "in use"
    return busy if card["state"] in ("granted", "outside") else card["state"]


def remarks(card: CardJson) -> Iterator[str]:
    """Yield what is unusual about a card that is in service, as sentences with no subject."""
    pieces = ((f"a {piece['profile']} slice with ", piece) for piece in card["slices"])
    for place, device in (("", card), *pieces):
        if memory := device.get("memory_unlisted"):
            from gpud.model.cards.card import describe_unlisted

            then = _WITHHELD if device["state"] == "outside" else ""
            yield f"has {place}{describe_unlisted(memory)}{then}"
    has_work = any(
        process["role"] != "background" or (process["memory_used"] or 0) > _MAX_BACKGROUND_MEMORY
        for process in card["processes"]
    )
    unused = not (card["holders"] or card["slices"] or has_work)
    if unused and (card["utilization"] or 0) >= _BUSY_UTILIZATION:
        yield "is busy with no process. If that lasts, an admin may have to reset it"
    if card.get("exclusive"):
        yield "is in the Exclusive_Process compute mode, so --shared jobs use it one at a time"


def config_warning(box: StatusJson) -> str | None:
    if not box["config_rejected"]:
        return None
    error = box.get("config_error")
    cause = f"The error is: {error}" if error else "`sudo gpud doctor` on that box shows the error"
    return f"gpud runs on its last good config, because the new config was rejected. {cause}."


def kept_for(box: StatusJson) -> str:
    """Say which jobs may use the box's kept cards."""
    return f"kept for quick jobs, with a --time of at most {format_duration(box['quick_max_time'])}"


def boxes(box: StatusJson) -> list[StatusJson]:
    """Return the box that answered, and then the rest of its lab."""
    return [box, *box["other_hosts"]]


def out_of_contact(box: StatusJson) -> str | None:
    return box["last_seen"] and f"out of contact since {clock(box['last_seen'])}"


def free_cards(box: StatusJson) -> int:
    """Count the cards that are wholly free. A box that is out of contact has none."""
    if not box["in_contact"]:
        return 0
    return sum(
        card["state"] in ("free", "mig") and all(s["state"] == "free" for s in card["slices"])
        for card in box["cards"]
        if not card.get("for_display")
    )


def waiting_jobs(box: StatusJson) -> int:
    """Count the jobs that wait in the box's whole lab."""
    queues = [each["waiting"] for each in boxes(box)] + [sent["waiting"] for sent in box["offers"]]
    return sum(sum(by_user.values()) for by_user in queues)


def unlisted_jobs(box: StatusJson, rows: list[QueueRowJson]) -> int:
    """Count the waiting jobs that these rows of the queue leave out."""
    return max(waiting_jobs(box) - sum(row["jobs"] for row in rows), 0)


def headline(boxes: list[StatusJson], waiting: int) -> str:
    noun = "simulated card" if any(box["simulated"] for box in boxes) else "card"
    cards = count(sum(len(box["cards"]) for box in boxes), noun)
    queue = f", {count(waiting, 'job')} waiting" if waiting else ""
    return f"{sum(map(free_cards, boxes))} of {cards} free{queue}"
