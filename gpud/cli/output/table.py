"""Tables and paragraphs are printed to fit the terminal.

This does not use rich's Table, which takes seconds over 10,000 rows. Even `rich.cells` is
imported only for text that is not ASCII, and for a word that is longer than a line.
"""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter

from gpud.cli.output.console import paint
from gpud.model.formats.text import printable

Cell = str | tuple[str, str | None]
"""A cell is text, or text and its colour."""

_GAP = "  "
_MIN_WIDTH = 8


def print_table(
    headers: Sequence[str],
    rows: Sequence[Sequence[Cell]],
    *,
    right: Collection[str] = (),
    shrink: Collection[str] = (),
    omit: Collection[str] = (),
) -> None:
    """Print a table. Columns in `right` align right, and those in `shrink` may be cut to fit."""
    everything = zip(headers, zip(*rows, strict=True) if rows else [()] * len(headers), strict=True)
    columns = [_Column(header, cells) for header, cells in everything if header not in omit]
    room = terminal_width() - len(_GAP) * (len(columns) - 1)
    for column in columns:
        column.width = min(column.width, max(room, _MIN_WIDTH))
    flexible = [column for column in columns if column.header in shrink]
    while sum(column.width for column in columns) > room and flexible:
        if (widest := max(flexible, key=attrgetter("width"))).width <= _MIN_WIDTH:
            break
        widest.width -= 1
    fitted = (column.fitted(right=column.header in right) for column in columns)
    print("\n".join(map(str.rstrip, map(_GAP.join, zip(*fitted, strict=True)))))


class _Column:
    """A column pads each different cell only once, and has a fast path for plain ASCII text."""

    def __init__(self, header: str, cells: Sequence[Cell]) -> None:
        self.header, self._cells = header, cells
        different = set(cells)
        self._plain = [cell for cell in different if isinstance(cell, str)]
        if not ((text := "".join(self._plain)).isascii() and text.isprintable()):
            self._plain = []
        self._other = {cell: _cell(cell) for cell in different.difference(self._plain)}
        others = (_width(text) for text, _ in self._other.values())
        self.width = max(_width(header), *map(len, self._plain), *others, 0)

    def fitted(self, *, right: bool) -> list[str]:
        width, pad = self.width, str.rjust if right else str.ljust
        fit: dict[Cell, str] = {
            cell: pad(cell, width) if len(cell) <= width else _fit(cell, None, width, right)
            for cell in self._plain
        }
        fit |= {cell: _fit(*shown, width, right) for cell, shown in self._other.items()}
        return [
            _fit(printable(self.header), "bold", width, right),
            *map(fit.__getitem__, self._cells),
        ]


def print_paragraph(text: str, indent: int = 0) -> None:
    """Print text to fit the terminal, with every line after the first indented."""
    print(*wrap(text, indent), sep="\n" + " " * indent)


def wrap(text: str, indent: int = 2) -> list[str]:
    """Break text into lines that fit the terminal after an indent, allowing for wide characters."""
    width = max(terminal_width() - indent, 20)
    lines = [""]
    for piece in _pieces(printable(text), width):
        if lines[-1] and _width(f"{lines[-1]} {piece}") > width:
            lines.append(piece)
        else:
            lines[-1] = f"{lines[-1]} {piece}".lstrip()
    return lines


def _pieces(text: str, width: int) -> Iterator[str]:
    """Yield the words. A `quoted command` that fits a line is one piece, so it can be copied."""
    for phrase in re.findall(r"`gpud [^`]*`\S*|\S+", text):
        for word in [phrase] if _width(phrase) <= width else phrase.split():
            if _width(word) <= width:
                yield word
            else:
                from rich.cells import chop_cells

                yield from chop_cells(word, width)


def terminal_width() -> int:
    """Return the width that `shutil` would, whose import loads three compression libraries."""
    with contextlib.suppress(KeyError, ValueError):
        if (chosen := int(os.environ["COLUMNS"])) > 0:
            return chosen
    try:
        return os.get_terminal_size().columns or 80
    except OSError:
        return 80


def _cell(cell: Cell) -> tuple[str, str | None]:
    text, colour = (cell, None) if isinstance(cell, str) else cell
    return printable(text), colour


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cut(text: str, width: int) -> str:
    if text.isascii():
        return text[:width]
    from rich.cells import set_cell_size

    return set_cell_size(text, width)


def _fit(text: str, colour: str | None, width: int, right: bool) -> str:
    if (room := width - _width(text)) < 0:
        # Part of a number would be read as another number.
        text = re.sub(r"(?<= )[0-9][0-9,]*$", "", _cut(text, width - 1))
        text, room = f"{text}…", width - 1 - _width(text)
    padding = " " * room
    return padding + paint(text, colour) if right else paint(text, colour) + padding
