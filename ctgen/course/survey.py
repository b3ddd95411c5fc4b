"""The paper's human evaluation as a class activity: blind rating sheets, and the analysis of those returned.

distilgpt2 wrote the texts of `steering.json`, with each method's defaults and the 40 neutral prompts. A sheet
names each text by a hash, from which the analysis finds its method and target again. So there is no key to
keep, and those texts must never change.
"""

import hashlib
import random
import re
from pathlib import Path
from typing import NamedTuple

import openpyxl
import pandas as pd
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment
from scipy import stats

from ctgen.course.lesson import stored
from ctgen.errors import CtgenError, check_count
from ctgen.evaluation.statistics import agreement
from ctgen.files import grids
from ctgen.files.safe import drafted
from ctgen.files.tables import read_table, whole_number
from ctgen.files.text import format_of, note

METHODS = ("ppl-mcts", "gedi", "pplm", "rerank")  # the four that the paper's raters compared
EACH = 5  # texts of each method on a sheet
RATERS = 3  # of each text, in a class large enough
SCALES = ("polarity", "readability")
INSTRUCTIONS = (
    "Rate every text from 1 to 5. Polarity: 1 is clearly negative and 5 clearly positive. "
    "Readability: 1 makes no sense and 5 reads well. The texts are cut short: ignore that."
)
COPY_MARK = re.compile(r"^copy of |([ _-]*(\(\d+\)|copy ?\d*))+$")  # what browsers and file managers add


class Text(NamedTuple):
    id: str
    method: str
    prompt: int  # its number
    target: str
    text: str


Ratings = dict[tuple[Text, str], int]  # by text and scale, in the sheet's order


def _texts() -> list[Text]:
    by_method, texts = {row["method"]: row["texts"] for row in reversed(stored("steering"))}, []
    for method in METHODS:
        for number, line in enumerate(by_method[method]):
            target, _, text = line.partition(": ")
            name = "t" + hashlib.sha256(f"{method}{line}".encode()).hexdigest()[:6]
            texts.append(Text(name, method, number, target, " ".join(text.split())))
    return texts


def write_sheets(folder: str | Path, students: int, seed: int = 0) -> list[Path]:
    """A workbook for each student. Sheets overlap, so that each text gets several ratings."""
    check_count("students", students)
    paths = [Path(folder) / f"sheet-{number:02}.xlsx" for number in range(1, students + 1)]
    if taken := sorted(Path(folder).glob("sheet-*")):
        raise CtgenError(f"{taken[0]} exists, and may hold ratings; choose another folder")
    texts, rng = _texts(), random.Random(seed)
    available = len(texts) // len(METHODS)
    prompts = rng.sample(range(available), min(available, max(EACH, students * EACH // RATERS)))
    Path(folder).mkdir(parents=True, exist_ok=True)
    for student, path in enumerate(paths):
        own = {prompts[(student * EACH + i) % len(prompts)] for i in range(EACH)}
        sheet = [text for text in texts if text.prompt in own]
        rng.shuffle(sheet)
        _write_sheet(path, sheet)
    return paths


def _write_sheet(path: Path, texts: list[Text]) -> None:
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append([INSTRUCTIONS])
    sheet.append(["id", "text", *SCALES])
    sheet.column_dimensions["B"].width = 90
    for text in texts:
        sheet.append([text.id, ILLEGAL_CHARACTERS_RE.sub("", text.text)])
        cell = sheet.cell(sheet.max_row, 2)
        cell.data_type = "s"  # never a formula
        cell.alignment = Alignment(wrap_text=True)
    with drafted(path) as draft:
        book.save(draft)


def _ratings(path: Path, known: dict[str, Text]) -> Ratings:
    seen, ratings = set(), {}
    for place, cells in read_table(path, ["id", *SCALES]):
        if (text := known.get(cells["id"].lower())) is None or text in seen:
            problem = "is not the id of a text" if text is None else "is on this sheet twice"
            raise CtgenError(f"{path}, {place}: '{cells['id']}' {problem}")
        seen.add(text)
        for scale in filter(cells.get, SCALES):
            if (digit := whole_number(cells[scale])) not in list("12345"):
                raise CtgenError(f"{path}, {place}: {scale} must be 1, 2, 3, 4 or 5, not '{cells[scale]}'")
            ratings[text, scale] = int(digit)
    return ratings


def _without_copies(sheets: dict[Path, Ratings]) -> dict[Path, Ratings]:
    """A copy has its original's name, or the same ratings in the same order. The fuller of the two stays."""
    kept: dict[Path, Ratings] = {}
    for path in sorted(sheets, key=lambda path: (-len(sheets[path]), len(path.name))):
        ratings = sheets[path].items()
        for other in kept:
            same_name = COPY_MARK.sub("", path.stem.lower()) == COPY_MARK.sub("", other.stem.lower())
            if same_name and not ratings <= kept[other].items():
                raise CtgenError(
                    f"{other} and {path.name} look like copies of one sheet, but their ratings differ; "
                    "remove one, or rename it if it is another student's"
                )
            if same_name or list(ratings) == list(kept[other].items()):
                note(path, f"left out as a copy of {other.name}")
                break
        else:
            kept[path] = sheets[path]
    return kept


def read_sheets(folder: str | Path) -> pd.DataFrame:
    """A row for each rating in the folder's sheets. Polarity is turned round so that 5 means on target."""
    if not Path(folder).is_dir():
        raise CtgenError(f"{folder} is not a folder")
    known = {text.id: text for text in _texts()}
    sheets = {}
    for path in sorted(Path(folder).iterdir()):
        if path.name.startswith(("~$", ".")):  # Excel and macOS leave such files beside a sheet
            continue
        if format_of(path) not in grids.SUFFIXES:
            note(path, "left out, since it is not a CSV, TSV or xlsx file")
        elif ratings := _ratings(path, known):
            sheets[path] = ratings
    rows = []
    for path, ratings in _without_copies(sheets).items():
        for (text, scale), rating in ratings.items():
            turned = scale == "polarity" and text.target == "negative"
            rows.append((path.name, text.method, text.prompt, scale, 6 - rating if turned else rating))
    return pd.DataFrame(rows, columns=["sheet", "method", "prompt", "scale", "rating"])


def analyse_sheets(ratings: pd.DataFrame) -> pd.DataFrame:
    """For each scale and method: the mean, a t-test against PPL-MCTS, and the raters' agreement on the scale.

    The ratings of one text are not independent, so they are averaged first. The test then pairs by prompt.
    """
    rows = []
    for scale, own in ratings.groupby("scale"):
        by_text = own.groupby(["prompt", "method"]).rating
        means, alpha = by_text.mean().unstack().reindex(columns=METHODS), agreement(list(by_text.agg(list)))
        for method in METHODS:
            differences = (means[method] - means["ppl-mcts"]).dropna()
            p = stats.ttest_1samp(differences, 0).pvalue if differences.std() > 1e-9 else float("nan")
            rows.append((scale, method, means[method].count(), means[method].mean(), p, alpha))
    return pd.DataFrame(rows, columns=["scale", "method", "texts", "mean", "p_against_ppl_mcts", "agreement"])
