"""This draws `gpud top`. All text is passed as `Text`, so that no name is read as markup."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Column, Table
from rich.text import Text

from gpud.cli.output.sparkline import locale_lacks_blocks, sparkline
from gpud.model.formats.documents import (
    CardJson,
    DeviceJson,
    HolderJson,
    QueueRowJson,
    SliceJson,
    StatusJson,
)
from gpud.model.formats.quantities import count
from gpud.model.formats.text import printable
from gpud.presentation import box_text, job_text

_MIN_QUEUE_ROWS = 5
_FIXED_LINES = 6
"""This many lines of a frame show neither a card nor a job."""


@dataclass(frozen=True)
class Frame:
    """A frame is one screen of `gpud top`, with as much detail as the terminal has room for."""

    box: StatusJson
    live: bool = True
    stale: bool = False

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        box, height = self.box, console.height if self.live else 10_000
        draw = _Tables(options.max_width, ascii_only=options.ascii_only or locale_lacks_blocks())
        room = max(height - _FIXED_LINES - min(len(box["queue"]), _MIN_QUEUE_ROWS), 1)
        for rows in draw.layouts(box_text.boxes(box)):
            if len(rows) <= room:
                break
        hidden, rows = max(len(rows) - room, 0), rows[:room]
        waiting = box["queue"][: max(height - _FIXED_LINES - len(rows), 0)]
        yield self._title()
        yield draw.cards(rows)
        yield _line(f"and {hidden} more" if hidden else "", "dim")
        if waiting:
            yield draw.queue(waiting, hosts=bool(box["other_hosts"]))
        else:
            yield _line("" if box["queue"] else "Nothing is waiting.")
        yield _line(", ".join(self._footer(waiting)), "dim")

    def _title(self) -> Text:
        boxes = box_text.boxes(self.box)
        place = self.box["host"] if len(boxes) == 1 else f"{len(boxes)} boxes"
        title = _line(
            f"{place}: {box_text.headline(boxes, box_text.waiting_jobs(self.box))}", "bold"
        )
        if troubles := "; ".join(self._troubles()):
            return Text.assemble(_line(f"{troubles}  ", "bold red"), title, no_wrap=True)
        return title.append(f"  {time.strftime('%H:%M:%S')}", "not bold dim")

    def _troubles(self) -> Iterator[str]:
        """Return what `gpud status` warns of, the worst first, as the line may be cut short."""
        box = self.box
        full = [
            disk["mount"] if each is box else f"{each['host']}:{disk['mount']}"
            for each in box_text.boxes(box)
            for disk in each.get("disks", ())
            if disk["nearly_full"]
        ]
        troubles = {
            "the daemon is not answering": self.stale,
            "nothing can start or end": box["storage_error"],
            "a warning about the records": box.get("records_warning"),
            "a loan is in trouble": box.get("loan_warnings"),
            "cut off from the lab": box["lab_error"],
            f"disk nearly full: {', '.join(full)}": full,
            "on the last good config": box["config_rejected"],
            "maintenance: see gpud status": box.get("window"),
        }
        return filter(troubles.get, troubles)

    def _footer(self, shown: list[QueueRowJson]) -> Iterator[str]:
        if more := box_text.unlisted_jobs(self.box, shown):
            yield f"{more:,} more waiting"
        if held := sum(box["held"] for box in box_text.boxes(self.box)):
            yield f"{held:,} held"
        if bookings := sum(len(box["bookings"]) for box in box_text.boxes(self.box)):
            yield count(bookings, "booking")
        if self.live:
            yield "q quits"


class _Tables:
    """This draws the tables of cards and of jobs for a terminal of one width."""

    def __init__(self, width: int, *, ascii_only: bool) -> None:
        self._ascii = ascii_only
        self._wide = width >= 110
        self._history = min(max((width - 56) // 3, 6), 60)
        self._bar_width = 6 if self._wide else 4 if width >= 76 else 0

    def cards(self, rows: Sequence[Sequence[Text]]) -> Table:
        model = 24 if self._wide else 13
        bar = self._bar_width
        widths = {"CARD": model, "UTIL": bar + 5, "RECENT": self._history, "MEMORY": bar + 10}
        return self._table(widths | {"TEMP": 4}, "USED BY", rows)

    def queue(self, jobs: Sequence[QueueRowJson], *, hosts: bool) -> Table:
        rows = [
            [
                _row_ids(job),
                job["user"],
                job["name"],
                *[job["host"] or "any"] * hosts,
                job_text.short_request(job["request"]),
                job_text.starts_in(job),
                (job["reason"] or "") if self._wide else job_text.short_reason(job),
            ]
            for job in jobs
        ]
        names = {"NAME": 12, "HOST": 8} if hosts else {"NAME": 16}
        ids, users = (max(len(row[column]) for row in rows) for column in (0, 1))
        widths = {
            "WAITING": max(ids, 7),
            "USER": min(max(users, 4), 12),
            **names,
            "NEEDS": 8,
            "STARTS": 7,
        }
        return self._table(widths, "REASON", [list(map(_line, row)) for row in rows])

    def layouts(self, boxes: Sequence[StatusJson]) -> Iterator[list[list[Text]]]:
        """Yield the rows for the cards several times, each time in less detail."""
        for parts, in_full in ((True, boxes), (False, boxes), (False, boxes[:1]), (False, ())):
            rows = []
            for box in boxes:
                rows += [self._box_row(box)] if len(boxes) > 1 else []
                cards = box["cards"] if box in in_full or len(boxes) == 1 else ()
                rows += (row for card in cards for row in self._card_rows(card, parts=parts))
            yield rows

    def _box_row(self, box: StatusJson) -> list[Text]:
        name, cards = _line(box["host"], "bold"), box["cards"]
        if silence := box_text.out_of_contact(box):
            return [name, Text(), Text(), Text(), Text(), _line(silence, "red")]
        rates = [card["utilization"] for card in cards if card["utilization"] is not None]
        busy = sum(rates) / len(rates) if rates else None
        free = _line(f"{box_text.free_cards(box)} of {len(cards)} free", "bold")
        users = (
            job["user"] for c in cards for each in (c, *c["slices"]) for job in each["holders"]
        )
        holders = _line(", ".join(dict.fromkeys(users)), "dim")
        return [name, self._utilization(busy), Text(), free, Text(), holders]

    def _card_rows(self, card: CardJson, *, parts: bool) -> Iterator[list[Text]]:
        """Yield the card's row and, with `parts`, one for each slice, share, borrower or lender."""
        name = box_text.model(card["name"]).removeprefix("" if self._wide else "sim ")
        shares, pieces = (box_text.parts(card), card["slices"]) if parts else ([], [])
        yield [
            _line(f"{card['index']} {name}"),
            self._utilization(card["utilization"]),
            self._trend(card["history"]),
            self._memory(card),
            _line(box_text.temperature(card)),
            _card_used_by(card, has_rows=bool(shares or pieces)),
        ]
        for role, job in shares:
            size = box_text.share_size(job) or card["memory_total"]
            ratio = job["memory_used"] and size and job["memory_used"] / size
            memory = self._bar(ratio, box_text.share_memory(job), 9)
            yield [_line(f"  {role}", "dim"), Text(), Text(), memory, Text(), _holder(job)]
        for piece in pieces:
            label, busy = _line(f"  {piece['profile']}", "dim"), piece["utilization"]
            yield [
                label,
                self._utilization(busy),
                Text(),
                self._memory(piece),
                Text(),
                _owners(piece),
            ]

    def _table(self, widths: dict[str, int], last: str, rows: Sequence[Sequence[Text]]) -> Table:
        columns = [Column(name, width=width) for name, width in widths.items()]
        table = Table(*columns, Column(last, ratio=1), box=None, expand=True, padding=(0, 1, 0, 0))
        for column in table.columns:
            column.no_wrap, column.overflow = True, "crop" if self._ascii else "ellipsis"
        for row in rows:
            table.add_row(*row)
        return table

    def _utilization(self, ratio: float | None) -> Text:
        return self._bar(ratio, box_text.percent(ratio), 4)

    def _memory(self, device: DeviceJson) -> Text:
        used, total = device["memory_used"], device["memory_total"]
        ratio = used / total if used is not None and total else None
        return self._bar(ratio, box_text.memory(device), 9)

    def _bar(self, ratio: float | None, label: str, width: int) -> Text:
        full, empty = "#." if self._ascii else "█░"
        cells = round(min(ratio or 0, 1) * self._bar_width)
        rest = (" " if ratio is None else empty) * (self._bar_width - cells)
        return Text.assemble((full * cells, "cyan"), (rest, "dim"), f" {label:>{width}}")

    def _trend(self, history: Sequence[float | None]) -> Text:
        line = sparkline(history[-self._history :], ascii_only=self._ascii)
        return Text(line.rjust(self._history), "green")


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style, no_wrap=True)


def _row_ids(row: QueueRowJson) -> str:
    """Return the id of a row of the queue, with the number of further jobs that it stands for."""
    return str(row["id"]) + (f" +{row['jobs'] - 1:,} like it" if row["jobs"] > 1 else "")


def _holder(job: HolderJson) -> Text:
    return Text.assemble(
        _line(job["user"], "bold"),
        _line(f" #{job['id']} {job_text.holding_time(job)} {job['name']}"),
    )


def _card_used_by(card: CardJson, *, has_rows: bool) -> Text:
    if loan := box_text.loan(card):
        # The column is narrow, and the next row names the borrower.
        until = f"lent until {job_text.clock(loan['until'])}"
        words = until if has_rows and card["holders"][1:] else job_text.short_loan(loan)
        text = _line(words, job_text.STATE_COLOURS["paused"])
    elif has_rows:
        text = _line(box_text.state(card), "dim")
    elif card["state"] == "free" and card.get("kept"):
        return _line(box_text.state(card), box_text.COLOURS["free"])
    else:
        text = _owners(card, card["slices"], card["reason"])
    return Text.assemble(("kept; ", "dim"), text, no_wrap=True) if card.get("kept") else text


def _owners(
    device: DeviceJson, slices: Sequence[SliceJson] = (), reason: str | None = None
) -> Text:
    devices = [device, *slices]
    holders = [job for each in devices for job in each["holders"] if job["reservation"] is None]
    outsiders = [f"{u} (outside gpud)" for each in devices for u in box_text.outside_users(each)]
    colour = box_text.COLOURS.get(device["state"], "")
    if reason:
        if holders:
            return Text.assemble(
                (f"{device['state']}; ", colour), _holder(holders[0]), no_wrap=True
            )
        return _line(f"down: {reason}" if device["state"] == "down" else reason, colour)
    if len(holders) == 1 and not outsiders:
        return _holder(holders[0])
    everyone = dict.fromkeys([*(job["user"] for job in holders), *outsiders])
    return _line(", ".join(everyone) or "free", colour)
