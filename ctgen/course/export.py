"""The lessons as web pages and as slides. Each is one file that needs no network: formulas become MathML."""

import html
import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import nbformat
from latex2mathml.converter import convert
from nbconvert.filters import markdown2html_mistune
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from ctgen.errors import CtgenError
from ctgen.files import paths

FORMULA = re.compile(r"\$\$(.+?)\$\$|\$(.+?)\$", re.DOTALL)
CODE_LINES = 22  # in one block, so that it fits on a slide


def prose(markdown: str) -> str:
    """The formulas are taken out first, or Markdown would read their underscores."""
    formulas: list[str] = []

    def take_out(match: re.Match[str]) -> str:
        formulas.append(convert(match[1] or match[2], display="block" if match[1] else "inline"))
        return f"FORMULA{len(formulas) - 1}X"

    page = markdown2html_mistune(FORMULA.sub(take_out, markdown))
    return re.sub(r"FORMULA(\d+)X", lambda match: formulas[int(match[1])], page)


def blocks(cell: Any) -> Iterator[str]:
    """The cell as pieces of HTML. A slide holds as many whole pieces as fit."""
    if cell.cell_type == "markdown":
        yield prose(cell.source)  # its paragraphs are the pieces
        return
    lines = highlight(cell.source, PythonLexer(), HtmlFormatter(nowrap=True)).splitlines()
    for start in range(0, len(lines), CODE_LINES):
        yield '<pre class="code">' + "\n".join(lines[start : start + CODE_LINES]) + "</pre>"
    for output in cell.outputs:
        data = output.get("data", {})
        if "image/png" in data:
            yield f'<img alt="A figure of the lesson" src="data:image/png;base64,{data["image/png"]}">'
        elif data.get("text/plain") != "<a widget>":
            text = html.escape(output.get("text") or data.get("text/plain", ""))
            yield f"<div>{data['text/html']}</div>" if "text/html" in data else f"<pre>{text}</pre>"


def page_of(lesson: Path, slides: bool) -> str:
    cells = [
        cell
        for cell in nbformat.read(lesson, 4).cells
        if cell.metadata.get("slideshow") != {"slide_type": "skip"}
    ]
    parts = {
        "TITLE": html.escape(lesson.stem),
        "COLOURS": HtmlFormatter().get_style_defs(".code"),
        "KIND": "slides" if slides else "page",
        "BODY": "".join(f"<section>{''.join(blocks(cell))}</section>\n" for cell in cells),
    }
    template = resources.files("ctgen.course").joinpath("lesson_page.html").read_text(encoding="utf-8")
    return re.sub(r"__([A-Z]+)__", lambda match: parts[match[1]], template)


def export_lessons(folder: Path, solutions: bool, overwrite: bool) -> Iterator[Path]:
    """Only the solution notebooks have outputs and figures."""
    lessons = sorted((paths.NOTEBOOKS / "solutions" if solutions else paths.NOTEBOOKS).glob("*.ipynb"))
    pages = {
        folder / f"{lesson.stem}{suffix}": (lesson, suffix != ".html")
        for lesson in lessons
        for suffix in (".html", ".slides.html")
    }
    if not overwrite and (taken := [page for page in pages if page.exists()]):
        raise CtgenError(f"{taken[0]} exists; choose another folder, or add --overwrite")
    folder.mkdir(parents=True, exist_ok=True)
    for page, (lesson, slides) in pages.items():
        page.write_text(page_of(lesson, slides), encoding="utf-8")
        yield page
