"""Columns with known names, from a table or from JSON."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ctgen.errors import CtgenError
from ctgen.files.grids import check_cell, names, read_grid
from ctgen.files.text import json_items, read_text, tidy

JSON = (".jsonl", ".ndjson", ".json")
Row = tuple[str, dict[str, str]]  # its place, such as "line 3", and its cells by column name


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), text: str | None = None
) -> list[Row]:
    """Every cell is stripped text, and a missing one is empty. `text` is as for `read_grid`."""
    wanted = [*required, *optional]
    if path.suffix.lower() in JSON:
        return [
            (place, cells_of(path, place, item, required, wanted))
            for place, item in json_items(path, read_text(path))
        ]
    rows = list(_from_grid(path, required, wanted, text))
    for place, cells in rows:
        for cell in cells.values():
            check_cell(f"{path}, {place}", cell)
    return rows


def whole_number(text: str) -> str:
    """A spreadsheet may write 3 as 3.0 or 3,00. Any other text stays as it is."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", text)


def _from_grid(path: Path, required: Sequence[str], wanted: list[str], text: str | None) -> Iterator[Row]:
    def find_header(top: list[list[str]]) -> int | None:
        return next((i for i, cells in enumerate(top) if set(required) <= set(names(cells))), None)

    if not (grid := read_grid(path, find_header, text)):
        raise CtgenError(f"{path} needs a header row with the column(s) {' and '.join(map(repr, required))}")
    header = names(grid[0][1])
    if repeated := [name for name in wanted if header.count(name) > 1]:
        raise CtgenError(f"{path} has two columns named '{repeated[0]}'")
    for line, cells in grid[1:]:
        named = dict(zip(header, cells, strict=False))
        yield f"line {line}", {name: named.get(name, "") for name in wanted}


def cells_of(
    path: Path, place: str, item: object, required: Sequence[str], wanted: Sequence[str]
) -> dict[str, str]:
    """One JSON item as a row."""
    if isinstance(item, str) and len(required) == 1:  # a plain list of prompts
        item = {required[0]: item}
    if not isinstance(item, dict):
        raise CtgenError(f"{path}, {place}: expected one JSON object")
    named = dict(zip(names(item), item.values(), strict=True))
    if missing := [name for name in required if name not in named]:
        raise CtgenError(f"{path}, {place}: no '{missing[0]}' field")
    if nested := [name for name in wanted if isinstance(named.get(name), list | dict)]:
        raise CtgenError(f"{path}, {place}: '{nested[0]}' must be text")
    cells = {name: _as_text(named.get(name)) for name in wanted}
    for cell in cells.values():
        check_cell(f"{path}, {place}", cell)
    return cells


def _as_text(value: object) -> str:
    if value is None or value != value:  # NaN is pandas' empty cell
        return ""
    return whole_number(str(value)) if isinstance(value, float) else tidy(str(value)).strip()


def as_cell(name: str) -> str:
    """Text for a CSV file that we write. A spreadsheet would read some names as formulas."""
    return f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name
