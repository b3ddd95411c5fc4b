"""How much input ctgen takes. Each limit is far above real use, and is checked before any costly work."""

from collections.abc import Mapping
from typing import Any

from ctgen.errors import CtgenError, check_count

MEGABYTES = 100  # of a file, once unpacked
BULK_MEGABYTES = 2000  # of a results file or a published data set
ROWS = 1_000_000  # lines or items of a file, and prompts of a run
CHARACTERS = 131_072  # of a prompt, a cell or a record. Python's csv module has the same limit
DEPTH = 50  # of lists and objects inside each other
BEAMS = 256


def passed(what: object, limit: int, unit: str) -> CtgenError:
    return CtgenError(f"{what} passes the limit of {limit:,} {unit}")


def check_text(what: str, text: str) -> None:
    """A tokenizer can take the whole process down on a huge text, and it fails on half a character."""
    if len(text) > CHARACTERS:
        raise passed(what, CHARACTERS, "characters")
    if text.encode(errors="replace").decode() != text:
        raise CtgenError(f"{what} is not valid Unicode; check the encoding of your terminal or file")


def check_beams(beams: int) -> None:
    check_count("beams", beams)
    if beams > BEAMS:
        raise passed(beams, BEAMS, "beams")


def check_depth(what: str, value: Any) -> None:
    level = [value]
    for _ in range(DEPTH + 1):
        groups = {id(each): each for each in level if isinstance(each, list | tuple | Mapping)}.values()
        if not groups:
            return
        level = []
        for group in groups:
            level.extend(group.values() if isinstance(group, Mapping) else group)
    raise passed(what, DEPTH, "levels of nesting")
