"""The check under each exercise. A lesson goes on whether or not the student's function is right."""

import inspect
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from ctgen.backend.devices import pick_device
from ctgen.course import attempts
from ctgen.course.attempts import Function
from ctgen.course.definitions import Definitions
from ctgen.course.exercises import BY_LESSON, EXERCISES, exercise
from ctgen.course.exercises.solutions import solved
from ctgen.errors import CtgenError, check_choice

PROVIDED = {"07": ["as_problem"], "08": ["batched_search"]}  # no exercises, but later lessons use them
# The functions that the lesson goes on with. A reference solution finds the others here, so it calls the
# student's own wherever those are right.
IN_USE = attempts.usual_names()


def check(name: str, function: Function) -> Function:
    """Say whether `function` is right. Returns it if it is, and the reference solution if not."""
    if name not in EXERCISES:
        raise CtgenError(
            f"there is no exercise {name!r}; if this lesson is old, `ctgen course` gets the new one"
        )
    if getattr(inspect.unwrap(function), "__globals__", None) is IN_USE:
        fault: str | None = "This is the reference solution. Run the cell with your own function in it."
    else:
        fault = EXERCISES[name].fault(function)
    if fault:
        print(f"✗ {name}: {fault}\n  The lesson goes on with the reference solution.")
        return solved(EXERCISES[name].lesson, name, space=IN_USE)[name]
    print(f"✓ {name}: correct. The lesson goes on with your function.")
    IN_USE[name] = function
    return function


def code_from(lesson: str) -> SimpleNamespace:
    """The functions that you wrote in an earlier lesson, such as "07_mcts", from its notebook in this folder.

    One that is unsolved or wrong is replaced by the reference solution, which calls your other functions.
    """
    number = lesson.partition("_")[0]
    check_choice("lesson", number, BY_LESSON)
    names = list(BY_LESSON[number])
    solved(number, *names, *PROVIDED.get(number, ()), space=IN_USE)
    if not (notebooks := _notebooks_of(number)):
        print(f"This folder has no notebook of lesson {number}, so the reference solutions are used.")
        return SimpleNamespace(**IN_USE)
    path = max(notebooks, key=lambda path: (notebooks[path].written(names), path.stat().st_mtime))
    faults = {name: fault for name in names if (fault := _adopt(notebooks[path], name))}
    print(f"{path.name}: {len(names) - len(faults)} of {len(names)} functions are yours.")
    for name, fault in faults.items():
        print(f"  {name} is the reference solution. {fault.splitlines()[0]}")
    return SimpleNamespace(**IN_USE)


def _notebooks_of(number: str) -> dict[Path, Definitions]:
    """A notebook is known by its functions, so it may have been renamed. One that borrows them is another."""
    found, names, borrowing = {}, BY_LESSON[number], f"code_from('{number}"
    for path in Path().glob("*.ipynb"):
        with suppress(CtgenError):
            code = Definitions.in_notebook(path)
            if not any(borrowing in statement.source for statement in code.statements):
                found[path] = code
    return {path: code for path, code in found.items() if sum(map(code.has, names)) >= len(names) / 3}


def _adopt(code: Definitions, name: str) -> str | None:
    """Puts the student's function into use if it is right. Otherwise, says why not."""
    if absence := code.absence(name):
        return absence
    others = {other: IN_USE[other] for other in BY_LESSON[EXERCISES[name].lesson] if other != name}
    given = attempts.usual_names(pick_device()) | others
    space = dict(given)
    try:
        with attempts.time_limit(exercise.SECONDS):
            problem = attempts.define(code.needed_by(name, given), space)
    except attempts.TooSlow as error:
        return str(error)
    if name not in space:
        return f"It could not be defined.{problem}"
    if not (fault := EXERCISES[name].fault(space[name])):
        IN_USE[name] = space[name]
    return fault
