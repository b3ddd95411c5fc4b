"""Records from Python values and from files: WebNLG, ToTTo, E2E, or a user's own."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ctgen.errors import CtgenError, first_line
from ctgen.files import grids, limits
from ctgen.files.text import format_of, is_json, json_items, note, read_text
from ctgen.plangen import totto, webnlg
from ctgen.plangen.records import Record, Slot

SUBJECT_KEYS = ("name", "subject", "title")
TRIPLE_KEYS = ({"subject", "predicate", "object"}, {"subject", "property", "object"})
Item = tuple[str, Any]  # a record's place in its file, and its data


class _Row(list[tuple[str, str]]):
    """The fields of a table's row. Unlike a dict, it can hold two columns of one name."""


def _names_subject(keys: Iterable[Any]) -> bool:
    return not set(SUBJECT_KEYS).isdisjoint(grids.names(map(str, keys)))


def _is_record(data: Any) -> bool:
    return isinstance(data, Mapping) and len(data) > 1 and _names_subject(data)


def _is_triple(data: Any) -> bool:
    if isinstance(data, Mapping):
        return set(grids.names(map(str, data))) in TRIPLE_KEYS
    if isinstance(data, list | tuple):
        return any(isinstance(part, str) and "|" not in part for part in data)
    return isinstance(data, str)


def _values(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """A list gives its key several slots, and an object within gives keys such as address_city."""
    if isinstance(value, Mapping):
        yield from (pair for inner, each in value.items() for pair in _values(f"{key}_{inner}", each))
    elif isinstance(value, list | tuple):
        yield from (pair for each in value for pair in _values(key, each))
    elif isinstance(value, bool):
        yield key, "yes" if value else "no"
    elif value is not None and value == value and str(value).strip():  # NaN is pandas' empty cell
        yield key, " ".join(str(value).split())


def _from_e2e(fields: Sequence[tuple[Any, Any]]) -> list[tuple[str, str]]:
    """The E2E data set has all of a record's fields in one cell: name[Kite Inn], eatType[pub]."""
    cells = [str(value) for key, value in fields if str(key).casefold() in ("mr", "meaning_representation")]
    facts = re.findall(r"(?:^|,)\s*(\w[\w ]*)\[([^][]*)\]", "".join(cells))
    return [("name", ""), *facts] if facts and "name" not in dict(facts) else facts


def _from_fields(fields: Sequence[tuple[Any, Any]]) -> Record:
    """The subject is the field called name, subject or title, or else the first. Empty facts are dropped."""
    fields = _from_e2e(fields) or fields
    names = [str(key).strip() for key, _ in fields]
    values = [list(_values(name, value)) for name, (_, value) in zip(names, fields, strict=True)]
    folded = [name.casefold() for name in names]
    place = next((folded.index(name) for name in SUBJECT_KEYS if name in folded), 0)
    if sum(map(len, values)) < 2:
        raise CtgenError("a record needs two fields with values: its subject, such as a name, and a fact")
    if not values[place]:
        raise CtgenError(f"the {names[place] or 'first field'} is empty, so the record has no subject")
    key, subject = values[place].pop(0)
    pairs = [pair for each in values for pair in each]
    if not all(key for key, _ in pairs):
        raise CtgenError("a value has no key; name every field or column")
    return Record(tuple(Slot(subject, *pair) for pair in pairs), subject_key=key)


def _inside(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    return value if isinstance(value, list) else []


def _check_single(fields: Mapping[Any, Any]) -> None:
    """Several records, wrapped in an object or stored column by column, must not be merged into one."""
    values = _inside(fields)
    nested = [isinstance(value, Mapping) or len(_inside(value)) > 1 for value in values]
    if _names_subject(fields):
        several = all(nested)  # every field is a column
    else:  # the first field must give one subject, and no group of records may be inside
        several = any(nested[:1]) and not _is_record(values[0])
        several |= any(sum(map(_is_record, _inside(group))) > 1 for group in (fields, *values))
    if several:
        raise CtgenError(
            "this object seems to hold several records, by key or by column; give a list of objects, as from "
            'pandas\' to_json(orient="records"), or give the one record a "name"'
        )


def as_record(data: Any) -> Record:
    """From an object of fields, a list of triples, or a line of WebNLG or ToTTo."""
    if isinstance(data, Record):
        return data
    if isinstance(data, _Row):
        return _from_fields(data)
    limits.check_depth("the record", data)
    if isinstance(data, str) and "|" not in data:
        raise CtgenError(
            "a record is a dict of fields or a list of triples, not text; read_records reads a file"
        )
    if _is_triple(data):
        data = [data]
    if isinstance(data, list | tuple):
        data = {"triples": data}
    if not isinstance(data, Mapping):
        raise CtgenError(f"a record is an object of fields or a list of triples, not {type(data).__name__}")
    if "triples" not in data and "highlighted_cells" not in data:
        _check_single(data)
        return _from_fields(list(data.items()))
    name, read = ("WebNLG", webnlg.from_json) if "triples" in data else ("ToTTo", totto.from_json)
    try:
        return read(data)
    except CtgenError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise CtgenError(f"not a record of {name}: {problem}") from error


def _from_json(path: Path, text: str) -> list[Item]:
    items = json_items(path, text, decimals=str)  # a price of 1.50 stays 1.50
    match items:
        case [(_, dict(wrapper))] if len(wrapper) == 1 and "triples" not in wrapper:  # {"hotels": [...]}
            [inner] = wrapper.values()
            if isinstance(inner, list) and inner and all(isinstance(each, dict) for each in inner):
                items = [(f"item {i}", each) for i, each in enumerate(inner, 1)]
    values = [value for _, value in items]
    if values and (_is_triple(values) or all(map(_is_triple, values))):
        return [("the triples", values)]
    objects = [(place, value) for place, value in items if isinstance(value, dict) and "triples" not in value]
    nameless = [place for place, value in objects if not _names_subject(value)]
    if 0 < len(nameless) < len(objects):
        note(f"{path}, {nameless[0]}", "unlike others it has no name, so its first field is the subject")
    return items


def _from_lines(text: str) -> Iterator[Item]:
    """Triples as `subject | predicate | object`, one a line. A blank line starts another record."""
    numbered = enumerate(map(str.strip, text.split("\n")), 1)
    for filled, group in groupby(numbered, key=lambda pair: bool(pair[1])):
        if filled:
            numbers, triples = zip(*group, strict=True)
            yield f"line {numbers[0]}", {"triples": triples}


def _find_header(top: list[list[str]]) -> int | None:
    """The first row that names a subject's column, under one title at most; or the first with two cells."""
    widths = [sum(1 for cell in cells if cell.strip()) for cells in top]
    wide = [i for i, width in enumerate(widths) if width > 1]
    for i in wide:
        if _names_subject(top[i]) and sum(width >= widths[i] for width in widths[:i]) < 2:
            return i
    return wide[0] if wide else None


def _from_table(path: Path, text: str | None = None) -> list[Item]:
    if not (grid := grids.read_grid(path, _find_header, text)):
        raise CtgenError(f"{path} needs a header row with two columns or more")
    header_line, header = grid[0]
    used = {i for _, cells in grid for i, cell in enumerate(cells) if cell}
    if header[0] in ("", "Unnamed: 0") and _is_index([cells[0] for _, cells in grid[1:]]):
        used.discard(0)
    items = []
    for line, cells in grid:
        for cell in cells:
            grids.check_cell(f"{path}, line {line}", cell)
        fields = enumerate(zip_longest(header, cells, fillvalue=""))
        if line > header_line:
            items.append((f"line {line}", _Row(field for i, field in fields if i in used)))
    if items and (header_line > 1 or not _names_subject(header)):
        note(path, f"line {header_line} is taken as the header: {', '.join(filter(None, header))}")
    if items and _is_triple(dict.fromkeys(header[i] for i in used)):
        return [("the triples", [dict(row) for _, row in items])]
    return items


def _is_index(column: list[str]) -> bool:
    """pandas and R write row numbers in a column with no name. Years there are subjects."""
    return all(map(str.isdecimal, column)) and not all(re.fullmatch(r"(1[89]|20)\d\d", x) for x in column)


def _items(path: Path, megabytes: int) -> Iterable[Item]:
    if format_of(path) in grids.SUFFIXES:
        return _from_table(path)
    text = read_text(path, megabytes)
    if text.lstrip().startswith("<"):
        try:
            return [("an entry", record) for record in webnlg.from_xml(ElementTree.fromstring(text.strip()))]
        except (CtgenError, ElementTree.ParseError) as error:
            raise CtgenError(f"cannot read {path}: {first_line(error)}") from error
    if is_json(path, text):
        return _from_json(path, text)
    is_table = _names_subject(text.lstrip().partition("\n")[0].split("\t"))  # Excel's tab-delimited .txt
    return _from_table(path, text) if is_table else _from_lines(text)


def read_records(path: str | Path, *, megabytes: int = limits.BULK_MEGABYTES) -> list[Record]:
    """Every record of a file of at most `megabytes`: JSON, JSON Lines, XML, a table, or lines of triples."""
    records = []
    for place, data in _items(Path(path), megabytes):
        try:
            records.append(as_record(data))
        except CtgenError as error:
            raise CtgenError(f"{path}, {place}: {error}") from error
    if not records:
        raise CtgenError(f"{path} has no records")
    return records
