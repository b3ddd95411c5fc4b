"""From each lesson's one source to its two notebooks: `python -m ctgen.course.build [LESSON...]`, in a clone.

A source is a jupytext percent script. Lines between "# BEGIN SOLUTION" and "# END SOLUTION" become a stub
in the student's notebook, and the output of a cell tagged "varies" is not compared in CI.
"""

import argparse
import base64
import contextlib
import io
import os
import re
import threading
import time
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import psutil
from nbclient import NotebookClient
from PIL import Image

from ctgen.course.handout import EDITIONS, FOR_STUDENTS, edition_of
from ctgen.course.widgets import WIDGET_TYPE
from ctgen.files import paths
from ctgen.files.resuming import digest

# `ctgen stamp` writes an instructor's address into this cell, in copies of the notebooks.
FIRST_CELL = """\
# On Colab this installs the course, with no restart. Where it is installed already, it does nothing.
import importlib.metadata
import subprocess
import sys
from pathlib import Path

REPOSITORY = ""  # where pip finds the course. If it is empty, upload your instructor's .whl file.
if not any(importlib.metadata.distributions(name="ctgen-course")):
    clones = [path.parents[1].resolve() for path in Path().glob("*/ctgen/course")]
    if "google.colab" in sys.modules and not any([REPOSITORY, *Path().glob("ctgen_course*.whl"), *clones]):
        importlib.import_module("google.colab.files").upload()
    found = [source for source in [REPOSITORY, *Path().glob("ctgen_course*.whl"), *clones] if source]
    assert found, "ctgen is not installed here. Ask your instructor for its .whl file, or set REPOSITORY."
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", str(found[0])], check=True)
    sys.modules.pop("ctgen", None)  # a clone's folder may have been taken for the package
    importlib.invalidate_caches()"""
SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION\n(.*?)^ *# END SOLUTION$", re.MULTILINE | re.DOTALL)


def sources() -> list[Path]:
    return sorted((paths.NOTEBOOKS / "source").glob("[0-9]*.py"))


def notebook(source: Path, solved: bool) -> Any:
    """The student's or the solution notebook, without outputs."""
    cells = jupytext.read(source, fmt="py:percent").cells
    cells.insert(1, nbformat.v4.new_code_cell(FIRST_CELL))
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
        tags = ["nbval-ignore-output" if tag == "varies" else tag for tag in cell.metadata.get("tags", [])]
        cell.metadata = {"tags": tags} if tags else {}
        if cell.cell_type == "markdown":
            kind = "slide" if cell.source.startswith("#") else "subslide"
            cell.metadata["slideshow"] = {"slide_type": kind}
        elif number == 1:
            cell.metadata["slideshow"] = {"slide_type": "skip"}
        stub = r"\1raise NotImplementedError  # your code here"
        cell.source = SOLUTION.sub((lambda match: match[2].rstrip()) if solved else stub, cell.source)
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    edition = digest([cell.source for cell in cells])
    metadata = {"kernelspec": kernel, "language_info": {"name": "python"}, "edition": edition}
    return nbformat.v4.new_notebook(cells=cells, metadata=metadata)


def _is_noise(output: Any) -> bool:
    """Warnings, and widgets such as progress bars, which would point at a kernel that has gone."""
    return output.get("name") == "stderr" or WIDGET_TYPE in output.get("data", {})


def execute(book: Any) -> tuple[float, float]:
    """Run `book` in place. Returns the seconds, and the kernel's peak memory in GB, sampled at 10 Hz."""
    peak, done, start = 0, threading.Event(), time.perf_counter()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.1):
            for child in psutil.Process().children():
                with contextlib.suppress(psutil.Error):
                    peak = max(peak, child.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    metadata = dict(book.metadata)
    try:
        client = NotebookClient(
            book, timeout=900, record_timing=False, store_widget_state=False, coalesce_streams=True
        )
        client.execute(cwd=paths.NOTEBOOKS / "solutions")
    finally:
        done.set()
    book.metadata = metadata
    for cell in book.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_noise(output)]
    return time.perf_counter() - start, peak / 1e9


def keep_outputs(book: Any, path: Path) -> None:
    """Copy the outputs of the notebook at `path`, if only prose and the first cell have changed."""
    new, old = ([c for c in each.cells if c.cell_type == "code"] for each in (book, nbformat.read(path, 4)))
    if [cell.source for cell in new[1:]] != [cell.source for cell in old[1:]]:
        raise SystemExit(f"the code of {path.name} has changed; build it without --keep-outputs")
    for cell, before in zip(new, old, strict=True):
        cell.outputs, cell.execution_count = before.outputs, before.execution_count


def shrink_figures(book: Any) -> None:
    """With a palette of 256 colours, a stored figure takes a third of the room."""
    for output in (output for cell in book.cells for output in cell.get("outputs", [])):
        png = output.get("data", {}).get("image/png")
        if png and (picture := Image.open(io.BytesIO(base64.b64decode(png)))).mode != "P":
            picture.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(
                small := io.BytesIO(), "PNG"
            )
            output.data["image/png"] = base64.b64encode(small.getvalue()).decode()


def save_cover(book: Any) -> None:
    """The figure of a cell tagged "cover" is the README's."""
    for cell in book.cells:
        if "cover" in cell.metadata.get("tags", []):
            image = next(output.data["image/png"] for output in cell.outputs if "data" in output)
            (paths.NOTEBOOKS.parent / "docs" / "cover.png").write_bytes(base64.b64decode(image))


def record_editions() -> None:
    """So that a later `ctgen course` knows an untouched copy of today's files, and can update it."""
    files = [
        path for pattern in (*FOR_STUDENTS, "solutions/*.ipynb") for path in paths.NOTEBOOKS.glob(pattern)
    ]
    editions = {*EDITIONS.read_text(encoding="utf-8").split(), *(edition_of(p.read_bytes()) for p in files)}
    EDITIONS.write_text("\n".join(sorted(editions)) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lessons", nargs="*", help="numbers such as 03; default: all")
    parser.add_argument("--keep-outputs", action="store_true", help="do not run: for changes to the prose")
    args = parser.parse_args()
    os.environ.pop("CTGEN_QUICK", None)
    for source in sources():
        if args.lessons and source.name.partition("_")[0] not in args.lessons:
            continue
        name, solution = f"{source.stem}.ipynb", notebook(source, solved=True)
        if args.keep_outputs:
            keep_outputs(solution, paths.NOTEBOOKS / "solutions" / name)
        else:
            print("{}: {:.0f} s, {:.1f} GB".format(source.stem, *execute(solution)), flush=True)
        shrink_figures(solution)
        save_cover(solution)
        nbformat.write(solution, paths.NOTEBOOKS / "solutions" / name)
        nbformat.write(notebook(source, solved=False), paths.NOTEBOOKS / name)
    record_editions()


if __name__ == "__main__":
    main()
