"""Every check accepts the lesson's solution, and rejects its stub and plausible slips by name."""

import math
import re
from functools import partial

import numpy as np
import pytest
import torch

import ctgen
from ctgen import course
from ctgen.course import build
from ctgen.course.exercises import BY_LESSON, EXERCISES
from tests.course.slips import SLIPS

CHECK = re.compile(r'course\.check\("(\w+)"')


def exercise_cells(solved):
    cells = (cell.source for source in build.sources() for cell in build.notebook(source, solved).cells)
    return {match[1]: cell for cell in cells if (match := CHECK.search(cell))}


SOLVED, STUBS = exercise_cells(True), exercise_cells(False)


def run(cell, name, capsys):
    """What the cell prints, and whether the lesson goes on with the reference."""
    space = {"course": course, "torch": torch, "np": np, "math": math, "Node": ctgen.Node}
    space |= {other: exercise.reference for other, exercise in EXERCISES.items()}  # a capstone calls these
    exec(cell, space)
    return capsys.readouterr().out, space[name] is EXERCISES[name].reference


@pytest.mark.parametrize("name", EXERCISES)
def test_a_check_tells_the_solution_from_the_stub_and_the_slips(name, capsys):
    assert run(SOLVED[name], name, capsys) == (
        f"✓ {name}: correct. The lesson goes on with your function.\n",
        False,
    )
    assert len(SLIPS[name]) >= 2
    wrong = [(SOLVED[name].replace(old, new), message) for old, new, message in SLIPS[name]]
    for cell, message in [(STUBS[name], "Not solved yet"), *wrong]:
        said, fell_back = run(cell, name, capsys)
        assert fell_back and message in said and "reference solution" in said, said


@pytest.mark.parametrize("name", EXERCISES)
def test_on_a_gpu_the_solution_passes_and_the_reference_can_stand_in(name, cuda, capsys):
    assert run(SOLVED[name], name, capsys)[0].startswith("✓")
    assert EXERCISES[name].fault(partial(EXERCISES[name].reference)) is None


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
    for message, wrong in EXERCISES[name].mistakes.items():
        assert message in EXERCISES[name].fault(wrong)


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda logits, t: None, "`return` missing"),
        (lambda logits, t: (logits / t).softmax(0)[None], "The shape is [1, 3], and should be [3]"),
        (lambda logits, t: logits + 1, "expected ["),
        (lambda logits, t: "abc", "The shape is"),
        (EXERCISES["with_temperature"].reference, "This is the reference"),
    ],
)
def test_other_wrong_answers_get_a_useful_message(function, message):
    assert message in EXERCISES["with_temperature"].fault(function)


def test_a_changed_formula_in_the_library_changes_what_a_notebook_prints(monkeypatch, capsys):
    monkeypatch.setattr("ctgen.methods.gedi.class_logits", lambda total, tokens, a, b: a * total + b)
    assert run(SOLVED["next_posterior"], "next_posterior", capsys)[0].startswith("✗")


@pytest.mark.parametrize("source", build.sources()[1:], ids=lambda source: source.stem)
def test_a_lesson_has_its_exercises_each_with_a_level_minutes_and_a_hint(source):
    text = source.read_text(encoding="utf-8")
    headings = re.findall(r"^### Exercise: .* \((?:core|homework|stretch), \d+ min\)$", text, re.MULTILINE)
    assert CHECK.findall(text) == list(BY_LESSON[source.name[:2]])
    assert len(headings) == len(CHECK.findall(text)) == text.count("<summary>Hint</summary>") >= 3
