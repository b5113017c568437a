"""Text and columns that fit the terminal. rich's own Table takes seconds over 10,000 rows."""

import re
import shutil
from collections.abc import Collection, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size

from gpud.cli.console import paint
from gpud.model.text import printable

Cell = str | tuple[str, str | None]
"""Text, or text and its colour."""

_GAP = "  "
_NARROWEST = 8


def print_table(
    headers: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    *,
    right: Collection[str] = (),
    shrink: Collection[str] = (),
    omit: Collection[str] = (),
) -> None:
    """The columns in `right` are right-aligned. Those in `shrink` give way, the widest first."""
    everything = zip(
        headers, zip([(it, "bold") for it in headers], *rows, strict=True), strict=True
    )
    columns = {header: cells for header, cells in everything if header not in omit}
    # A long table has few different cells, and each is measured and padded once.
    shown = {header: {it: _cell(it) for it in set(cells)} for header, cells in columns.items()}
    room = _columns() - len(_GAP) * (len(columns) - 1)
    widths = {
        header: min(max(_width(text) for text, _ in cells.values()), max(room, _NARROWEST))
        for header, cells in shown.items()
    }
    flexible = [header for header in columns if header in shrink]
    while sum(widths.values()) > room and flexible:
        if widths[widest := max(flexible, key=widths.__getitem__)] <= _NARROWEST:
            break
        widths[widest] -= 1
    fitted = []
    for header, cells in columns.items():
        fit = {
            cell: _fit(*it, widths[header], header in right) for cell, it in shown[header].items()
        }
        fitted.append(map(fit.__getitem__, cells))
    print("\n".join(_GAP.join(row).rstrip() for row in zip(*fitted, strict=True)))


def wrap(text: str, indent: int = 2) -> list[str]:
    """Lines that fit the terminal after an indent, wide characters included."""
    width = max(_columns() - indent, 20)
    lines = [""]
    for piece in (part for word in printable(text).split() for part in chop_cells(word, width)):
        if lines[-1] and cell_len(f"{lines[-1]} {piece}") > width:
            lines.append(piece)
        else:
            lines[-1] = f"{lines[-1]} {piece}".lstrip()
    return lines


def _columns() -> int:
    return shutil.get_terminal_size((80, 24)).columns


def _cell(cell: Cell) -> tuple[str, str | None]:
    text, colour = (cell, None) if isinstance(cell, str) else cell
    return printable(text), colour


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _fit(text: str, colour: str | None, width: int, right: bool) -> str:
    if (room := width - _width(text)) < 0:
        # Part of a number would be read as another number.
        text = re.sub(r"(?<= )[0-9][0-9,]*$", "", set_cell_size(text, width - 1)) + "…"
        room = width - _width(text)
    padding = " " * room
    return padding + paint(text, colour) if right else paint(text, colour) + padding
