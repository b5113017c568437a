"""This is `gpud status`, which `gpud` with no command also runs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpud.cli import options
from gpud.cli.output import console
from gpud.cli.output.table import Cell, print_paragraph, print_table, wrap
from gpud.model.formats.json import Json
from gpud.model.formats.quantities import (
    count,
    format_duration,
    format_jobs,
    format_size,
    to_ranges,
)
from gpud.model.formats.text import printable
from gpud.presentation import box_text, disk_text, job_text, window_text

if TYPE_CHECKING:
    from gpud.model.formats.documents import CardJson, DeviceJson, HolderJson, SliceJson, StatusJson

_MIG_MODES = {"on_demand": ", created on demand", "layout": ", in a fixed layout"}
_UNTIL_CLEARED = ". It stays out of service until a reboot, or until an admin runs `gpud undrain`"


def status(as_json: options.AsJson = False) -> None:
    """Show the cards and who is using them.

    UTIL is how busy a card is. After each job's id comes the time for which it has run. A card that
    is lent, or is divided into slices or shares, has one more row for each holder. A drawing like
    [..##....] shows where a slice lies on its card, with # if it is in use and - if it is free.

    \b
    Example:
      gpud status --json | jq '.cards[] | select(.state == "free") | .index'
    """
    box = console.connect().status()
    if as_json:
        console.print_json(box)
        return
    for each in box_text.boxes(box):
        print(end="" if each is box else "\n")
        _print(each)
    if box["offers"]:
        print()
    for offers in box["offers"]:
        print_paragraph(_offers(offers), indent=2)
    if box["lab_error"]:
        print()
        print_paragraph(f"Submits are refused: {box['lab_error']}.")


def _print(box: "StatusJson") -> None:
    cards = count(len(box["cards"]), "SIMULATED card" if box["simulated"] else "card")
    driver = f", driver {box['driver']}" if box["driver"] and not box["simulated"] else ""
    title = f"{box['host']}: {cards}{driver}" + ", takes remote jobs" * box["accepts_remote_jobs"]
    print(console.paint(printable(title), "bold"), end="\n\n")
    warnings = box.get("records_warning"), box_text.config_warning(box)
    disks = (disk_text.nearly_full(disk) for disk in box.get("disks", ()) if disk["nearly_full"])
    for warning in filter(None, (*warnings, *disks, *box.get("loan_warnings", ()))):
        print(console.paint("\n".join(wrap(f"WARNING: {warning}", indent=0)), "red"), end="\n\n")
    if window := box.get("window"):
        sentences = [window_text.describe(window)]
        sentences += [] if window["begun"] else [window_text.RULE]
        if late := box.get("overrunning"):
            sentences.append(f"It may affect {format_jobs(to_ranges(late))}.")
        print(console.paint("\n".join(wrap(" ".join(sentences), indent=0)), "yellow"), end="\n\n")
    if silence := box_text.out_of_contact(box):
        print(
            console.paint(f"It has been {silence}. This is how it last looked.", "red"), end="\n\n"
        )
    print_table(
        ("CARD", "MODEL", "UTIL", "MEMORY", "TEMP", "USED BY"),
        [row for card in box["cards"] for row in _rows(card)],
        right=("UTIL", "MEMORY", "TEMP"),
        shrink=("MODEL", "USED BY"),
    )
    print()
    for note in (*_queue_notes(box), *_card_notes(box)):
        print_paragraph(note, indent=2)


def _rows(card: "CardJson") -> Iterator[list[Cell]]:
    name = str(card["index"]), box_text.model(card["name"])
    readings = box_text.percent(card["utilization"]), box_text.memory(card)
    yield [*name, *readings, box_text.temperature(card), _card_used_by(card)]
    for label, holder in box_text.parts(card):
        yield ["", f"  {label}", "", box_text.share_memory(holder), "", _holder(holder)]
    for piece in card["slices"]:
        label = f"{_slots(card, piece)} {piece['profile']}"
        yield ["", label, "", box_text.memory(piece), "", _used_by(piece)]


def _slots(card: "CardJson", piece: "SliceJson") -> str:
    """Draw where a slice lies on its card, so that the card's rows together show the layout."""
    if not card["slots"] or not piece["size"]:
        return " "
    own = ("#" if piece["holders"] or piece["processes"] else "-") * piece["size"]
    return f"[{('.' * (piece['start'] or 0) + own).ljust(card['slots'], '.')}]"


def _card_used_by(card: "CardJson") -> Cell:
    if card["state"] == "free" and card.get("for_display") and not card["holders"]:
        return "display card: free if asked for"
    if card["state"] == "mig" and not card["holders"]:
        how = _MIG_MODES.get(card["cut_by_gpud"] or "", "")
        return f"MIG: {count(len(card['slices']), 'slice')}{how}"
    text, colour = _used_by(card)
    if card.get("kept"):
        text = box_text.state(card) if card["state"] == "free" else f"kept; {text}"
    return text, colour


def _used_by(device: "DeviceJson") -> tuple[str, str | None]:
    state, colour = device["state"], box_text.COLOURS.get(device["state"])
    if device["holders"]:
        text = _holder(device["holders"][0])
        if loan := box_text.loan(device):
            text, colour = job_text.short_loan(loan), colour or job_text.STATE_COLOURS["paused"]
        elif shared := sum(map(box_text.share_size, box_text.sharers(device))):
            text = f"shared: {format_size(shared)} given out"
        return (text if state == "granted" else f"{state}; {text}"), colour
    if state == "outside":
        users = ", ".join(box_text.outside_users(device))
        return f"{users} (outside gpud)" if users else "memory in use, with no process", colour
    return state, colour


def _holder(job: "HolderJson") -> str:
    who = f"{job['user']}, {job['kind']} {job['id']}, {job_text.holding_time(job)}"
    return who if job["kind"] == "reservation" else f"{who}: {job['name']}"


def _offers(offers: Json) -> str:
    target, total = offers["requested_host"], sum(offers["waiting"].values())
    facts = [f"{count(total, 'job')} waiting ({_by_user(offers['waiting'])})"] if total else []
    facts += [f"{offers['held']:,} held"] if offers["held"] else []
    return f"Sent with --host {target}, and not yet taken: {', and '.join(facts)}."


def _by_user(waiting: dict[str, int]) -> str:
    return ", ".join(f"{number:,} from {user}" for user, number in waiting.items())


def _jobs_are(number: int) -> str:
    return f"{count(number, 'job')} {'is' if number == 1 else 'are'}"


def _queue_notes(box: "StatusJson") -> Iterator[str]:
    if waiting := box["waiting"]:
        order = ", in the order of their users' turns" if len(waiting) > 1 else ""
        yield f"{_jobs_are(sum(waiting.values()))} waiting{order}: {_by_user(waiting)}."
    else:
        yield "Nothing is waiting" + (f" in {box['host']}'s queue." if box["in_lab"] else ".")
    for booking in box["bookings"]:
        booked = job_text.booking(booking, firm=booking["firm"])
        text = f"Reservation {booking['id']} is booked by {booking['user']}: {booked}."
        cost = window_text.booking_cost(box, booking["request"]["gpus"], booking["booked_start"])
        yield f"{text} {cost}" if cost and booking["firm"] else text
    if any(booking["firm"] for booking in box["bookings"]):
        yield "Before a firm booking, a job can use its cards only if its --time ends early enough."
    for job_id in box["warned_idle"]:
        yield f"Job {job_id} leaves its cards idle while another waits. Its owner has been warned."
    if box["held"]:
        yield f"{_jobs_are(box['held'])} held, and cannot start until `gpud unhold` is run."
    if budget := box["power_budget"]:
        yield f"Power budget: busy cards may draw {box['power_committed']:,.0f} of {budget:,.0f} W."
    if box["storage_error"]:
        yield f"Nothing can start or end: {box['storage_error']}."
    for disk in box.get("full_disks", ()):
        yield f"The disk at {disk} is full, so the jobs that write their logs there are waiting."


def _card_notes(box: "StatusJson") -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for card in box["cards"]:
        if card["reason"]:
            until = _UNTIL_CLEARED if card["reason_code"] in ("xid", "ecc") else ""
            by_reason.setdefault(card["reason"] + until, []).append(str(card["index"]))
    for reason, indices in by_reason.items():
        yield f"Card{'s' * (len(indices) > 1)} {','.join(indices)}: {reason}."
    if kept := [str(card["index"]) for card in box["cards"] if card.get("kept")]:
        cards_are = f"Cards {','.join(kept)} are" if kept[1:] else f"Card {kept[0]} is"
        yield f"{cards_are} {box_text.kept_for(box)}."
    for card in box["cards"]:
        yield from (f"Card {card['index']} {remark}." for remark in box_text.remarks(card))
        if card["cut_error"]:
            yield f"Card {card['index']}: {card['cut_error']}. gpud will try again."
        elif card["cut_by_gpud"] and card["state"] in ("granted", "outside"):
            yield f"Card {card['index']} goes into MIG mode once it is free."
        for device in (card, *card["slices"]):
            # On a lent card, even a holder's own process can keep the paused job from resuming.
            roles = ("outside", "holder") if box_text.loan(device) else ("outside",)
            outside = (process for process in device["processes"] if process["role"] in roles)
            yield from (f"Card {card['index']}: {_outsider(process)}." for process in outside)
    for warning in box.get("config_warnings", ()):
        if warning["check"] == "MIG":
            yield f"In the config's [mig] section: {warning['detail']}."
    if box["cards"] and not box["fenced"]:
        yield "Cards are not fenced: nothing stops a job from using cards that it was not given."
    if logins := box.get("logins"):
        yield from _login_notes(logins)


def _login_notes(logins: Json) -> Iterator[str]:
    if logins["error"]:
        yield f"The fence around logins does not work, because {logins['error']}."
    elif logins["fenced"]:
        yield "Logins are fenced: get a card with `gpud run` or `gpud reserve`."
    if logins["spared"]:
        yield f"Not fenced until their work on the cards ends: {', '.join(logins['spared'])}."


def _outsider(process: Json) -> str:
    container = process["container"] and f"in container {process['container']}"
    used = process["memory_used"]
    facts = [process["name"], container, used and format_size(used)]
    if process["idle_seconds"] is not None:
        facts.append(f"idle for {format_duration(process['idle_seconds'])}")
    details = ", ".join(filter(None, facts))
    who = f"process {process['pid']} of {process['user'] or 'an unknown user'}"
    how = "was started outside gpud"
    if process["job"] is not None:
        how = f"is part of job {process['job']}, which was not given this card"
    return f"{who} ({details}) {how}" if details else f"{who} {how}"
