"""The lessons as web pages and as slides."""

from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter, SlidesExporter

from ctgen import paths
from ctgen.errors import CtgenError


def export_lessons(folder: Path, solutions: bool, overwrite: bool) -> Iterator[Path]:
    """Only the solution notebooks have outputs and figures."""
    lessons = sorted((paths.NOTEBOOKS / "solutions" if solutions else paths.NOTEBOOKS).glob("*.ipynb"))
    exporters = {".html": HTMLExporter(), ".slides.html": SlidesExporter(reveal_scroll=True)}
    pages = {
        folder / f"{lesson.stem}{suffix}": (lesson, exporters[suffix])
        for lesson in lessons
        for suffix in exporters
    }
    if not overwrite and (taken := [page for page in pages if page.exists()]):
        raise CtgenError(f"{taken[0]} exists; choose another folder, or add --overwrite")
    folder.mkdir(parents=True, exist_ok=True)
    for page, (lesson, exporter) in pages.items():
        text, _ = exporter.from_notebook_node(nbformat.read(lesson, 4), {"metadata": {"name": lesson.stem}})
        page.write_text(text, encoding="utf-8")
        yield page
