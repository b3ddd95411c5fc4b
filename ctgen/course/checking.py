"""The check under each exercise. A lesson goes on whether or not the student's function is right."""

import json
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ctgen.course.exercises import EXERCISES
from ctgen.course.exercises.exercise import Function
from ctgen.errors import CtgenError, check_choice, first_line
from ctgen.files import paths

LOG_VARIABLE = "CTGEN_CHECK_LOG"  # when marking, the file that collects each check's name and message


def check(name: str, function: Function) -> Function:
    """Say whether `function` is right. Returns it if it is, and the reference solution if not."""
    check_choice("exercise", name, EXERCISES)
    exercise = EXERCISES[name]
    fault = exercise.fault(function)
    if log := os.environ.get(LOG_VARIABLE):
        with open(log, "a", encoding="utf-8") as file:
            print(json.dumps([name, fault or ""]), file=file)
    if fault:
        print(f"✗ {name}: {fault}\n  The lesson goes on with the reference solution.")
        return exercise.reference
    print(f"✓ {name}: correct. The lesson goes on with your function.")
    return function


def code_from(lesson: str) -> SimpleNamespace:
    """The functions that you wrote in an earlier lesson, such as "07_mcts", from its saved notebook.

    Only its cells with the tag "kept" are run. An unsolved exercise gives the reference solution.
    """
    import ctgen.course

    name, own = f"{lesson}.ipynb", {}

    def quietly(exercise: str, function: Function) -> Function:
        own[exercise] = EXERCISES[exercise].fault(function) is None
        return function if own[exercise] else EXERCISES[exercise].reference

    space: dict[str, Any] = {}
    try:
        cells = _kept_cells(Path(name)) or _kept_cells(paths.NOTEBOOKS / name)
        loud, ctgen.course.check = ctgen.course.check, quietly
        try:
            for cell in cells:
                exec(cell, space)
        finally:
            ctgen.course.check = loud
    except Exception as error:
        raise CtgenError(
            f"cannot run your code in {name}: {type(error).__name__}: {first_line(error)}"
        ) from error
    others = ", ".join(exercise for exercise, right in own.items() if not right)
    rest = f" Reference solutions: {others}." if others else ""
    print(f"{name}: {sum(own.values())} of {len(own)} functions are yours.{rest}")
    return SimpleNamespace(**space)


def _kept_cells(path: Path) -> list[str]:
    cells = json.loads(path.read_text(encoding="utf-8-sig"))["cells"] if path.is_file() else []
    return ["".join(cell["source"]) for cell in cells if "kept" in cell["metadata"].get("tags", [])]
