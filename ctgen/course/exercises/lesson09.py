"""Lesson 09."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ctgen.course.exercises.exercise import Exercise
from ctgen.guides.tempered import temper


def sharpen(probs: Tensor, factor: float) -> Tensor:
    return temper(probs.log(), 1 / factor).exp()


def gains(outcomes: Callable[[int], np.ndarray], lengths: Sequence[int]) -> np.ndarray:
    rows = np.array([outcomes(length) for length in lengths])
    return rows - rows[0]


def _outcomes(length: int) -> np.ndarray:
    return np.array([0.5, 0.25, 1.0, 0.0]) ** (1 / (1 + length))


def flip_test(differences: np.ndarray, signs: np.ndarray) -> float:
    return float((abs((signs * differences).mean(1)) >= abs(differences.mean()) - 1e-12).mean())


def frontier(accuracy: np.ndarray, cost: np.ndarray) -> np.ndarray:
    no_worse = (accuracy >= accuracy[:, None]) & (cost <= cost[:, None])
    return np.asarray(~(no_worse & ~no_worse.T).any(1))


_SIGNS = np.array([[1 - 2 * (row >> bit & 1) for bit in range(5)] for row in range(32)])

EXERCISES = {
    "gains": Exercise(
        gains,
        [(_outcomes, [0, 3]), (_outcomes, [0, 3, 10])],
        {
            "Keep each prompt's own gain: the test needs the pairs.": lambda o, k: gains(o, k).mean(1),
            "Subtract each prompt's own baseline, not the mean of all.": (
                lambda o, k: np.array([o(length) - o(k[0]).mean() for length in k])
            ),
            "The sign is reversed: a gain is the roll-out minus the baseline.": lambda o, k: -gains(o, k),
        },
    ),
    "flip_test": Exercise(
        flip_test,
        [(np.array([1.0, 1, 0, 1, -1]), _SIGNS), (np.array([-0.5, -2, 0.25, -1, -4]), _SIGNS)],
        {
            "That is one-sided. Compare absolute values.": lambda d, s: ((s * d).mean(1) >= d.mean()).mean(),
            "Adding 1 above and below is a common variant. Here, return the plain share.": (
                lambda d, s: (len(s) * flip_test(d, s) + 1) / (len(s) + 1)
            ),
            "A flip that ties with the observed mean counts too. Use >=.": (
                lambda d, s: (abs((s * d).mean(1)) > abs(d.mean())).mean()
            ),
        },
    ),
    "sharpen": Exercise(
        sharpen,
        [(torch.tensor([[0.6, 0.4]]), 2), (torch.tensor([[0.2, 0.5, 0.3], [0.9, 0.05, 0.05]]), 4)],
        {
            "Each row must sum to 1 again.": lambda p, factor: p**factor,
            "That softens the guide. Multiply the logits by the factor.": lambda p, f: sharpen(p, 1 / f),
            "You multiplied the probabilities. Take their logs first.": lambda p, f: (p * f).softmax(1),
        },
    ),
    "frontier": Exercise(
        frontier,
        [(np.array([0.5, 0.9, 0.7, 0.9, 0.8]), np.array([1.0, 8, 9, 12, 3]))],
        {
            "A lower cost is better.": lambda accuracy, cost: frontier(accuracy, -cost),
            "A rival that ties on one measure and wins on the other also beats a method.": (
                lambda a, c: ~((a > a[:, None]) & (c < c[:, None])).any(1)
            ),
            "Every method beats itself here. A rival must be better on at least one measure.": (
                lambda a, c: ~((a >= a[:, None]) & (c <= c[:, None])).any(1)
            ),
        },
    ),
}
