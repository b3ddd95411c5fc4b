"""The text of a user's file, and the JSON values in it."""

import gzip
import json
import re
import sys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

from ctgen.errors import CtgenError, first_line
from ctgen.files import limits

JSON = (".json", ".jsonl", ".ndjson")
ERAS = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC
RARE = ["mac-latin2"]  # a short English file with a curly apostrophe is often taken for it


def note(place: object, message: str) -> None:
    """Say how something doubtful was read."""
    print(f"note: {place}: {message}", file=sys.stderr)


def tidy(text: str) -> str:
    """Text that looks the same must tokenize the same."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\0", "")


def read_bytes(path: Path, megabytes: int = limits.MEGABYTES) -> bytes:
    """It reads a megabyte at a time, since neither a pipe nor a gzip file tells its size."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            pieces = list(islice(iter(lambda: file.read(10**6), b""), megabytes + 1))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", "") or first_line(error)
        raise CtgenError(f"cannot read {path}: {cause}") from error
    if len(pieces) > megabytes:
        raise limits.passed(path, megabytes, "MB")
    return b"".join(pieces)


def format_of(path: Path) -> str:
    """The suffix that names the format. It is .jsonl for p.jsonl.gz and for p.jsonl.txt too."""
    return Path(path.name.lower().removesuffix(".gz").removesuffix(".txt")).suffix


def read_text(path: Path, megabytes: int = limits.MEGABYTES) -> str:
    """The file's text, with plain line ends."""
    raw = read_bytes(path, megabytes)
    found = chardet.detect(raw, max_bytes=len(raw) + 1, encoding_era=ERAS, exclude_encodings=RARE)
    encoding = str(found["encoding"])
    try:
        text = raw.decode(encoding)
    except (LookupError, UnicodeError):
        raise CtgenError(f"{path} is not text in a known encoding; save it as UTF-8") from None
    if not encoding.lower().startswith(("utf", "ascii")):
        note(path, f"read as {encoding}; if letters come out wrong, save the file as UTF-8")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = tidy(text).replace("\n\ufeff", "\n").rstrip("\x1a")  # the marks of joined files, and of their end
    if text.count("\n") > limits.ROWS:
        raise limits.passed(path, limits.ROWS, "lines")
    fenced = re.fullmatch(r"\s*```\w*(\n.*\n)```\s*", text, re.DOTALL)  # pasted from a chat
    return fenced[1] if fenced else text


def is_json(path: Path, text: str) -> bool:
    """By its name, or because it begins as only JSON does."""
    return format_of(path) in JSON or bool(re.match(r'\s*[\[{]\s*[\[{"]', text))


def json_items(
    path: Path,
    text: str,
    decimals: Callable[[str], Any] = float,
    is_one_item: Callable[[list[Any]], bool] = lambda _: False,
) -> list[tuple[str, Any]]:
    """The items of one JSON list, or values one after another. Each has its place, such as "line 3".

    `is_one_item` recognises a list that is an item itself, such as a chat.
    """
    decoder = json.JSONDecoder(parse_float=decimals, object_pairs_hook=_once_each)
    items, line, start, end = [], 1, 0, 0
    while found := re.compile(r"\S").search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise CtgenError(f"{path}, line {error.lineno} is not valid JSON ({error.msg})") from error
        except RecursionError:
            raise limits.passed(f"{path}, line {line}", limits.DEPTH, "levels of nesting") from None
        except ValueError as error:
            raise CtgenError(f"{path}, line {line}: {error}") from error
        if isinstance(value, list) and len(value) > limits.ROWS:
            raise limits.passed(path, limits.ROWS, "items")
        limits.check_depth(f"{path}, line {line}", value)
        items.append((f"line {line}", value))
    if len(items) == 1 and isinstance(value, list) and not is_one_item(value):
        return [(f"item {number}", each) for number, each in enumerate(value, 1)]
    return items


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} comes twice in one object")
    return fields
