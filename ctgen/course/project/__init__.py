"""The course's project: a student's rules for the search, from a first replay to a class's contest."""

from ctgen.course.project.baseline import BASELINE
from ctgen.course.project.benches import Bench, bench
from ctgen.course.project.contrasts import draw
from ctgen.course.project.line import fixed, simulations
from ctgen.course.project.logs import log, replay
from ctgen.course.project.submissions import load_method, load_weights
from ctgen.course.project.sweeps import sweep

__all__ = [
    "BASELINE",
    "Bench",
    "bench",
    "draw",
    "fixed",
    "load_method",
    "load_weights",
    "log",
    "replay",
    "simulations",
    "sweep",
]
