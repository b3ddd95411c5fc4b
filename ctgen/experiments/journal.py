"""The record of a run in progress: its settings, and a line for every finished prompt.

Each process appends to a file of its own and reads everyone's, so they need a shared folder and nothing
else. The lines hold generated text, which may echo the data set, so git is told to ignore them.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ctgen.errors import CtgenError
from ctgen.experiments import REMOVED
from ctgen.files import folders
from ctgen.files.resuming import check_resumable
from ctgen.files.safe import only_writer, write_json

RUN_FILE = "run.json"
Entry = dict[str, Any]  # trial, sample, rows, seconds, and whatever else the trial adds
Entries = dict[tuple[str, int], Entry]  # by trial and sample


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder, self.lines = folder, folder / "journal"

    def check_usable(self) -> None:
        """Refuse a folder that holds anything but a run that can be resumed."""
        occupied = self.folder.is_file() or any(self.folder.glob("*"))
        if occupied and not self.lines.is_dir():
            raise CtgenError(f"{self.folder} exists and holds no run to resume; choose another --output")

    def claim(self, settings: dict[str, Any]) -> None:
        """Start a run with these settings, or check that they are those of the run here."""
        self.lines.mkdir(parents=True, exist_ok=True)
        if (self.folder / RUN_FILE).exists():
            check_resumable(self.settings(), settings, self.folder, "choose another --output")
        else:
            (self.lines / ".gitignore").write_bytes(b"*\n")
            self.record(settings=settings)

    def settings(self) -> dict[str, Any]:
        return folders.read_manifest(self.folder, RUN_FILE).get("settings", {})

    def removed_experiment(self) -> str | None:
        """The name that the run here was started with, if ctgen can no longer run it."""
        settings = self.settings() if (self.folder / RUN_FILE).is_file() else {}
        name = settings.get("experiment")
        other_lengths = name == "rollout" and "protocol" not in settings  # its texts could not end freely
        return name if name in REMOVED or other_lengths else None

    def record(self, **facts: Any) -> None:
        write_json(self.folder / RUN_FILE, {"format": folders.FORMAT, **facts})

    def by_process(self) -> list[list[Entry]]:
        return [list(_entries(path)) for path in sorted(self.lines.glob("*.jsonl"))]

    def entries(self) -> Entries:
        return {(entry["trial"], entry["sample"]): entry for lines in self.by_process() for entry in lines}

    @contextmanager
    def writer(self, process: int) -> Iterator[Callable[[Entry], object]]:
        """A function that appends one entry."""
        path = self.lines / f"{process}.jsonl"
        with only_writer(path.with_suffix(".lock"), self.folder), path.open("ab", buffering=0) as file:
            file.truncate(path.read_bytes().rfind(b"\n") + 1)  # a kill may have cut the last line short
            yield lambda entry: file.write(json.dumps(entry).encode() + b"\n")


def _entries(path: Path) -> Iterator[Entry]:
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
        try:
            entry = json.loads(line)
            entry["trial"], entry["sample"], entry["rows"]
        except (ValueError, KeyError, TypeError):
            raise CtgenError(f"{path}, line {number} is damaged; delete that line to redo it") from None
        yield entry
