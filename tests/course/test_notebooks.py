"""The committed notebooks are what their sources make. Running them is left to `.ci/run`."""

import importlib.metadata
import json
import subprocess
import symtable
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest

from ctgen.course import build
from ctgen.files import paths

each_lesson = pytest.mark.parametrize("source", build.sources(), ids=lambda source: source.stem)


def committed(source, folder=""):
    return nbformat.read(paths.NOTEBOOKS / folder / f"{source.stem}.ipynb", 4)


@each_lesson
def test_neither_notebook_has_drifted_from_its_source(source):
    def content(book):
        return [(cell.cell_type, cell.source, cell.metadata) for cell in book.cells]

    assert committed(source) == build.notebook(source, solved=False)
    assert content(committed(source, "solutions")) == content(build.notebook(source, solved=True))
    assert "SOLUTION" not in json.dumps(committed(source))


@each_lesson
def test_a_solution_was_run_from_top_to_bottom_and_bears_out_its_claims(source):
    code = [cell for cell in committed(source, "solutions").cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = json.dumps([cell.outputs for cell in code], ensure_ascii=False)
    assert "✓" in outputs and "image/png" in outputs and "still-" in outputs and "<Figure" not in outputs
    for unwanted in (
        "✗",
        "OTHER TOKENS",
        "Traceback",
        "stderr",
        "site-packages",
        str(paths.NOTEBOOKS.parent),
    ):
        assert unwanted not in outputs


def test_the_first_cell_installs_only_where_the_course_is_missing(monkeypatch):
    def first_cell(repository):
        return build.FIRST_CELL.replace('REPOSITORY = ""', f"REPOSITORY = {repository!r}")

    calls = []
    monkeypatch.setattr(subprocess, "run", lambda command, check: calls.append(command[1:]))
    exec(first_cell("git+file:///course"), {})
    assert not calls
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: iter(()))
    monkeypatch.setitem(sys.modules, "ctgen", sys.modules["ctgen"])  # the cell removes it
    with pytest.raises(AssertionError, match="Ask your instructor"):
        exec(first_cell(""), {})
    exec(first_cell("git+file:///course"), {})
    Path("ctgen/ctgen/course").mkdir(parents=True)  # a clone
    exec(first_cell(""), {})
    Path("ctgen/ctgen/course").rmdir()
    wheel = Path("ctgen_course-1-py3-none-any.whl")
    for name in ("google.colab", "google.colab.files"):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(upload=wheel.touch))
    exec(first_cell(""), {})
    assert [call[-1] for call in calls] == ["git+file:///course", str(Path("ctgen").resolve()), wheel.name]


def test_the_instructors_answers_cover_every_prediction():
    answers = (paths.NOTEBOOKS / "solutions" / "answers.md").read_text(encoding="utf-8")
    for source in build.sources():
        own = answers.partition(f"\n## {source.name.partition('_')[0]} ")[2].partition("\n## ")[0]
        assert own.count("**Prediction") == source.read_text(encoding="utf-8").count("**Predict:**"), (
            source.name
        )


@each_lesson
def test_no_later_cell_rebinds_a_name_that_a_widget_reads(source):
    """A widget calls its function long after its cell has run."""
    cells = [cell.source for cell in committed(source, "solutions").cells if cell.cell_type == "code"]
    cells = [cell for cell in cells if not cell.startswith("%%writefile")]
    tables = [symtable.symtable(cell, "cell", "exec") for cell in cells]
    bound = [{s.get_name() for s in table.get_symbols() if s.is_assigned()} for table in tables]

    def read_in(table):
        own = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
        return own.union(*map(read_in, table.get_children()))

    for i, cell in enumerate(cells):
        if "course.explore(show" in cell or "course.reorder(show" in cell:
            functions = {
                child.get_name(): child for table in tables[: i + 1] for child in table.get_children()
            }
            read = read_in(functions["show"])
            read = read.union(*(read_in(functions[name]) for name in read & functions.keys()))
            assert not read & set().union(*bound[i + 1 :])
