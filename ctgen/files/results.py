"""Results files: one JSON object a line, in input order, written as they come and resumed after a kill.

FILE.run.json beside a results file records its settings and the time spent on it.
"""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from ctgen.errors import CtgenError
from ctgen.files.tables import json_lines

FORMAT = 1


def as_line(result: Any) -> str:
    row = {field.name: getattr(result, field.name) for field in fields(result) if field.name != "trees"}
    return json.dumps({**row, "format": FORMAT})


def _record_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.run.json")


def read_record(path: Path) -> dict[str, Any]:
    """The record of the run that wrote `path`, or nothing if there is none."""
    try:
        record = json.loads(_record_path(path).read_text(encoding="utf-8"))
        return record if record["format"] == FORMAT else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


class ResultsFile:
    """`done` holds the lines that an earlier run with the same `settings` left in the file."""

    def __init__(self, path: Path, settings: dict[str, Any], prompts: Sequence[str], overwrite: bool) -> None:
        self.path, self.settings = path, json.loads(json.dumps(settings))
        self.done: list[str] = []
        self._seconds, self._kept_bytes = 0.0, 0
        content = path.read_bytes() if path.exists() and not overwrite else b""
        if content:
            self._resume(content, prompts)
        path.touch()  # an unwritable place fails now, and not after the first batch
        self._started, self._trimmed = time.perf_counter(), False

    def _resume(self, content: bytes, prompts: Sequence[str]) -> None:
        record, remedy = read_record(self.path), "choose another --output, or add --overwrite"
        if not record:
            raise CtgenError(f"{self.path} exists; {remedy}")
        if changed := [key for key, value in self.settings.items() if record["settings"].get(key) != value]:
            raise CtgenError(f"{self.path} holds a run with other settings ({', '.join(changed)}); {remedy}")
        *lines, torn = content.split(b"\n")  # a kill may have cut the last line short
        try:
            intact = [json.loads(line)["prompt"] for line in lines] == list(prompts[: len(lines)])
        except (ValueError, KeyError, TypeError):
            intact = False
        if not intact:
            raise CtgenError(f"{self.path} was changed after it was written; {remedy}")
        self.done = [line.decode() for line in lines]
        self._seconds, self._kept_bytes = record["seconds"], len(content) - len(torn)

    def append(self, line: str) -> None:
        if not self._trimmed:  # only now, so that a run which fails at once has destroyed nothing
            os.truncate(self.path, self._kept_bytes)
            self._trimmed = True
        seconds = round(self._seconds + time.perf_counter() - self._started, 3)
        draft = _record_path(self.path).with_suffix(".draft")
        record = {"format": FORMAT, "settings": self.settings, "seconds": seconds}
        draft.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
        draft.replace(_record_path(self.path))
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.write(line + "\n")


def read_results(path: Path) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for line, row in json_lines(path):
        if row.get("format", FORMAT) != FORMAT:
            raise CtgenError(
                f"{path} has format {row['format']}, and this ctgen reads format {FORMAT}; upgrade ctgen"
            )
        for name in ("prompt", "text"):
            if not isinstance(row.get(name), str):
                raise CtgenError(f"{path}, line {line}: '{name}' is missing, or is not text")
        for name in ("lm_evals", "guide_evals"):
            if not isinstance(row.get(name, 0), int | float):
                raise CtgenError(f"{path}, line {line}: '{name}' is not a number")
        rows.append(row)
    if not rows:
        raise CtgenError(f"{path} has no results")
    return rows
