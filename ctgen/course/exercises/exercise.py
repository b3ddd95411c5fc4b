"""An exercise: it compares an attempt with the solution's, and with those of the usual mistakes."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from ctgen.backend.devices import pick_device
from ctgen.course.attempts import CPU, Attempt, Case, Function, attempt, plain, time_limit
from ctgen.course.definitions import run
from ctgen.course.exercises import solutions
from ctgen.course.exercises.differences import difference, same
from ctgen.course.mocks import Draw

SECONDS = 10.0  # for all the cases of a check in a lesson
DEVICE_ADVICE = (
    "Your function is right on the CPU, but this lesson's tensors are on {}. Give each new tensor the device "
    "of an argument, as in `torch.arange(n, device=x.device)`, and use torch in place of NumPy."
)


class Mistake(NamedTuple):
    """The solution with `old` replaced by `new`. Any function that gives the same answers gets `message`."""

    old: str
    new: str
    message: str


@dataclass(frozen=True, eq=False)
class Exercise:
    name: str
    lesson: str
    draw_cases: Callable[[Draw], list[Case]]  # the smallest first
    mistakes: Sequence[Mistake]
    in_place: bool = False  # the answer is what the function does to its arguments
    on_cpu: bool = False  # the lesson gives it CPU tensors, even on a machine with a GPU
    locate: Callable[[Case, Any, Any], str] | None = None  # a case, its answer and the right one -> where

    @property
    def source(self) -> str:
        return str(solutions.definitions_of(self.lesson).source_of(self.name))

    @property
    def points(self) -> int:
        return solutions.minutes_in(self.lesson)[self.name]

    def solution(self, mistake: Mistake | None = None) -> Function:
        space = solutions.solved(self.lesson, self.name)
        if mistake:
            run(self.source.replace(mistake.old, mistake.new), space)
        return space[self.name]

    @cache  # noqa: B019  # exercises live as long as the program
    def cases(self, seed: int | None = None) -> list[Case]:
        """Those of the lesson. A marker's seed adds two more draws, which no student has seen."""
        draws = ["lesson"] if seed is None else ["lesson", f"{seed} a", f"{seed} b"]
        return [case for draw in draws for case in self.draw_cases(Draw(f"{self.name} {draw}"))]

    @cache  # noqa: B019
    def expected(self, seed: int | None = None, mistake: Mistake | None = None) -> Attempt:
        return attempt(self.solution(mistake), self.cases(seed), self.in_place)

    def fault(self, function: Function) -> str | None:
        """What is wrong with `function`, if anything. It runs on the device that the lesson uses."""
        device = CPU if self.on_cpu else pick_device()
        self.expected()  # first, so that a slow import does not count against the limit
        with time_limit(SECONDS):
            found = attempt(function, self.cases(), self.in_place, device)
        if device != CPU and (found.error or found.leaves_device):
            with time_limit(SECONDS):
                on_cpu = attempt(function, self.cases(), self.in_place)
            if self.verdict(on_cpu) is None:
                return DEVICE_ADVICE.format(device)
        return self.verdict(found)

    def verdict(self, found: Attempt, seed: int | None = None) -> str | None:
        """What is wrong with an attempt at the cases of `seed`, if anything."""
        expected = self.expected(seed)
        if not same(found.answers, expected.answers[: len(found.answers)]):
            return self._difference(found.answers, seed)
        if found.error:
            return found.error
        for theirs, needed in zip(found.kinds, expected.kinds, strict=True):
            if theirs != needed:
                return f"The values are right, but you return {theirs}. The lesson needs {needed}."
        if found.changes_arguments:
            return "The answers are right, but your function changes its arguments. Work on a copy."
        return None

    def _difference(self, answers: list[Any], seed: int | None) -> str:
        """The known mistake that gives these answers, and the first case that fails."""
        rows = zip(self.cases(seed), answers, self.expected(seed).answers, strict=False)
        case, theirs, ours = next(row for row in rows if not same(row[1], row[2]))
        if theirs is None:
            return "Your function returned nothing. Is a `return` missing?"
        known = (each.message for each in self.mistakes if same(answers, self.expected(seed, each).answers))
        given = dict(zip(inspect.signature(self.solution()).parameters, plain(case), strict=True))
        where = difference(given, theirs, ours, "arguments" if self.in_place else "answer")
        if self.locate:
            with suppress(LookupError, TypeError, ValueError):  # the answer has another form altogether
                where = self.locate(case, theirs, ours)
        return f"{next(known, 'The answer is wrong.')}\n  {where}"


def exercise(*mistakes: tuple[str, str, str], **options: Any) -> Callable[[Function], Exercise]:
    """Decorates the function that draws an exercise's cases. It has the exercise's name."""
    known = [Mistake(*each) for each in mistakes]
    return lambda draw: Exercise(
        draw.__name__, draw.__module__.rpartition("lesson")[2], draw, known, **options
    )
