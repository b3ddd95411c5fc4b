"""The course's project: a student's rules for the search, from a first replay to a class's contest."""

from ctgen.course.project.baseline import BASELINE
from ctgen.course.project.benches import Bench, bench
from ctgen.course.project.contrasts import draw
from ctgen.course.project.live import compare, live, plot
from ctgen.course.project.logs import log, replay
from ctgen.course.project.practice import practice, rollouts
from ctgen.course.project.submissions import load_method, load_rule, load_weights, save_rule
from ctgen.course.project.sweeps import fixed, sweep
from ctgen.experiments.adaptive import AtRandom, never

__all__ = [
    "AtRandom",
    "BASELINE",
    "Bench",
    "bench",
    "compare",
    "draw",
    "fixed",
    "live",
    "load_method",
    "load_rule",
    "load_weights",
    "log",
    "never",
    "plot",
    "practice",
    "replay",
    "rollouts",
    "save_rule",
    "sweep",
]
