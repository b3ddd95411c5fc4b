"""`ctgen grade`: whose files are whose, the marks, and the gradebook."""

import csv
import re
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import classes
from benchmarks.classes import BAYES, RERANKING, Work, notebook, write_class, zipped
from ctgen import CtgenError
from ctgen.course.exercises import BY_LESSON, EXERCISES
from ctgen.course.marking import gradebook, hand_ins, notebooks, processes, roster
from ctgen.course.marking.hand_ins import HandIn
from ctgen.files import paths


def rows_of(name="grades.csv"):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def write(files, folder="class"):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)


def points(*lessons):
    return sum(exercise.points for lesson in lessons for exercise in BY_LESSON[lesson].values())


@pytest.mark.slow
def test_every_mishap_gets_its_right_mark(command):
    expected = write_class(Path(), "Canvas", list(classes.mishaps().values()))
    flags = "--roster", "roster.csv", "--lessons", "2,3", "--lessons", "07_mcts", "--timeout", 8
    assert command("grade", "submissions.zip", *flags)[0] == 0
    header, *rows = rows_of()
    assert header == [*gradebook.COLUMNS, f"ctgen 02 03 07 (of {points('02', '03', '07')})"]
    assert rows[0][:5] == ["Müller50, Ada", "100", "s100", "ada100@example.org", "A"]
    found = dict(zip(classes.mishaps(), (int(row[5]) for row in rows), strict=True))
    assert found == dict(zip(classes.mishaps(), expected, strict=True))
    notes = dict(zip(classes.mishaps(), (row[-1] for row in rows_of("grades-totals.csv")[1:]), strict=True))
    assert "probability: It did not finish in 8 seconds" in notes["endless loop"]
    assert (
        "search is the same as the solution" in notes["all right"] and notes["absent"] == "nothing handed in"
    )
    feedback = Path("grades-feedback/Müller55, Ada 111.txt").read_text(encoding="utf-8")
    assert "✗ back_up, 0 of 3. You replaced the sum" in feedback and "✓ search, 20 of 20" in feedback


@pytest.mark.slow
def test_every_solved_lesson_gets_full_marks_and_every_blank_one_none(command):
    for name, folder in (("ada", "solutions"), ("bo", "")):
        write(
            {path.name: path.read_bytes() for path in (paths.NOTEBOOKS / folder).glob("*.ipynb")},
            f"class/{name}",
        )
    assert command("grade", "class")[0] == 0
    assert [row[-1] for row in rows_of()[1:]] == [str(points(*BY_LESSON)), "0"]


@pytest.mark.parametrize(
    "typed, lessons",
    [("9", ["09", "09b"]), ("09B_results", ["09b"]), ("4-6", ["04", "05", "05b", "06", "06b"])],
)
def test_a_lessons_number_assigns_its_second_notebook_too(command, marked, typed, lessons):
    write({"ada/ada.ipynb": b"{}"})
    command("grade", "class", "--lessons", typed)
    assert rows_of()[0][-1] == f"ctgen {' '.join(lessons)} (of {points(*lessons)})"


def test_a_function_runs_on_the_cpu_within_its_memory_and_cannot_import_the_solutions(command, monkeypatch):
    monkeypatch.setattr(processes, "GIGABYTES", 1)
    start = "    return log_scores.softmax(0)"
    edits = {
        "a": f"    import os\n    assert os.environ['CUDA_VISIBLE_DEVICES'] == '-1'\n{start}",
        "b": "    import time\n    held = b'x' * 10**9\n    time.sleep(20)",
        "c": "    from ctgen.course.exercises import EXERCISES as E\n    return E['chances']"
        ".solution()(log_scores)",
    }
    write({f"{name}/{RERANKING}": notebook(RERANKING, start, edit) for name, edit in edits.items()})
    assert command("grade", "class", "--points", "chances=100")[0] == 0
    assert [int(row[-1]) > 100 for row in rows_of()[1:]] == [True, False, False]
    assert "more than 1 GB" in rows_of("grades-totals.csv")[2][-1]


@pytest.fixture
def marked(monkeypatch):
    """The files of each student who is marked. In place of running them, every answer counts as right."""
    seen = []

    def mark(folder, lessons, seed, seconds):
        seen.append((sorted(path.name for path in folder.rglob("*.*")), seed))
        if Path("kill").exists() and len(seen) == 2:
            raise OSError("killed")
        return {
            "lessons": {"02": {"notebook": "x", "faults": dict.fromkeys(BY_LESSON["02"], "")}},
            "notes": [],
        }

    monkeypatch.setattr(notebooks, "mark", mark)
    return seen


def test_a_killed_run_resumes_with_its_seed_and_only_changed_work_is_marked_again(command, marked):
    write({f"{name}/{name}.ipynb": b"{}" for name in "abc"})
    Path("kill").touch()
    assert command("grade", "class", "--lessons", 2)[0] == 2 and not Path("grades.csv").exists()
    assert "other settings (lessons)" in command("grade", "class", "--lessons", 3)[2]
    assert command("grade", "class", "--lessons", 2)[0] == 0
    assert [files[0][0] for files, _ in marked] == list("abbc") and len({seed for _, seed in marked}) == 1
    assert "--overwrite" in command("grade", "class", "--lessons", 2)[2]
    write({"a/a.ipynb": b"{ }"})
    assert command("grade", "class", "--lessons", 2, "--overwrite")[0] == 0 and len(marked) == 5
    assert command("grade", "class", "--lessons", 2, "--output", "other.csv")[0] == 0
    assert marked[-1][1] != marked[0][1]


@pytest.mark.parametrize("system", ["Moodle", "Canvas"])
@pytest.mark.parametrize("unpacked", [False, True])
def test_a_systems_own_files_give_a_row_for_each_student(command, marked, system, unpacked):
    write_class(
        Path(),
        system,
        [Work({BAYES: b"{}", "mine.py": b""}, set()), Work({}, set()), Work({BAYES: b""}, set())],
    )
    zipfile.ZipFile("submissions.zip").extractall("class")
    source = "class" if unpacked else "submissions.zip"
    assert command("grade", source, "--roster", "roster.csv", "--lessons", 2, "--title", "Week 1")[0] == 0
    header, *rows = rows_of()
    assert header[-1] == "Week 1" and [files for files, _ in marked] == [[BAYES, "mine.py"], [BAYES]]
    wanted = [
        (f"ada{100 + i}@example.org", str(mark)) for i, mark in enumerate([points("02"), 0, points("02")])
    ]
    assert [(row[3], row[5]) for row in rows] == wanted
    assert [bool(row[1]) for row in rows] == [system == "Canvas"] * 3  # Canvas would take any ID for its own


def test_files_that_fit_nobody_or_two_students_are_listed_and_nobody_gets_a_wrong_zero(command, marked):
    write({f"{name}_{BAYES}": b"{}" for name in ("ada", "lovelace", "eve", "=cy")})
    Path("list.csv").write_text("My class\n\nFirst name;Surname\nAda;Lovelace\nAda;Reed\n=Cy;Li\n")
    out = command("grade", "class", "--roster", "list.csv", "--lessons", 2)[1]
    full = str(points("02"))
    assert [(row[0], row[-1]) for row in rows_of()[1:]] == [
        ("Ada Lovelace", full),
        ("Ada Reed", ""),
        ("'=Cy Li", full),
    ]
    assert "ada: could be Ada Lovelace or Ada Reed" in out and "eve: not on the roster" in out


def owners(source):
    return {each.name: sorted(each.files) for each in hand_ins.collect(Path(source), gradebook.WORK)}


def test_copies_of_a_file_belong_to_one_student():
    names = ["ada_03_reranking-Copy1.ipynb", "Copy of ada_07_mcts.ipynb", "Ada - 02 Bayes (1).ipynb.txt"]
    write(
        dict.fromkeys(
            [*names, "__MACOSX/._x.ipynb", "bo/.ipynb_checkpoints/x.ipynb", "notes.pdf", BAYES], b""
        )
    )
    assert owners("class") == {"Ada": sorted(names), hand_ins.UNCLEAR: [BAYES]}


@pytest.mark.parametrize("around", ["", "week 1/"])
def test_a_zip_file_of_folders_may_have_one_folder_around_them(around):
    Path("a.zip").write_bytes(zipped({f"{around}{name}/{BAYES}": b"" for name in ("ada", "bo")}))
    assert owners("a.zip") == {"ada": [BAYES], "bo": [BAYES]}


def test_an_archive_cannot_write_outside_its_folder_or_fill_the_disk(monkeypatch):
    write({"ada/a.zip": zipped({"../../out.py": b"", "/abs/x.py": b"", "big.ipynb": b" " * 2 * 10**6})})
    found = hand_ins.collect(Path("class"), gradebook.WORK)
    hand_ins.unpack(found, Path("in/here"))
    assert sorted(path.as_posix() for path in Path().rglob("*.py")) == ["in/here/a/abs/x.py"]
    monkeypatch.setattr(hand_ins, "MEGABYTES", 1)
    with pytest.raises(CtgenError, match="1 MB"):
        hand_ins.unpack(found, Path("again"))


WORDS = st.text("abcdeéø", min_size=2, max_size=5)


@given(st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=8), st.randoms(use_true_random=False))
def test_a_hand_in_goes_to_its_own_student_or_to_nobody(names, rng):
    students = [
        roster.Student(f"{first} {last}".title(), number=str(i)) for i, (first, last) in enumerate(names)
    ]
    spellings = [rng.choice(["{0} {1}", "{1}, {0}", "{1}{0}", "{0}_{1}"]).format(*name) for name in names]
    handed = [HandIn(each, files={str(i): None}) for i, each in enumerate(spellings)]
    matched = roster.match(handed, students)
    assert sum(len(student.hand_ins) for student in matched) == len(handed)
    assert all(list(each.files) == [student.number] for student in students for each in student.hand_ins)
    if len(names) == 1:
        assert students[0].hand_ins


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--lessons", "14"], "unknown lesson '14'"),
        (["--lessons", "two"], "takes numbers"),
        (["--points", "search=3"], "unknown exercise"),
        (["--points", "posterior=half"], "whole number"),
        (["--roster", "twice.csv"], "line 3: ada comes twice"),
        (["--roster", "twice.csv", "--output", "twice.csv", "--overwrite"], "would be replaced"),
        (["--seed", "-1"], "--seed must be"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(command, flags, message):
    write({f"ada/{BAYES}": notebook(BAYES)})
    Path("twice.csv").write_text("name\nAda\nada\n")
    status, _, error = command("grade", "class", *flags)
    assert status == 2 and message in error and not list(Path().glob("grades*"))


def test_an_exercise_is_worth_the_minutes_of_its_heading():
    text = (paths.NOTEBOOKS / "source" / "07_mcts.py").read_text(encoding="utf-8")
    minutes = [int(each) for each in re.findall(r"### Exercise.*, (\d+) min", text)]
    assert [each.points for each in BY_LESSON["07"].values()] == minutes
    assert EXERCISES["search"].points > 5 * EXERCISES["back_up"].points
