"""Rating sheets. The ratings here are made by a formula, to test the arithmetic."""

import csv
import shutil
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ctgen import CtgenError, course
from ctgen.course import survey
from ctgen.files.tables import read_table

TEXTS = {text.id: text for text in survey._texts()}


def texts_on(path):
    return [TEXTS[cells["id"]] for _, cells in read_table(path, ["id", "text"])]


def fill(path, rate):
    book = openpyxl.load_workbook(path)
    for row, text in enumerate(texts_on(path), 3):
        book.active[f"C{row}"], book.active[f"D{row}"] = rate(text)
    book.save(path)


def save_as_csv(path, delimiter):
    with path.with_suffix(".csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(openpyxl.load_workbook(path).active.values)
    path.unlink()


@given(st.integers(1, 12), st.integers(0, 99))
def test_sheets_are_blind_balanced_shuffled_and_overlap(tmp_path_factory, students, seed):
    paths = course.write_sheets(tmp_path_factory.mktemp("sheets"), students, seed)
    sheets = [texts_on(path) for path in paths]
    for path, sheet in zip(paths, sheets, strict=True):
        assert Counter(text.method for text in set(sheet)) == dict.fromkeys(survey.METHODS, 5)
        assert sheet != sorted(sheet, key=list(TEXTS.values()).index)
        shown = str(list(openpyxl.load_workbook(path).active.values))
        assert not any(word in shown for word in (*survey.METHODS, "negative: "))
    assert min(Counter(text for sheet in sheets for text in sheet).values()) >= min(students, 3)


def test_the_analysis_finds_what_the_ratings_were_made_to_say():
    def rate(text):
        on_target = 5 if text.method == "gedi" else 1 + text.prompt % 4
        return (
            on_target if text.target == "positive" else 6 - on_target,
            "" if text.method == "pplm" else "3,0",
        )

    paths = course.write_sheets("sheets", 6)
    assert course.analyse_sheets(course.read_sheets("sheets")).empty
    for path in paths:
        fill(path, rate)
    rated = {text.prompt for path in paths for text in texts_on(path)}
    save_as_csv(paths[0], ";")
    save_as_csv(paths[1], ",")
    report = course.analyse_sheets(course.read_sheets("sheets")).set_index(["scale", "method"])
    theirs = [1 + prompt % 4 for prompt in rated]
    expected = [10, 5, stats.ttest_rel([5] * 10, theirs).pvalue, 1]
    assert list(report.loc["polarity", "gedi"]) == pytest.approx(expected)
    assert report.texts["readability", "pplm"] == 0 and report["mean"]["readability", "gedi"] == 3
    with pytest.raises(CtgenError, match="may hold ratings"):
        course.write_sheets("sheets", 2)


def test_a_returned_file_that_is_not_read_gets_a_note(capsys):
    [path] = course.write_sheets("sheets", 1)
    fill(path, lambda text: (3, 3))
    path.with_suffix(".pdf").write_text("ratings")
    assert len(course.read_sheets("sheets")) == 40 and "sheet-01.pdf: left out" in capsys.readouterr().err


@pytest.mark.parametrize("rating", ["6", "good", "3.5", "12"])
def test_a_bad_rating_is_named_with_its_line(rating):
    [path] = course.write_sheets("sheets", 1)
    fill(path, lambda text: (rating, 3))
    with pytest.raises(CtgenError, match="sheet-01.xlsx, line 3: polarity must be"):
        course.read_sheets("sheets")


@pytest.mark.parametrize("name", ["sheet-01 (1).xlsx", "Copy of sheet-01.xlsx", "ada.xlsx"])
def test_a_sheet_that_came_twice_counts_once(name, capsys):
    [path] = course.write_sheets("sheets", 1)
    fill(path, lambda text: (3, 3))
    shutil.copy(path, path.with_name(name))
    assert len(course.read_sheets("sheets")) == 40 and "left out as a copy" in capsys.readouterr().err


def test_the_fuller_copy_counts_and_copies_that_disagree_are_refused():
    [path] = course.write_sheets("sheets", 1)
    later = Path(shutil.copy(path, "sheets/sheet-01 (1).xlsx"))
    fill(path, lambda text: (3, None))
    fill(later, lambda text: (3, 4))
    assert list(course.read_sheets("sheets").sheet) == [later.name] * 40
    fill(path, lambda text: (2, None))
    with pytest.raises(CtgenError, match="their ratings differ"):
        course.read_sheets("sheets")


def test_a_sheet_that_excel_opened_into_one_column_is_named_as_such():
    Path("sheets").mkdir()
    Path("sheets/a.csv").write_text(f"id,text,polarity,readability;;\n{min(TEXTS)},A text,,;3;4\n")
    with pytest.raises(CtgenError, match="each in a cell of its own"):
        course.read_sheets("sheets")


def test_a_text_that_looks_like_a_formula_stays_text():
    survey._write_sheet(Path("a.xlsx"), [survey.Text("t1", "gedi", 0, "positive", "=1+1")])
    assert read_table(Path("a.xlsx"), ["text"]) == [("line 3", {"text": "=1+1"})]
