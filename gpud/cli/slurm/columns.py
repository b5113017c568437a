"""squeue and sinfo lay out their tables by a format, like `%.8i %j` or `JobID:8,Name`."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from gpud.cli.slurm import messages
from gpud.model.errors import BadInput
from gpud.model.formats.text import printable

MAX_WIDTH = 4096


class Field(NamedTuple):
    """A field is one thing that a table can show."""

    letter: str
    """Its code in --format, or "" if it has none."""
    names: str
    """Its names in --Format, with spaces between them."""
    title: str
    value: Callable[[Any], object]
    may_be_cut: bool = True
    """Whether its value is cut off at a column's width. A time would then read as another."""


class Column(NamedTuple):
    """A column is a field at a place in a table."""

    field: Field
    width: int
    """Longer text is cut off. With 0, the text is as wide as it needs."""
    right: bool
    before: str
    after: str

    def cell(self, text: str, *, cut: bool = True) -> str:
        if self.width:
            text = text[: self.width] if cut else text
            text = text.rjust(self.width) if self.right else text.ljust(self.width)
        return self.before + text + self.after


def by_letters(text: str, known: Sequence[Field]) -> list[Column]:
    """Read a --format."""
    before, *parts = text.split("%")
    if not parts:
        raise BadInput(f"the format {text[:80]!r} names no field, like %i")
    columns = []
    for part in parts:
        found = re.match(r"(\.?)([0-9]{0,9})(.?)(.*)", part, re.DOTALL)
        assert found is not None
        right, width, letter, after = found.groups()
        field = next((field for field in known if letter and field.letter == letter), None)
        if field is None or part == "all":
            raise messages.unsupported(f"the format %{'all' if part == 'all' else letter}")
        columns.append(Column(field, _width(width or "0"), bool(right), before, after))
        before = ""
    return columns


def by_names(entries: Iterable[str], known: Sequence[Field]) -> list[Column]:
    """Read the entries of a --Format."""
    columns = []
    for entry in entries:
        found = re.match(r"([^:]*)(?::(\.?)([0-9]{0,9})(.*))?", entry, re.DOTALL)
        assert found is not None
        name, right, width, after = found.groups()
        field = next((field for field in known if name.lower() in field.names.split()), None)
        if field is None:
            raise messages.unsupported(f"the field {name[:80]}")
        width = "20" if width is None else width or "0"
        columns.append(Column(field, _width(width), bool(right), "", after or ""))
    return columns


def print_table(columns: Sequence[Column], rows: Iterable[Any], *, header: bool) -> None:
    if header:
        print("".join(column.cell(column.field.title) for column in columns))
    for row in rows:
        print("".join(_cell_of(column, row) for column in columns))


def _cell_of(column: Column, row: Any) -> str:
    return column.cell(printable(str(column.field.value(row))), cut=column.field.may_be_cut)


def _width(digits: str) -> int:
    return min(int(digits), MAX_WIDTH)
