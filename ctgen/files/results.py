"""Results files: one JSON object a line, in input order, written as they come and resumed after a kill.

FILE.run.json beside a results file records its settings and the time spent on it.
"""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from ctgen.errors import CtgenError
from ctgen.files import limits
from ctgen.files.chats import as_text, is_message
from ctgen.files.resuming import check_resumable
from ctgen.files.safe import naming, only_writer, write_json
from ctgen.files.text import json_items, read_text

FORMAT = 1
REMEDY = "choose another --output, or add --overwrite"


def as_line(result: Any) -> str:
    row = {field.name: getattr(result, field.name) for field in fields(result) if field.name != "trees"}
    return json.dumps({**row, "format": FORMAT})


def _record_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.run.json")


def read_record(path: Path) -> dict[str, Any]:
    """The record of the run that wrote `path`, or nothing if there is none."""
    try:
        record = json.loads(_record_path(path).read_text(encoding="utf-8"))
    except (OSError, ValueError, RecursionError):
        return {}
    match record:
        case {"format": version, "settings": dict(), "seconds": int() | float()} if version == FORMAT:
            return record
    return {}


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Keep every other run away from the results file, by whatever name it knows it."""
    if path.is_dir() or not path.parent.is_dir():
        raise CtgenError(f"cannot write {path}: " + ("it is a folder" if path.is_dir() else "no such folder"))
    lock_file = Path(f"{path.resolve()}.lock")
    with only_writer(lock_file, path):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot remove an open file; there the lock removes it
                lock_file.unlink()


class ResultsFile:
    """`done` holds the lines that an earlier run with the same `settings` left in the file."""

    def __init__(
        self, path: Path, settings: dict[str, Any], prompts: Sequence[object], overwrite: bool
    ) -> None:
        self.path, self.settings = path, settings
        self.done: list[str] = []
        self._seconds, self._kept_bytes = 0.0, 0
        if path.exists() and path.stat().st_size and not overwrite:
            self._resume(prompts)
        path.touch()  # an unwritable place fails now, and not after the first batch
        self._started, self._trimmed = time.perf_counter(), False

    def _resume(self, prompts: Sequence[object]) -> None:
        if not (record := read_record(self.path)):
            raise CtgenError(f"{self.path} exists; {REMEDY}")
        check_resumable(record["settings"], self.settings, self.path, REMEDY)
        content = self.path.read_bytes()
        *lines, torn = content.split(b"\n")  # a kill may have cut the last line short
        try:
            intact = [json.loads(line)["prompt"] for line in lines] == list(prompts[: len(lines)])
        except (ValueError, KeyError, TypeError):
            intact = False
        if not intact:
            raise CtgenError(f"{self.path} was changed after it was written; {REMEDY}")
        self.done = [line.decode() for line in lines]
        self._seconds, self._kept_bytes = record["seconds"], len(content) - len(torn)

    def append(self, line: str) -> None:
        if not self._trimmed:  # only now, so that a run which fails at once has destroyed nothing
            os.truncate(self.path, self._kept_bytes)
            self._trimmed = True
        seconds = round(self._seconds + time.perf_counter() - self._started, 3)
        write_json(_record_path(self.path), {"format": FORMAT, "settings": self.settings, "seconds": seconds})
        with naming(self.path), self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(line + "\n")


def read_results(path: Path) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for place, row in json_items(path, read_text(path, limits.BULK_MEGABYTES)):
        if not isinstance(row, dict):
            raise CtgenError(f"{path}, {place}: expected one JSON object")
        if row.get("format", FORMAT) != FORMAT:
            raise CtgenError(
                f"{path} has format {row['format']!r}, and this ctgen reads format {FORMAT}; upgrade ctgen"
            )
        for name in ("prompt", "text"):
            value = row.get(name)
            if name == "prompt" and isinstance(value, list) and value and all(map(is_message, value)):
                value = as_text(value)
            if not isinstance(value, str):
                raise CtgenError(f"{path}, {place}: '{name}' is missing, or is not text")
            limits.check_text(f"{path}, {place}: the {name}", value)
        for name in ("lm_evals", "guide_evals"):
            if not isinstance(row.get(name, 0), int | float):
                raise CtgenError(f"{path}, {place}: '{name}' is not a number")
        rows.append(row)
    if not rows:
        raise CtgenError(f"{path} has no results")
    return rows
