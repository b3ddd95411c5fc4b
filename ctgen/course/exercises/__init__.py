"""The checks of each lesson's exercises: their test cases, and their usual mistakes.

The mistakes quote the solutions, so students who want to work those out should stop reading.
"""

import pkgutil
from importlib import import_module

from ctgen.course.exercises.exercise import Exercise


def _exercises_of(lesson: str) -> dict[str, Exercise]:
    module = import_module(f"{__name__}.lesson{lesson}")
    return {name: each for name, each in vars(module).items() if isinstance(each, Exercise)}


# A lesson's second notebook has a letter after its number, as in "05b".
_LESSONS = [each.name[6:] for each in pkgutil.iter_modules(__path__) if each.name.startswith("lesson")]
BY_LESSON = {lesson: _exercises_of(lesson) for lesson in sorted(_LESSONS)}
EXERCISES = {name: exercise for exercises in BY_LESSON.values() for name, exercise in exercises.items()}
