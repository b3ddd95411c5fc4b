"""The record of a run in progress: its settings, and a line for every finished prompt.

Each process appends to a file of its own and reads everyone's, so they need a shared folder and nothing
else. The lines hold generated text, which may echo the data set, so git is told to ignore them.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ctgen.errors import CtgenError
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

    def claim(self, settings: dict[str, Any], reused: Sequence["Journal"] = ()) -> None:
        """Start a run with these settings, or check that they are those of the run here.

        Then copy what is missing from the trials that it shares with the `reused` runs.
        """
        shared = {other: other._shared_trials(settings) for other in reused}
        self.lines.mkdir(parents=True, exist_ok=True)
        if not (self.folder / RUN_FILE).exists():
            (self.lines / ".gitignore").write_bytes(b"*\n")
            self.record(settings=settings)
        check_resumable(self.settings(), settings, self.folder, "choose another --output")
        for other, trials in shared.items():
            done = self.entries()
            for process, entries in enumerate(other.by_process()):
                with self.writer(process) as append:
                    for entry in entries:
                        if entry["trial"] in trials and (entry["trial"], entry["sample"]) not in done:
                            append(entry)

    def _shared_trials(self, theirs: dict[str, Any]) -> set[str]:
        """The trials here that a run with the settings `theirs` would repeat exactly."""
        ours, facts = self.settings(), ("prompts", "methods", "cells")
        if "prompts" not in ours or "prompts" not in theirs:
            raise CtgenError("--reuse does not apply to plangen or detox")
        same_models = all(theirs["models"].get(name, mark) == mark for name, mark in ours["models"].items())
        same = {
            trial for trial in ours["trials"] if all(ours[f][trial] == theirs[f].get(trial) for f in facts)
        }
        if not same or not same_models or ours["seed"] != theirs["seed"]:
            raise CtgenError(f"{self.folder} shares no trial with this run, so there is nothing to reuse")
        return same

    def settings(self) -> dict[str, Any]:
        return folders.read_manifest(self.folder, RUN_FILE).get("settings", {})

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
