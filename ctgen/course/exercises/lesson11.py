"""Lesson 11."""

import numpy as np
import torch

from ctgen.course.exercises.exercise import Exercise
from ctgen.evaluation.statistics import total_variation
from ctgen.methods import smc


def reweigh(weights: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    log_weights, old, new = (torch.as_tensor(x).log() for x in (weights, before, after))
    return smc.reweigh(log_weights, old, new).softmax(0).numpy()


def effective_size(weights: np.ndarray) -> float:
    return smc.effective_size(torch.as_tensor(weights).log()[None]).item()


def without(texts: list[str], letter: str, penalty: float) -> list[float]:
    return [penalty ** text.lower().count(letter) for text in texts]


_WEIGHTS = np.array([0.5, 0.3, 0.2])

EXERCISES = {
    "reweigh": Exercise(
        reweigh,
        [(_WEIGHTS, np.array([0.6, 0.5, 0.2]), np.array([0.05, 0.5, 0.9]))],
        {
            "Divide by the score before, or early scores count again and again.": lambda w, b, a: reweigh(
                w, b**0, a
            ),
            "The new weights must sum to 1.": lambda w, before, after: w * after / before,
            "The ratio is upside down: it is after over before.": lambda w, before, after: reweigh(
                w, after, before
            ),
        },
    ),
    "effective_size": Exercise(
        effective_size,
        [(_WEIGHTS,), (np.array([4.0, 1, 1, 2]),)],
        {
            "That holds only for weights that sum to 1.": lambda w: 1 / (w**2).sum(),
            "Square the sum on top, too.": lambda w: w.sum() / (w**2).sum(),
        },
    ),
    "distance": Exercise(
        total_variation,
        [({"a": 0.5, "b": 0.5}, {"a": 0.8, "b": 0.2}), ({"a": 0.7, "b": 0.3}, {"a": 0.4, "c": 0.6})],
        {
            "Halve the sum: what leaves one text arrives at another.": lambda p, q: 2 * total_variation(p, q),
            "Some texts are only in the second distribution.": lambda p, q: (
                sum(abs(p[x] - q.get(x, 0)) for x in p) / 2
            ),
        },
    ),
    "without": Exercise(
        without,
        [(["a dog", "the tree", "Eggs"], "e", 0.1), (["A cat"], "a", 0.5)],
        {
            "A capital letter counts too.": lambda texts, letter, p: [
                p ** text.count(letter) for text in texts
            ],
            "The penalty is a factor for each slip: raise it to their number.": (
                lambda texts, letter, p: [p * text.lower().count(letter) for text in texts]
            ),
        },
    ),
}
