"""Checking an exercise: run the student's function beside ctgen's, and beside the usual wrong answers."""

import copy
import dataclasses
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ctgen.errors import check_choice

Function = Callable[..., Any]
LOG_VARIABLE = "CTGEN_CHECK_LOG"  # when marking, the file that collects the names of passed exercises


@dataclass(frozen=True)
class Exercise:
    reference: Function
    cases: Sequence[tuple[Any, ...]]  # arguments, smallest first
    mistakes: Mapping[str, Any]  # a message, and the wrong function whose answers earn it
    in_place: bool = False  # the answer is what the function does to its arguments

    def answers(self, function: Function) -> list[Any]:
        """In plain lists and numbers. Every call gets its own copy of the arguments."""
        cases = [copy.deepcopy(case) for case in self.cases]
        returned = [function(*case) for case in cases]
        return [_plain(answer) for answer in (cases if self.in_place else returned)]

    def fault(self, function: Function) -> str | None:
        """What is wrong with `function`, if anything."""
        if function is self.reference:
            return "This is the reference solution. Run the cell with your own function in it."
        try:
            found = self.answers(function)
        except NotImplementedError:
            return "Not solved yet."
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[-1].line
            return f"Your function raised {type(error).__name__}: {error}" + (
                f"\n  at: {line}" if line else ""
            )
        expected = self.answers(self.reference)
        if _same(found, expected):
            return None
        named = next((text for text, wrong in self.mistakes.items() if _same(found, self.answers(wrong))), "")
        case, ours, theirs = next(
            x for x in zip(self.cases, expected, found, strict=True) if not _same(*x[1:])
        )
        if theirs is None:
            return "Your function returned nothing. Is a `return` missing?"
        if _shape(theirs) != _shape(ours):
            return f"The shape is {_shape(theirs)}, and should be {_shape(ours)}. {named}".strip()
        return (
            named or f"Given {_brief(_plain(case))}\n  expected {_brief(ours)}\n  but got  {_brief(theirs)}"
        )

    def keeps_arguments(self, function: Function) -> bool:
        cases = copy.deepcopy(self.cases)
        for case in cases:
            function(*case)
        return self.in_place or _same(_plain(cases), _plain(self.cases))


def check(name: str, function: Function) -> Function:
    """Print a verdict on `function`. Returns it if it is right, and the reference solution if not."""
    from ctgen.course.exercises import EXERCISES

    check_choice("exercise", name, EXERCISES)
    exercise = EXERCISES[name]
    fault = exercise.fault(function)
    if fault is None and not exercise.keeps_arguments(function):
        fault = "The answers are right, but your function changes its arguments. Work on a copy."
    if fault:
        print(f"✗ {name}: {fault}\n  The lesson goes on with the reference solution.")
        return exercise.reference
    print(f"✓ {name}: correct. The lesson goes on with your function.")
    if log := os.environ.get(LOG_VARIABLE):
        with open(log, "a", encoding="utf-8") as file:
            print(name, file=file)
    return function


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        return _plain(vars(value))
    return getattr(value, "__name__", value)


def _shape(value: Any) -> list[int]:
    if not isinstance(value, list | dict):
        return []
    return [len(value), *(_shape(value[0]) if value and isinstance(value, list) else [])]


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, int | float) and isinstance(b, int | float):
        return bool(np.isclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True))
    return type(a) is type(b) and a == b or a is b


def _brief(value: Any) -> str:
    def rounded(x: Any) -> Any:
        if isinstance(x, dict):
            return {key: rounded(item) for key, item in x.items()}
        return (
            [rounded(item) for item in x]
            if isinstance(x, list)
            else round(x, 4)
            if isinstance(x, float)
            else x
        )

    text = str(rounded(value))
    return text if len(text) <= 400 else text[:400] + " ..."
