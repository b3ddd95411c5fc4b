"""The E2E data set (Novikova et al. 2017) has a whole record in one cell: name[Kite Inn], eatType[pub]."""

import re
from collections.abc import Sequence
from typing import Any

from ctgen.errors import CtgenError
from ctgen.plangen.records import Record, Slot

FACT = r"(\w[\w ]*)\[([^][]+)\]"


def from_fields(fields: Sequence[tuple[Any, Any]]) -> Record | None:
    """The record in the first such cell of a row, if it has one. The column `ref` is its reference."""
    cells = {str(key).casefold(): value.strip() for key, value in fields if isinstance(value, str)}
    for cell in cells.values():
        if not re.fullmatch(rf"{FACT}(,\s*{FACT})*", cell):
            continue
        facts = re.findall(FACT, cell)
        if not (subject := dict(facts).get("name")):
            continue
        if not (slots := tuple(Slot(subject, key, value) for key, value in facts if key != "name")):
            raise CtgenError(f"{cell} has a name and no fact")
        references = (cells["ref"],) if cells.get("ref") else ()
        return Record(slots, references, subject_key="name")
    if "mr" in cells and "[" in cells["mr"]:
        raise CtgenError("the cell 'mr' must have the form name[Kite Inn], eatType[pub]")
    return None
