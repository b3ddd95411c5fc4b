"""Lesson 09b."""

import numpy as np

from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


@exercise(
    ("cost[:, None]", "cost[:, None] - 2 * (cost[:, None] - cost)", "A lower cost is better."),
    (") | (", ") & (", "A rival that ties on one measure and wins on the other also beats a method."),
    (" & better", "", "Every method beats itself here. A rival must be better on at least one measure."),
)
def frontier(draw: Draw) -> list[Case]:
    small = np.array([0.5, 0.9, 0.7, 0.9, 0.8]), np.array([1.0, 8, 9, 12, 3])
    return [small, tuple(draw.noise(2, 10).numpy() + 2)]


@exercise(
    ("accuracy >= floor", "accuracy > floor", "An accuracy that equals the floor is enough."),
    (
        "np.where(good, cost, np.inf)",
        "cost[good]",
        "Give the index among all methods, not among the good ones.",
    ),
    ("np.where(good, cost, np.inf)", "cost", "That method is the cheapest of all, but it misses the floor."),
    (" if good.any() else -1", "", "Give -1 if no method reaches the floor."),
)
def best_for(draw: Draw) -> list[Case]:
    accuracy, cost = np.array([0.5, 0.9, 0.7, 0.95, 0.8]), np.array([1.0, 8, 9, 12, 3])
    return [*((accuracy, cost, floor) for floor in (0.75, 0.9, 0.99)), (*draw.noise(2, 10).numpy(), 0.2)]


@exercise(
    ("cost[:, draw]", "cost", "Take the costs from the drawn prompts too."),
    (").mean(0)", ").sum(0)", "Those are counts. Give their shares of the draws."),
    ("chosen[:, None]", "chosen[:, None] % len(accuracy)", "A choice of -1 counts for no method."),
)
def choice_shares(draw: Draw) -> list[Case]:
    return [
        (*draw.noise(2, 5, 8).double().numpy(), floor, draw.whole(8, 40, 3).numpy()) for floor in (0, 0.9)
    ]


@exercise(
    ("ranks(ours), ranks(theirs)", "ours, theirs", "That is the usual correlation. Take the ranks first."),
    (" + (x == x[:, None]).sum(1) / 2", "", "Add half the count of the equal numbers to each rank."),
)
def rank_correlation(draw: Draw) -> list[Case]:
    tied = np.array([0.6, 0.9, 0.9, 0.7]), np.array([0.5, 0.8, 0.6, 0.9])
    return [tied, tuple(draw.noise(2, 9).numpy())]


@exercise(
    (
        "unguided == 0",
        "unguided == 1",
        "Those are the easy prompts. A hard one is one that the unguided LM missed.",
    ),
    (
        "right[:, unguided == 0]",
        "(right * (unguided == 0))",
        "Divide by the number of hard prompts, and not of all.",
    ),
)
def on_hard_prompts(draw: Draw) -> list[Case]:
    small = np.array([[1, 1, 0, 1]]), np.array([1, 0, 0, 1])
    return [small, (draw.whole(2, 4, 12).numpy(), np.array(draw.sample([0] * 7 + [1] * 5, 12)))]
