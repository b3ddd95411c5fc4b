"""The exercises of each lesson: the reference solution, the test cases and the known mistakes.

Where the library has the formula, the reference calls it, so a lesson cannot drift from the library.
Solutions are in here: students who want to work them out should stop reading.
"""

from importlib import import_module

BY_LESSON = {f"{n:02}": import_module(f"{__name__}.lesson{n:02}").EXERCISES for n in range(1, 14)}
EXERCISES = {name: exercise for exercises in BY_LESSON.values() for name, exercise in exercises.items()}
