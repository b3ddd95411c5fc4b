"""Marking submitted notebooks: run each afresh, and record which checks pass. Stored outputs are ignored.

This runs the students' code with your rights, and a student can forge a pass.
"""

import csv
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from ctgen.course.checking import LOG_VARIABLE
from ctgen.course.exercises import BY_LESSON, EXERCISES
from ctgen.errors import CtgenError, check_count
from ctgen.files import paths
from ctgen.files.tables import as_cell

NOTEBOOK = re.compile(r"\.ipynb(\.json|\.txt)?$", re.IGNORECASE)  # a browser or a mail program may add those
SILENCE = "import os, sys; sys.stdout = sys.stderr = open(os.devnull, 'w', encoding='utf-8'); del os, sys"
MOST_ERRORS = 5  # in the feedback on one notebook


@dataclass
class Marks:
    """One notebook's. A check's message is empty if it passed."""

    name: str
    status: str
    messages: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    @property
    def passed(self) -> set[str]:
        return {name for name, message in self.messages.items() if not message}


class _Client(NotebookClient):
    """Keeps no output but the first few errors, so that a notebook cannot fill the marker's memory."""

    errors: list[str]

    def output(self, outs: Any, msg: Any, display_id: Any, cell_index: int) -> None:
        if msg["msg_type"] == "error" and len(self.errors) < MOST_ERRORS:
            self.errors.append("{ename}: {evalue:.300}".format(**msg["content"]))


def is_clutter(path: Path) -> bool:
    """What Jupyter and macOS leave in a folder."""
    return path.name.startswith("._") or not {".ipynb_checkpoints", "__MACOSX"}.isdisjoint(path.parts)


def submissions(folder: Path) -> list[Path]:
    found = [
        path for path in sorted(folder.rglob("*")) if NOTEBOOK.search(path.name) and not is_clutter(path)
    ]
    if not found:
        raise CtgenError(f"there are no notebooks in {folder}")
    return found


def student_of(name: str) -> str:
    """The first folder of a notebook's path, or else its file name without that of the lesson."""
    if "/" in name:
        return name.partition("/")[0]
    lessons = "|".join(path.stem.replace("_", "[ _-]") for path in paths.NOTEBOOKS.glob("*.ipynb"))
    stem = NOTEBOOK.sub("", name)
    return re.sub(rf"({lessons})( ?\(\d+\))?", "", stem, flags=re.IGNORECASE).strip(" _-.") or stem or name


def run_notebook(path: Path, name: str, seconds: int) -> Marks:
    """It runs in a scratch folder, with copies of the files that lie beside it."""
    try:
        book = nbformat.reads(path.read_text(encoding="utf-8-sig"), 4)
        code = [cell.source for cell in book.cells if cell.cell_type == "code"]
    except Exception:
        return Marks(name, "unreadable")
    while code and not re.search(r"check\s*\(", code[-1]):  # nothing after the last check can change the mark
        code.pop()
    if not code:
        return Marks(name, "no checks")
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in (SILENCE, *code)])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for file in path.parent.iterdir():
            if file.is_file() and not NOTEBOOK.search(file.name):
                shutil.copy(file, scratch)
        log, deadline = Path(scratch, ".checks"), time.monotonic() + seconds
        log.write_bytes(b"")
        client = _Client(
            book,
            kernel_name="python3",
            allow_errors=True,
            shutdown_kernel="immediate",
            timeout_func=lambda cell: max(0.01, deadline - time.monotonic()),
            resources={"metadata": {"path": scratch}},
        )
        marks = Marks(name, "ran")
        client.errors = marks.errors
        packages = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(path.parent.resolve())]))
        variables = {"CTGEN_QUICK": "1", "PYTHONPATH": packages, "PYTHONDONTWRITEBYTECODE": "1"}
        try:
            client.execute(env={**os.environ, **variables, LOG_VARIABLE: str(log)})
            marks.status = "ran with errors" if marks.errors else "ran"
        except CellTimeoutError:
            marks.status = "timed out"
        except DeadKernelError:
            marks.status = "crashed"
        for line in log.read_text(encoding="utf-8", errors="replace").splitlines():
            with suppress(ValueError, TypeError):  # a kill may have cut the last line short
                exercise, message = json.loads(line)
                if exercise not in marks.passed:
                    marks.messages[exercise] = str(message)
        return marks


def feedback(notebooks: list[Marks]) -> str:
    lines = []
    for marks in notebooks:
        lines += [f"{marks.name}: {len(marks.passed)} passed ({marks.status})"]
        lines += [f"  ✗ {name}: {said}" if said else f"  ✓ {name}" for name, said in marks.messages.items()]
        lines += [*(f"  A cell raised {error}" for error in marks.errors), ""]
    return "\n".join(lines)


def write_students(students: dict[str, list[Marks]], totals: Path, letters: Path) -> None:
    """An exercise counts once, however many of a student's notebooks have it."""
    letters.mkdir(exist_ok=True)
    with totals.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        lessons = [f"lesson {number} (of {len(names)})" for number, names in BY_LESSON.items()]
        writer.writerow(["student", f"total (of {len(EXERCISES)})", *lessons, "to look at"])
        for student, notebooks in students.items():
            passed = set().union(*(marks.passed for marks in notebooks))
            counts = [len(passed & set(names)) for names in BY_LESSON.values()]
            trouble = "; ".join(
                f"{marks.status}: {marks.name}" for marks in notebooks if marks.status != "ran"
            )
            writer.writerow([as_cell(student), sum(counts), *counts, trouble])
            (letters / f"{student}.txt").write_text(feedback(notebooks), encoding="utf-8")


def mark_folder(folder: Path, output: Path, seconds: int, overwrite: bool) -> Iterator[str]:
    """Writes as it goes: a row for each notebook, and beside that each student's totals and feedback."""
    check_count("--timeout", seconds)
    notebooks = submissions(folder)
    totals, letters = (output.with_name(output.stem + end) for end in ("-totals.csv", "-feedback"))
    if not overwrite and (taken := [path for path in (output, totals, letters) if path.exists()]):
        raise CtgenError(f"{taken[0]} exists; choose another --output, or add --overwrite")
    students: dict[str, list[Marks]] = {}
    with output.open("w", newline="", encoding="utf-8-sig") as file:  # Excel needs the mark to see UTF-8
        writer = csv.writer(file)
        writer.writerow(["notebook", "status", "passed", *EXERCISES])
        for path in notebooks:
            marks = run_notebook(path, path.relative_to(folder).as_posix(), seconds)
            ticks = [int(exercise in marks.passed) for exercise in EXERCISES]
            writer.writerow([as_cell(marks.name), marks.status, sum(ticks), *ticks])
            file.flush()
            student = student_of(marks.name)
            student = next((known for known in students if known.casefold() == student.casefold()), student)
            students.setdefault(student, []).append(marks)
            write_students(students, totals, letters)
            yield f"{marks.name}: {sum(ticks)} passed ({marks.status})"
    yield f"Each student's totals are in {totals}, and their feedback is in {letters}."
