"""Lesson 09b."""

import numpy as np

from ctgen.course import mocks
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
    ("cost[:, study]", "cost", "Take the costs from the study's prompts too."),
    (").mean(0)", ").sum(0)", "Those are counts. Give their shares of the studies."),
    ("chosen[:, None]", "chosen[:, None] % len(accuracy)", "A choice of -1 counts for no method."),
)
def choice_shares(draw: Draw) -> list[Case]:
    accuracy, cost = np.tile([0.0, 1.0], (4, 4)), draw.noise(4, 8).double().numpy()
    return [(mocks.cheapest_if_first_is_right, accuracy, cost, draw.whole(8, 40, 3).numpy())]


@exercise(
    ("0.05", "0.95", "That is the high end of the accuracy. Take the quantile 0.05."),
    ("best_for(low,", "best_for(accuracy.mean(1),", "That is the plain rule. Choose with the low ends."),
    ("cost.mean(1)", "cost[:, 0]", "A method's cost is its mean over the study."),
)
def careful_choice(draw: Draw) -> list[Case]:
    accuracy = (np.arange(20) < np.array(draw.sample(range(8, 21, 2), 7))[:, None]).astype(float)
    cost = accuracy.mean(1, keepdims=True) + draw.noise(7, 20).numpy() / 10
    cost[:, 0] *= -1  # one prompt alone gives the opposite order
    resamples = draw.whole(20, 101, 20).numpy()
    return [(accuracy, cost, floor, resamples) for floor in (0.33, 0.52, 0.62, 0.72, 0.82, 1.1)]


@exercise(
    ("ranks(ours), ranks(theirs)", "ours, theirs", "That is the usual correlation. Take the ranks first."),
    (" + (x == x[:, None]).sum(1) / 2", "", "Add half the count of the equal numbers to each rank."),
)
def rank_correlation(draw: Draw) -> list[Case]:
    tied = np.array([0.6, 0.9, 0.9, 0.7]), np.array([0.5, 0.8, 0.6, 0.9])
    return [tied, tuple(draw.noise(2, 9).numpy())]
