"""The one reader of tables: a header and rows of text, from CSV, TSV or xlsx as people really save them."""

import csv
import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ctgen.errors import CtgenError
from ctgen.files import limits, workbook
from ctgen.files.text import format_of, note, read_text

WORKBOOKS = (".xlsx", ".xlsm")
FOREIGN = (".xls", ".ods", ".numbers")
SUFFIXES = (".csv", ".tsv", *WORKBOOKS, *FOREIGN)
TOP = 50  # a title and notes may stand above the header, which is among this many lines

Grid = list[tuple[int, list[str]]]  # rows of cells, with their line numbers
HeaderFinder = Callable[[list[list[str]]], int | None]  # given the top rows: which one is the header?
_reader = partial(csv.reader, skipinitialspace=True)


def names(cells: Iterable[str]) -> list[str]:
    """Columns have the same name in any case."""
    return [cell.strip().strip('"').casefold() for cell in cells]


def read_grid(path: Path, find_header: HeaderFinder, text: str | None = None) -> Grid:
    """The header and the rows of data below it, or nothing if there is no header. A row may be short.

    `text` is that of a file whose name does not say that it is a table.
    """
    if (suffix := format_of(path)) in FOREIGN:
        raise CtgenError(f"{path}: ctgen does not read {suffix} files; save it as xlsx or CSV")
    if suffix in WORKBOOKS:
        grid = _only_sheet(path, find_header)
    else:
        grid = _delimited(path, read_text(path) if text is None else text, find_header)
    return grid and [grid[0], *_data(path, grid)]


def check_cell(place: str, cell: str) -> None:
    if isinstance(cell, workbook.Unreadable):
        raise CtgenError(f"{place}: {cell}")
    limits.check_text(f"{place}: the text", cell)


def _only_sheet(path: Path, find_header: HeaderFinder) -> Grid:
    grids = {
        title: list(enumerate(rows, 1))[start:]
        for title, rows in workbook.read_sheets(path).items()
        if (start := find_header(rows[:TOP])) is not None
    }
    if len(grids) > 1:
        raise CtgenError(f"{path}: the sheets {' and '.join(map(repr, grids))} all have data; keep one")
    return next(iter(grids.values()), [])


def _delimited(path: Path, text: str, find_header: HeaderFinder) -> Grid:
    """The separator is the one that makes a header, and the most rows that fit under it."""
    sample = text[: limits.CHARACTERS].split("\n")
    readings = {}
    for separator in ",;\t|" if format_of(path) == ".csv" else "\t,;|":
        # Each row is read from its own line on, since a title may leave a quotation mark open.
        top: list[list[str]] = [next(_reader(sample[line:], delimiter=separator), []) for line in range(TOP)]
        if (start := find_header(top)) is not None:
            width = len(top[start])
            rows = islice(_reader(sample[start:], delimiter=separator), TOP)
            readings[separator] = (sum(1 < len(row) <= width for row in rows), width, start)
    if not readings:
        return []
    separator = max(readings, key=readings.__getitem__)
    *_, start = readings[separator]
    lines = [line + "\n" for line in text.removesuffix("\n").split("\n")]
    try:
        return _rows(path, lines, start, separator, strict=True)
    except csv.Error as error:
        if separator != "\t":
            raise CtgenError(f"{path}, {error}: check the quotation marks") from error
        # Excel quotes the cells of a TSV file, and most other programs do not.
        note(f"{path}, {error}", "the quotation marks are not those of CSV, so they all stay in the text")
        return _rows(path, lines, start, separator, quoting=csv.QUOTE_NONE)


def _rows(path: Path, lines: list[str], start: int, separator: str, **options: Any) -> Grid:
    """The rows from `lines[start]` on. If the quotation marks are wrong, a `csv.Error` names the line."""
    reader, done, grid = _reader(lines[start:], delimiter=separator, **options), start, []
    try:
        for cells in reader:
            tabs = [line.count("\t") for line in lines[done : start + reader.line_num]]
            if separator == "\t" and len(tabs) > 1 and set(tabs) == {len(cells) - 1} != {0}:
                raise CtgenError(
                    f"{path}, line {done + 1}: quotation marks join {len(tabs)} lines that each look like "
                    "a row; remove them, or save the file as CSV"
                )
            grid.append((done + 1, [cell.strip() for cell in cells]))
            done += len(tabs)
    except csv.Error as error:
        one_line = start + reader.line_num == done + 1
        if "field limit" in str(error) and (one_line or separator != "\t"):
            cell = f"{path}, line {done + 1}: " + ("a cell" if one_line else "the quoted text")
            raise limits.passed(cell, limits.CHARACTERS, "characters") from error
        raise csv.Error(f"line {done + 1}") from error
    return grid


def _data(path: Path, grid: Grid) -> Grid:
    """The rows under the header, less blank ones, repeats of the header, and a last row of totals."""
    (header_line, header), rows = grid[0], []
    columns = names(header)
    for line, cells in grid[1:]:
        if any(cells[len(header) :]):
            raise CtgenError(
                f"{path}, line {line}: more cells than the header on line {header_line} has; "
                "quote text that holds a separator, and remove any title that does"
            )
        own = names(cells)
        if own != columns and sorted(own) == sorted(columns):
            raise CtgenError(f"{path}, line {line}: the header comes again, in another order")
        if own != columns and any(cells):
            rows.append((line, cells))
    if len(rows) > 1 and len(header) > 1 and _ends_in_totals([cells for _, cells in rows]):
        note(f"{path}, line {rows.pop()[0]}", "left out as a row of totals; if it is data, move it up")
    return rows


def _ends_in_totals(rows: list[list[str]]) -> bool:
    """The word Total, with nothing beside it, or with a number that counts or adds up the rows above."""
    *above, last = rows
    (_, word), *others = [(column, cell) for column, cell in enumerate(last) if cell]
    if not re.fullmatch(r"(grand )?totals?:?", word.casefold()):
        return False
    for column, cell in others:
        total = sum(_number(cells[column]) for cells in above if column < len(cells))
        adds_up = total != 0 and math.isclose(_number(cell), total, rel_tol=1e-3)
        if adds_up or _number(cell) == len(above) or isinstance(cell, workbook.Unreadable):
            return True
    return not others


def _number(cell: str) -> float:
    """The first number in a cell, or 0. A mark before three digits groups thousands."""
    digits = re.search(r"-?\d+([.,]\d+)?", re.sub(r"[.,' ](?=\d{3}(?!\d))", "", cell))
    return float(digits[0].replace(",", ".")) if digits else 0.0
