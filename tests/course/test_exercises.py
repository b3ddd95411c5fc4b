"""Every check accepts the lesson's solution, and rejects its stub and plausible slips."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
import torch

from ctgen import course
from ctgen.course import attempts, build, checking
from ctgen.course.definitions import run as define
from ctgen.course.exercises import BY_LESSON, EXERCISES, exercise
from ctgen.course.exercises.solutions import solved
from ctgen.files import paths
from tests.course.slips import RIGHT, SLIPS

CHECK = re.compile(r'course\.check\("(\w+)"')


def exercise_cells(solved):
    cells = (cell.source for source in build.sources() for cell in build.notebook(source, solved).cells)
    return {match[1]: cell for cell in cells if (match := CHECK.search(cell))}


SOLVED, STUBS = exercise_cells(True), exercise_cells(False)


@pytest.fixture(autouse=True)
def fresh_kernel(monkeypatch):
    monkeypatch.setattr(checking, "IN_USE", attempts.usual_names())


def run(cell, name, capsys):
    """What the cell prints, and whether the lesson goes on with the reference."""
    lesson = EXERCISES[name].lesson
    space = solved(lesson, *BY_LESSON[lesson]) | {"course": course}  # a capstone calls the others
    define(cell, space)
    return capsys.readouterr().out, getattr(space[name], "__wrapped__", space[name]).__globals__ is not space


@pytest.mark.parametrize("name", EXERCISES)
def test_a_check_tells_the_solution_from_the_stub(name, capsys):
    assert run(SOLVED[name], name, capsys) == (
        f"✓ {name}: correct. The lesson goes on with your function.\n",
        False,
    )
    said, fell_back = run(STUBS[name], name, capsys)
    assert fell_back and "Not solved yet" in said and "reference solution" in said


def test_no_slip_in_the_search_passes_and_most_are_located(capsys, monkeypatch):
    """A message locates a slip if it names it, or the line, the simulation or the entry where it shows."""
    messages = []
    for name, old, new in SLIPS:
        monkeypatch.setattr(exercise, "SECONDS", 2 if new.startswith("_ =") else 60)  # the endless loop
        said, fell_back = run(SOLVED[name].replace(old, new), name, capsys)
        assert fell_back, (name, new)
        messages.append(said)
    places = r"at: |[Ss]imulation \d+ differs|part at position|[\w\]](\[\d+\]|\.\w+) should be"
    located = [said for said in messages if "The answer is wrong" not in said or re.search(places, said)]
    print(*messages, f"{len(located)} of {len(messages)} are located", sep="\n")
    assert len(messages) == 30 and len(located) >= 24


@pytest.mark.parametrize("name, source", RIGHT)
def test_a_right_answer_in_another_style_passes_on_any_seed(name, source):
    own = EXERCISES[name]
    exec(source, space := solved(own.lesson, *BY_LESSON[own.lesson]))
    for seed in (None, *range(8)):
        assert own.verdict(attempts.attempt(space[name], own.cases(seed), own.in_place), seed) is None, seed


@pytest.mark.parametrize("name", EXERCISES)
def test_a_seed_draws_new_cases_that_the_solution_can_answer(name):
    own = EXERCISES[name]
    answers = [own.expected(seed) for seed in range(4)]
    assert not any(each.error for each in answers) and len({str(each.answers) for each in answers}) > 1


@pytest.mark.parametrize("name", EXERCISES)
def test_on_a_gpu_the_solution_passes(name, cuda, capsys):
    assert run(SOLVED[name], name, capsys)[0].startswith("✓")


@pytest.mark.parametrize(
    "name, old, new",
    [
        ("on_path", ", device=leaf.device", ""),
        ("on_path", "zeros_like(parent,", "zeros(parent.shape,"),
        ("chances", "return ", "return torch.tensor(log_scores.softmax(0).tolist())  # "),
        ("chances", "return ", "return torch.from_numpy(log_scores.numpy()).softmax(0)  # "),
    ],
)
def test_a_tensor_left_on_the_cpu_is_named_on_a_gpu(name, old, new, cuda, capsys):
    said, fell_back = run(SOLVED[name].replace(old, new), name, capsys)
    assert fell_back and "right on the CPU" in said and "cuda:0" in said and "device=x.device" in said


def test_on_a_gpu_other_mistakes_keep_their_messages_and_the_lessons_device_may_be_used(cuda):
    fault = EXERCISES["chances"].fault
    assert "normalised the logs" in fault(lambda s: s / s.sum())
    assert "raised IndexError" in fault(lambda s: s.softmax(5))
    assert fault(lambda s: s.softmax(0) + torch.zeros(len(s), device=cuda)) is None


def test_an_error_quotes_the_students_line_and_not_the_librarys():
    def chances(log_scores):
        return torch.nn.functional.softmax(log_scores, dim=5)

    assert EXERCISES["chances"].fault(chances).endswith("softmax(log_scores, dim=5)")


@pytest.mark.parametrize("name", EXERCISES)
def test_each_known_mistake_gets_its_own_message(name):
    own = EXERCISES[name]
    assert len(own.mistakes) >= 2
    for mistake in own.mistakes:
        assert mistake.message in str(own.fault(own.solution(mistake)))


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda logits, t: None, "`return` missing"),
        (lambda logits, t: (logits / t).softmax(0)[None], "has the shape [1, 3], and should have [3]"),
        (lambda logits, t: logits + 1, "expected ["),
        (lambda logits, t: "abc", "has the shape"),
    ],
)
def test_other_wrong_answers_get_a_useful_message(function, message):
    assert message in EXERCISES["with_temperature"].fault(function)


def test_the_reference_that_a_check_returns_is_no_answer(capsys):
    course.check("chances", course.check("chances", print))
    assert "This is the reference" in capsys.readouterr().out


def test_in_a_lesson_a_reference_calls_the_students_function():
    calls, right = [], EXERCISES["back_up"].solution()
    course.check("back_up", lambda *given: calls.append(1) or right(*given))
    search = course.check("search", print)
    calls.clear()
    search(*EXERCISES["search"].cases()[4])
    assert len(calls) == 5


def saved(lesson, name, *edits, extra=()):
    """The student's notebook of a lesson, with some exercises solved or edited."""
    book = nbformat.read(paths.NOTEBOOKS / f"{lesson}.ipynb", 4)
    for exercise_name, old, new in edits:
        [cell] = [cell for cell in book.cells if cell.source == STUBS[exercise_name]]
        cell.source = SOLVED[exercise_name].replace(old, new)
    book.cells += map(nbformat.v4.new_code_cell, extra)
    nbformat.write(book, name)


def test_every_function_that_a_later_lesson_calls_yours_runs(capsys):
    counted = "puct_scores", "    total =", "    CALLS.append(1)\n    total ="
    saved("08_batched", "my copy.ipynb", counted, extra=["CALLS = []"])
    code = course.code_from("08_batched")
    assert "my copy.ipynb: 1 of 10 functions are yours" in capsys.readouterr().out
    calls = code.puct_scores.__globals__["CALLS"]
    calls.clear()
    tree, *rest = attempts._copied(EXERCISES["write_all"].cases()[0], attempts.CPU)
    code.write_all(tree, *rest)
    assert len(calls) == 20  # four tokens of five simulations, in the longest row


def test_a_broken_exercise_gets_its_reference_and_is_named(capsys, monkeypatch):
    monkeypatch.setattr(exercise, "SECONDS", 1)
    edits = [
        ("puct_scores", "return value_sum", "return (value_sum"),
        ("descend", "node = torch.where", "_ = torch.where"),
        ("on_path", "on_path = course", "%timeit on_path(1, 2)\ninput()\non_path = course"),
    ]
    saved("08_batched", "08_batched.ipynb", *edits)
    course.code_from("08_batched")
    said = capsys.readouterr().out
    assert "1 of 10" in said and "on_path is" not in said
    assert "puct_scores is the reference solution. Its cell has a syntax error" in said
    assert "descend is the reference solution. It did not finish" in said


def test_the_fullest_notebook_counts_and_with_none_the_references_do(capsys):
    assert course.code_from("07_mcts").expand([0.2, 0.8], 1)[0].token == 1
    shutil.copy(paths.NOTEBOOKS / "solutions/07_mcts.ipynb", "Copy of it.ipynb")
    shutil.copy(paths.NOTEBOOKS / "07_mcts.ipynb", ".")
    Path("torn.ipynb").write_text("{")
    course.code_from("07_mcts")
    first, second = capsys.readouterr().out.splitlines()
    assert "no notebook of lesson 07" in first and second == "Copy of it.ipynb: 6 of 6 functions are yours."


@pytest.mark.parametrize("lesson", ["07_mcts", "08_batched"])
def test_among_all_the_unsolved_lessons_the_right_one_is_read(lesson, capsys):
    for path in paths.NOTEBOOKS.glob("*.ipynb"):
        shutil.copy(path, ".")
    course.code_from(lesson)
    assert capsys.readouterr().out.startswith(f"{lesson}.ipynb: 0 of")


@pytest.mark.parametrize("source", build.sources()[1:], ids=lambda source: source.stem)
def test_a_lesson_has_its_exercises_each_with_a_level_minutes_and_a_hint(source):
    text = source.read_text(encoding="utf-8")
    headings = re.findall(r"^### Exercise: .* \((?:core|homework|stretch), \d+ min\)$", text, re.MULTILINE)
    assert CHECK.findall(text) == list(BY_LESSON[source.name.partition("_")[0]])
    assert all(text.count(f"\ndef {name}(") == 1 for name in CHECK.findall(text))
    assert len(headings) == len(CHECK.findall(text)) == text.count("<summary>Hint</summary>") >= 3
