"""The cells of an xlsx workbook as the sheet shows them: 85%, and not the 0.85 that the file holds."""

import io
import re
import warnings
import zipfile
from datetime import date, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any

from ctgen.errors import CtgenError, first_line
from ctgen.files import limits
from ctgen.files.text import read_bytes, tidy

LITERAL = r'"[^"]*"|\\.|\[[^]]*\]|[_*].'  # in a cell's format: quoted text, a colour or currency, padding
DATE_CODES = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "mm": "%m", "dddd": "%A", "ddd": "%a"}
DATE_CODES |= {"dd": "%d", ":mm": ":%M", "mm:": "%M:", "ss": "%S", "am/pm": "%p"}


class Unreadable(str):
    """Stands for a cell that shows no value, and says why. It is an error only where the cell is needed."""


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """The rows of each sheet, by its title."""
    import openpyxl  # slow to import

    content = io.BytesIO(read_bytes(path))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(content).infolist()) > limits.MEGABYTES * 10**6:
            raise limits.passed("unpacked, it", limits.MEGABYTES, "MB")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of drop-down lists and the like, which hold no data
            values = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
            formulas = openpyxl.load_workbook(content, read_only=True).worksheets
            return {sheet.title: _rows(sheet, twin) for sheet, twin in zip(values, formulas, strict=True)}
    except Exception as error:  # openpyxl raises many kinds
        raise CtgenError(f"cannot read {path} as a workbook: {first_line(error)}") from error


def _rows(values: Any, formulas: Any) -> list[list[str]]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # the size that a sheet states may be wrong
    return [list(map(_cell, *pair)) for pair in zip(values.rows, formulas.values, strict=True)]


def _cell(cell: Any, written: object) -> str:
    """`written` is the cell's formula, if it has one."""
    value = cell.value
    if cell.data_type == "e":
        return Unreadable(f"cell {cell.coordinate} holds the error {value}")
    if value is None and written is not None and cell.data_type != "str":  # "str" is a computed empty text
        return Unreadable(f"cell {cell.coordinate} has a formula with no result; open the file and save it")
    if isinstance(value, date | time):
        return shown_date(value, cell.number_format)
    if type(value) in (int, float):
        return shown_number(value, cell.number_format)
    text = "" if value is None else str(value)
    return tidy(re.sub(r"_x000D_\n?|\r\n?", "\n", text)).strip()  # _x000D_ is xlsx's carriage return


def _literal(piece: str) -> str:
    """What a piece of a format shows by itself: `"kg"` shows kg, `[$€-407]` shows €, and `[Red]` nothing."""
    if piece.startswith("[$"):
        return piece[2:-1].partition("-")[0]
    return "" if piece[0] in "[_*" else piece.strip('"').removeprefix("\\")


def shown_number(number: float, pattern: str) -> str:
    """A format is text around one run of digits. Any other, such as a fraction's, gives the plain number."""
    positive, *others = pattern.split(";")
    own_sign = number < 0 and bool(others) and bool(re.search("[-(]", re.sub(r"\[.*?\]|_.", "", others[0])))
    pieces = re.findall(rf"{LITERAL}|[#0,.]*[#0]|.", others[0] if own_sign else positive)
    runs = [piece for piece in pieces if piece[0] in "#0,."]
    if len(runs) != 1 or "?" in pieces:
        return f"{number:.15g}" if isinstance(number, float) else str(number)  # Excel keeps 15 digits
    whole, _, decimals = runs[0].partition(".")
    amount = abs(Decimal(str(number))) * (100 if "%" in pieces else 1)
    with localcontext() as context:
        context.rounding = ROUND_HALF_UP
        before, _, after = f"{amount:{',' if ',' in whole else ''}.{len(decimals)}f}".partition(".")
    after = after.rstrip("0").ljust(decimals.count("0"), "0")
    digits = f"{before.zfill(whole.count('0'))}.{after}".rstrip(".")
    text = "".join(digits if piece in runs else _literal(piece) for piece in pieces).strip()
    return f"-{text}" if number < 0 and not own_sign else text


def shown_date(value: date | time, pattern: str) -> str:
    """Excel's two standard formats follow the reader's country, so those give the order year, month, day."""
    pattern = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd h:mm"}.get(pattern, pattern.split(";")[0])
    codes = DATE_CODES | {"hh": "%I" if "am/pm" in pattern.lower() else "%H"}

    def show(match: re.Match[str]) -> str:
        code = match[0].lower()
        if code * 2 in codes and len(code) == 1:  # one letter is the number without its leading zero
            return str(int(value.strftime(codes[code * 2])))
        return value.strftime(codes[code]) if code in codes else _literal(match[0])

    return re.sub(rf"(?i){LITERAL}|am/pm|:mm|mm:|y+|m+|d+|h+|s+", show, pattern)
