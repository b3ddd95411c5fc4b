"""The line that a rule must beat: the best that searches which adapt nothing can do, at each cost.

Any point between two such searches can be had too, by giving some of the prompts to each of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ctgen.course.project.baseline import sharpened
from ctgen.methods.base import Method
from ctgen.methods.mcts.method import PPLMCTS


def fixed(*lengths: int, **settings: Any) -> dict[str, PPLMCTS]:
    """Searches with these fixed roll-outs, by name. They sharpen like the baseline, unless `value=None`."""
    settings = {"value": sharpened} | settings
    return {f"fixed {length}": PPLMCTS(rollout=length, **settings) for length in lengths}


def simulations(*counts: int) -> dict[str, PPLMCTS]:
    """Searches with no roll-out and these numbers of simulations, by name. They sharpen too."""
    return {f"{count} simulations": PPLMCTS(iterations=count, value=sharpened) for count in counts}


def adapting_nothing(methods: Mapping[str, Method]) -> list[str]:
    """The searches with no rule that differ from the first such only in effort, or in sharpening."""
    plain = {}
    for name, method in methods.items():
        if type(method) is not PPLMCTS:
            continue
        has_rule = method.stop_rule or method.enough or method.search or method.value not in (None, sharpened)
        if not has_rule:
            plain[name] = replace(method, rollout=0, iterations=1, value=None)
    return [name for name, method in plain.items() if method == next(iter(plain.values()))]


def corners(costs: Sequence[float], accuracies: Sequence[float]) -> list[int]:
    """Which of these runs the line passes through, cheapest first. It takes the steepest way up each time."""
    runs = range(len(costs))
    last = min(runs, key=lambda i: (costs[i], -accuracies[i]))
    found = [last]
    while better := [i for i in runs if accuracies[i] > accuracies[last] and costs[i] > costs[last]]:
        slopes = [(accuracies[i] - accuracies[last]) / (costs[i] - costs[last]) for i in better]
        last = better[np.argmax(slopes)]
        found.append(last)
    return found


def at_cost(runs: Sequence[pd.DataFrame], cost: str, wanted: float) -> pd.DataFrame:
    """Each prompt's results on the line, between the two nearest corners. Past an end, that end's."""
    costs = [run[cost].mean() for run in runs]
    on_line = corners(costs, [run.accuracy.mean() for run in runs])
    shares = [np.interp(wanted, np.take(costs, on_line), only) for only in np.eye(len(on_line))]
    return sum(share * runs[i] for share, i in zip(shares, on_line, strict=True))
