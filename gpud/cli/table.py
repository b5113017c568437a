"""Text and columns that fit the terminal. rich's own Table takes seconds over 10,000 rows."""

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
) -> None:
    """The columns in `right` are right-aligned. Those in `shrink` give way, the widest first."""
    table = [[*map(_cell, row)] for row in ([(header, "bold") for header in headers], *rows)]
    widths = [max(cell_len(row[column][0]) for row in table) for column in range(len(headers))]
    room = _columns() - len(_GAP) * (len(headers) - 1)
    flexible = [column for column, header in enumerate(headers) if header in shrink]
    widths = [min(width, max(room, _NARROWEST)) for width in widths]
    while sum(widths) > room and flexible:
        if widths[widest := max(flexible, key=widths.__getitem__)] <= _NARROWEST:
            break
        widths[widest] -= 1
    for row in table:
        cells = zip(row, widths, headers, strict=True)
        print(_GAP.join(_fit(*cell, width, name in right) for cell, width, name in cells).rstrip())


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


def _fit(text: str, colour: str | None, width: int, right: bool) -> str:
    if cell_len(text) > width:
        text = set_cell_size(text, width - 1) + "…"
    padding = " " * (width - cell_len(text))
    return padding + paint(text, colour) if right else paint(text, colour) + padding
