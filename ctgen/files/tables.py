"""Columns with known names, from a table or from JSON."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ctgen.errors import CtgenError
from ctgen.files import grids
from ctgen.files.text import format_of, is_json, json_items, read_text, tidy

Row = tuple[str, dict[str, str]]  # its place, such as "line 3", and its cells by column name


def read_table(path: Path, columns: Sequence[str]) -> list[Row]:
    """Every cell is stripped text, and a missing one is empty."""
    text = None if format_of(path) in grids.SUFFIXES else read_text(path)
    items = json_items(path, text) if text and is_json(path, text) else grid_items(path, columns, [], text)
    return [(place, cells_of(f"{path}, {place}", item, columns, [])) for place, item in items]


def grid_items(path: Path, required: Sequence[str], optional: Sequence[str], text: str | None) -> list[Row]:
    def find_header(top: list[list[str]]) -> int | None:
        return next((i for i, cells in enumerate(top) if set(required) <= set(grids.names(cells))), None)

    if not (grid := grids.read_grid(path, find_header, text)):
        columns = " and ".join(map(repr, required))
        raise CtgenError(f"{path} needs a header row with the column(s) {columns}, each in a cell of its own")
    header = grids.names(grid[0][1])
    if repeated := [name for name in (*required, *optional) if header.count(name) > 1]:
        raise CtgenError(f"{path} has two columns named '{repeated[0]}'")
    empty = dict.fromkeys(header, "")
    return [(f"line {line}", empty | dict(zip(header, cells, strict=False))) for line, cells in grid[1:]]


def fields_of(place: str, item: object) -> dict[str, Any]:
    """Like columns, fields have the same name in any case."""
    if not isinstance(item, dict):
        raise CtgenError(f"{place}: expected one JSON object")
    return dict(zip(grids.names(item), item.values(), strict=True))


def cells_of(place: str, item: object, required: Sequence[str], optional: Sequence[str]) -> dict[str, str]:
    """The wanted fields of one item, as text."""
    fields = fields_of(place, item)
    if missing := [name for name in required if name not in fields]:
        raise CtgenError(f"{place}: no '{missing[0]}' field")
    cells = {}
    for name in (*required, *optional):
        value = fields.get(name)
        if isinstance(value, list | dict):
            raise CtgenError(f"{place}: '{name}' must be text")
        if isinstance(value, str):
            grids.check_cell(place, value)
        cells[name] = _as_text(value)
    return cells


def _as_text(value: object) -> str:
    if value is None or value != value:  # NaN is pandas' empty cell
        return ""
    return whole_number(str(value)) if isinstance(value, float) else tidy(str(value)).strip()


def whole_number(text: str) -> str:
    """A spreadsheet may write 3 as 3.0 or 3,00. Any other text stays as it is."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", text)


def as_cell(name: str) -> str:
    """Text for a CSV file that we write. A spreadsheet would read some names as formulas."""
    return f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name
