"""`ctgen course`, `fetch`, `export` and `grade`."""

import csv
import os
import shutil
import subprocess
from pathlib import Path

import huggingface_hub
import nbformat
import pytest

import ctgen
from ctgen import course
from ctgen.course import build, handout, marking
from ctgen.course.exercises import EXERCISES
from ctgen.files import paths
from ctgen.loading import CHAT_LM
from ctgen.plangen.training.presets import PRESETS


def test_the_lessons_are_copied_and_a_students_work_is_kept(command, monkeypatch):
    launched = []
    monkeypatch.setattr(subprocess, "call", lambda arguments, cwd: launched.append((arguments[2], cwd)) or 0)
    assert command("course", "mine é", "--no-launch")[0] == 0
    assert len(list(Path("mine é").rglob("*.ipynb"))) == len(build.sources()) and not launched
    Path("mine é/02_bayes.ipynb").write_text("my work")
    status, out, _ = command("course", "mine é", "--solutions")
    assert (status, launched) == (0, [("jupyterlab", Path("mine é"))]) and out.count("Kept your") == 1
    assert Path("mine é/02_bayes.ipynb").read_text() == "my work"
    assert Path("mine é/solutions/02_bayes.ipynb").is_file() and Path("mine é/glossary.md").is_file()
    assert not list(Path("mine é").rglob("answers.md"))


def test_models_travel_on_a_stick_and_then_load_by_their_hub_names(command, folders, monkeypatch):
    def download(hub_id, local_dir, **options):
        shutil.copytree(folders / ("lm" if "gpt2" in hub_id else "guide"), local_dir, dirs_exist_ok=True)

    assert "no copy of" in command("course", "--models", "stick", "--no-launch")[2]
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *args, **options: None)
    assert "cannot fetch" in command("fetch", "stick")[2]
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert command("fetch", "stick")[0] == 0 and command("course", "--models", "stick", "--no-launch")[0] == 0
    shutil.rmtree(paths.carried("google-t5/t5-small", Path("stick")))
    status, _, err = command("course", "--models", "stick", "--no-launch")
    assert status == 0 and "no copy of google-t5/t5-small" in err
    shutil.rmtree("stick")
    assert ctgen.load_lm().vocab_size < 100 and ctgen.load_guide().labels == ("bad", "good")


def test_the_stick_has_every_hub_model_that_a_lesson_names():
    text = "".join(source.read_text(encoding="utf-8") for source in build.sources())
    named = {part.split('"')[0] for call in ('load_lm("', 'load_guide("') for part in text.split(call)[1:]}
    named |= {CHAT_LM, PRESETS["small"].generator, PRESETS["small"].encoder}
    assert {name for name in named if "/" in name} == set(handout.HUB_MODELS)


def test_lessons_are_exported_as_pages_and_slides(command, monkeypatch, tmp_path):
    (tmp_path / "one/solutions").mkdir(parents=True)
    shutil.copy(paths.NOTEBOOKS / "solutions/02_bayes.ipynb", tmp_path / "one/solutions")
    monkeypatch.setattr(paths, "NOTEBOOKS", tmp_path / "one")
    assert command("export", "site")[0] == 0
    page = Path("site/02_bayes.html").read_text(encoding="utf-8")
    assert "data:image/png" in page and "<mfrac>" in page and "\\frac" not in page and 'src="http' not in page
    assert Path("site/02_bayes.slides.html").read_text(encoding="utf-8").count("<section") > 10
    assert "--overwrite" in command("export", "site")[2]


def test_jupyter_gets_the_users_flags_and_may_run_as_root(command, monkeypatch):
    launched = []
    monkeypatch.setattr(subprocess, "call", lambda arguments, cwd: launched.extend(arguments[3:]) or 0)
    monkeypatch.setattr(os, "geteuid", lambda: 0, raising=False)
    assert command("course", "--jupyter=--port=9999")[0] == 0
    assert launched == ["--allow-root"] * (os.name == "posix") + ["--port=9999"]


def test_an_address_is_stamped_into_every_lesson_and_stays_text(command):
    assert "no lessons" in command("stamp", "x")[2]
    command("course", "--no-launch", "--solutions")
    for address in ('git+https://example.org/a"b\\1', "https://example.org/course.zip"):
        assert f"Stamped {2 * len(build.sources())} " in command("stamp", address)[1]
        for path in Path("ctgen-lessons").rglob("*.ipynb"):
            exec(nbformat.read(path, 4).cells[1].source, space := {})
            assert space["REPOSITORY"] == address


def submit(name, *cells):
    Path("handed in", name).parent.mkdir(parents=True, exist_ok=True)
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbformat.write(book, Path("handed in", name))


def grades():
    with open("grades.csv", encoding="utf-8-sig", newline="") as file:
        return {row["notebook"]: (row["status"], int(row["passed"])) for row in csv.DictReader(file)}


@pytest.mark.slow
def test_marks_come_from_running_the_notebooks(command):
    right = "from ctgen import course\ncourse.check('break_even', lambda g, x: x / (x + g))"
    submit("=empty.ipynb")
    submit("partly.ipynb", "1 / 0", right, right, "course.check('chances', lambda s: s)")
    submit("pretends.ipynb", "print('✓ chances: correct.')  # check(")
    shutil.copy(paths.NOTEBOOKS / "02_bayes.ipynb", "handed in/blank.ipynb")
    shutil.copy(paths.NOTEBOOKS / "solutions/02_bayes.ipynb", "handed in/solved.ipynb")
    Path("handed in/torn.ipynb").write_text("{")
    assert command("grade", "handed in")[0] == 0
    assert grades() == {
        "'=empty.ipynb": ("no checks", 0),
        "blank.ipynb": ("ran", 0),
        "partly.ipynb": ("ran with errors", 1),
        "pretends.ipynb": ("ran", 0),
        "solved.ipynb": ("ran", 4),
        "torn.ipynb": ("unreadable", 0),
    }
    assert "--overwrite" in command("grade", "handed in")[2]


@pytest.mark.slow
def test_each_student_gets_totals_and_feedback_however_the_files_were_saved(command):
    start = "from ctgen import course\n"
    submit("Ada/03.IPYNB", start + "import helpers", "course.check ('break_even', helpers.solve)")
    Path("handed in/Ada/helpers.py").write_text("def solve(g, x):\n    return x / (x + g)\n")
    solved = "from ctgen.course.exercises.lesson02 import prefix_value as f\n"
    submit("ada_02_bayes.ipynb.json", start + solved + "course.check('prefix_value', lambda *x: f(*x))")
    submit("bo - 03_reranking (1).ipynb.txt", start, "course.check('break_even', lambda g, x: g / (x + g))")
    with_mark = Path("handed in/ada_02_bayes.ipynb.json")
    with_mark.write_bytes(b"\xef\xbb\xbf" + with_mark.read_bytes())
    submit("__MACOSX/Ada/._03.ipynb")
    assert command("grade", "handed in")[0] == 0 and len(grades()) == 3
    with open("grades-totals.csv", encoding="utf-8-sig", newline="") as file:
        _, ada, bo = csv.reader(file)
    assert ada[:5] == ["Ada", "2", "0", "1", "1"] and bo[:2] == ["bo", "0"]
    assert "✗ break_even: That is 1 - α" in Path("grades-feedback/bo.txt").read_text(encoding="utf-8")


def test_a_later_lesson_runs_the_students_own_code_or_else_the_reference(capsys):
    assert course.code_from("07_mcts").expand is EXERCISES["expand"].reference
    shutil.copy(paths.NOTEBOOKS / "solutions/07_mcts.ipynb", ".")
    assert course.code_from("07_mcts").expand is not EXERCISES["expand"].reference
    first, second = capsys.readouterr().out.splitlines()
    assert "0 of 6 functions are yours" in first and "6 of 6" in second


def test_the_marker_keeps_no_output(monkeypatch):
    clients = []
    monkeypatch.setattr(
        marking._Client,
        "execute",
        lambda self, run=marking._Client.execute, **options: clients.append(self) or run(self, **options),
    )
    submit("a.ipynb", "for i in range(200): print(i); display(i)", "check()")
    marks = marking.run_notebook(Path("handed in/a.ipynb"), "a.ipynb", 60)
    assert (marks.status, marks.passed) == ("ran with errors", set())
    assert not any(cell.outputs for cell in clients[0].nb.cells)


@pytest.mark.slow
@pytest.mark.parametrize(
    "cell, status", [("while True: print('x' * 999)", "timed out"), ("import os; os._exit(1)", "crashed")]
)
def test_a_notebook_that_hangs_or_dies_does_not_stop_the_marking(command, cell, status):
    submit("a.ipynb", cell, "check()")
    assert command("grade", "handed in", "--timeout", 3 if status == "timed out" else 60)[0] == 0
    assert grades() == {"a.ipynb": (status, 0)}
