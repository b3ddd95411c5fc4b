"""Lesson 10."""

import torch
from torch import Tensor

from ctgen.course.exercises.exercise import Exercise
from ctgen.methods.mcts.rules import Roots


def thresholds(scores: Tensor, low: float, high: float) -> Tensor:
    latest = scores[:, -1]
    return (latest >= high) | (latest <= low)


def first_stop(answers: Tensor, every: int, limit: int) -> Tensor:
    return (every * (answers.cumsum(1) == 0).sum(1)).where(answers.any(1), limit)


def price(tokens: Tensor, every: int) -> Tensor:
    return torch.tensor([t + len(range(0, t, every)) + 1.0 for t in tokens.tolist()])


def good_leader(visits: Tensor, value: Tensor, least: int, level: float) -> Tensor:
    roots = Roots(value, visits, value, visits[:, 0])
    return (roots.simulations >= least) & (roots.leader_value > level)


_VISITS = torch.tensor([[8, 2, 1], [1, 2, 0], [3, 9, 0], [2, 7, 1]])
_VALUE = torch.tensor([[0.6, 0.95, 0.1], [0.3, 0.97, 0.0], [0.5, 0.92, 0.0], [0.2, 0.99, 0.4]])
_SCORES = torch.tensor([[0.5, 0.97], [0.99, 0.5], [0.6, 0.02], [0.03, 0.4]])
_ANSWERS = torch.tensor([[0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0]]).bool()

EXERCISES = {
    "thresholds": Exercise(
        thresholds,
        [
            (_SCORES[:, :1], 0.1, 0.95),
            (_SCORES, 0.1, 0.95),
            (torch.tensor([[0.25], [0.5], [0.75]]), 0.25, 0.75),
        ],
        {
            "Use the latest score, which is the last column.": lambda s, *rest: thresholds(s[:, :1], *rest),
            "Stop when either test is true. No score is both high and low.": lambda s, *_: s[:, -1] < 0,
            "A score that equals a threshold stops too. Use >= and <=.": (
                lambda s, low, high: thresholds(s, low - 1e-3, high + 1e-3)
            ),
        },
        on_cpu=True,
    ),
    "first_stop": Exercise(
        first_stop,
        [(_ANSWERS, 3, 10), (_ANSWERS, 2, 7)],
        {
            "A roll-out that is never stopped goes on to the limit.": lambda a, every, _: first_stop(
                a, every, 0
            ),
            "That counts questions. There are `every` tokens between two of them.": lambda a, _, limit: (
                first_stop(a, 1, limit)
            ),
        },
        on_cpu=True,
    ),
    "price": Exercise(
        price,
        [(torch.tensor([0, 3, 9, 10]), 3), (torch.tensor([0, 1, 5]), 1)],
        {
            "Even a roll-out of no tokens has had one score.": lambda t, every: price(t, every) - 1,
            "Round up: 10 tokens have scores at 0, 3, 6, 9 and 10.": lambda t, every: t + t // every + 1,
        },
        on_cpu=True,
    ),
    "good_leader": Exercise(
        good_leader,
        [(_VISITS, _VALUE, 10, 0.9)],
        {
            "The leader is the most visited child, and not the one with the highest value.": (
                lambda n, value, least, level: (n.sum(1) >= least) & (value.amax(1) > level)
            ),
            "Count the simulations of all the children, and not only the leader's.": (
                lambda n, value, least, level: (n.amax(1) >= least) & good_leader(n, value, 0, level)
            ),
        },
    ),
}
