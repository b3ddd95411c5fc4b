"""Lesson 10."""

from types import SimpleNamespace

import torch

from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


@exercise(
    ("visits.argmax", "value.argmax", "The leader is the most visited child, and not the best valued."),
    (
        "visits.sum(1)",
        "visits.amax(1)",
        "Count the simulations of all the children, and not only the leader's.",
    ),
)
def good_leader(draw: Draw) -> list[Case]:
    visits = torch.tensor([[8, 2, 1], [1, 2, 0], [3, 9, 0], [2, 7, 1]])
    value = torch.tensor([[0.6, 0.95, 0.1], [0.3, 0.97, 0.0], [0.5, 0.92, 0.0], [0.2, 0.99, 0.4]])
    drawn = torch.tensor([draw.sample(range(9), 3) for _ in range(12)]), draw.noise(12, 3).sigmoid()
    return [(visits, value, 10, 0.9), (*drawn, 11, 0.4)]


@exercise(
    (" + doubt", "", "Add the doubt to each count. Without it, a token that was never seen gives 0 / 0."),
    ("sums / (torch.bincount(tokens, minlength=size) + doubt)", "sums", "Those are sums. Divide them."),
    (
        ", minlength=size",
        "",
        "Give a drift for all `size` tokens, and not only up to the largest that was seen.",
    ),
    on_cpu=True,
)
def fit_drifts(draw: Draw) -> list[Case]:
    small = torch.tensor([1, 2, 1]), torch.tensor([-0.6, 0.3, -0.4]), 4, 2
    return [small, (draw.whole(5, 12), draw.noise(12), 7, 0.5)]


@exercise(
    (
        "rollouts.length[:, None] - 1",
        "0 * rollouts.length[:, None] + 2",
        "That may be padding. Use `length`.",
    ),
    (" * (2 * rollouts.target - 1)", "", "The drift is towards positive. Turn its sign for the target 0."),
    ("remaining > 2", "remaining > -1", "Take a drift of 0 where `remaining` is 2 or less."),
    ("remaining > 2", "remaining >= 2", "With exactly 2 tokens left, the drift is 0 too."),
    ("3 * (", "(", "Sharpen: multiply the sum by 3."),
    (".logit()", "", "Add the drift to the logit of the score, and not to the score."),
)
def drift_value(draw: Draw) -> list[Case]:
    rollouts = SimpleNamespace(
        scores=(draw.noise(4, 1) / 2).sigmoid(),
        tokens=torch.tensor([[1, 2, 0], [3, 1, 4], [2, 0, 0], [4, 3, 0]]),
        length=torch.tensor([2, 3, 1, 2]),
        target=torch.tensor([0, 1, 1, 0]),
        remaining=torch.tensor([9, 3, 2, 0]),
    )
    return [(rollouts, draw.noise(5) / 4)]


@exercise(
    (".clamp(min=rate)", "", "That is the plain mean. The step must not fall below `rate`."),
    (
        "clamp(min=rate)",
        "clamp(max=rate)",
        "Take the larger of 1 / n and `rate`, so that a first score counts fully.",
    ),
    ("value * more", "value", "Return the sum, which is the value times the new visits."),
    (".where(path, value_sum)", "", "Only the nodes on the path change."),
)
def recent_back_up(draw: Draw) -> list[Case]:
    visits = torch.tensor([[9.0, 5, 1, 0], [7, 2, 4, 0]])
    path = torch.tensor([[True, True, False, True], [True, False, True, False]])
    return [(visits, visits * draw.noise(2, 4).sigmoid(), path, draw.noise(2).sigmoid(), 0.3)]


@exercise(
    ("[:, -1]", "[:, 0]", "Use the latest score, which is the last column."),
    (") | (", ") & (", "Stop when either test is true. No score is both high and low."),
    (
        ">= high) | (latest <=",
        "> high) | (latest <",
        "A score that equals a threshold stops too. Use >= and <=.",
    ),
    on_cpu=True,
)
def thresholds(draw: Draw) -> list[Case]:
    small = torch.tensor([[0.5, 0.97], [0.99, 0.5], [0.6, 0.02], [0.03, 0.4]]), 0.1, 0.95
    return [
        small,
        (torch.tensor([[0.25], [0.5], [0.75]]), 0.25, 0.75),
        (draw.noise(12, 3).sigmoid(), 0.3, 0.6),
    ]


@exercise(
    ("first, limit)", "first, 0)", "A roll-out that is never stopped goes on to the limit."),
    (" * every", "", "That counts questions. There are `every` tokens between two of them."),
    on_cpu=True,
)
def first_stop(draw: Draw) -> list[Case]:
    small = torch.tensor([[0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0]]).bool()
    return [(small, 3, 10), (draw.noise(8, 4) > 1, 2, 7)]


@exercise(
    (" + 1", "", "Even a roll-out of no tokens has had one score."),
    ("ceil", "floor", "Round up: 10 tokens have scores at 0, 3, 6, 9 and 10."),
    on_cpu=True,
)
def price(draw: Draw) -> list[Case]:
    return [(torch.tensor([0, 3, 9, 10]), 3), (torch.tensor([0, 1, 5]), 1), (draw.whole(11, 6), 2)]
