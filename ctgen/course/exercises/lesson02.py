"""Lesson 02. A text is a tuple of words here."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from ctgen.course.exercises.exercise import Exercise
from ctgen.methods.fudge import reweigh
from ctgen.models.toy import END, ToyLM, bayes

Words = tuple[str, ...]
Table = Mapping[Words, float]
NextWord = Callable[[Words], Mapping[str, float]]


def _steps(next_word: NextWord, prompt: Words, words: Words) -> list[float]:
    return [next_word(prompt + words[:i])[word] for i, word in enumerate(words)]


def probability(next_word: NextWord, prompt: Words, words: Words) -> float:
    return math.prod(_steps(next_word, prompt, words))


def _below(prefix: Words, prior: Table) -> list[Words]:
    return [x for x in prior if x[: len(prefix)] == prefix]


def _joint(prefix: Words, prior: Table, verdict: Table) -> float:
    return sum(prior[x] * verdict[x] for x in _below(prefix, prior))


def prefix_value(prefix: Words, prior: Table, verdict: Table) -> float:
    return _joint(prefix, prior, verdict) / sum(prior[x] for x in _below(prefix, prior))


def fudge_step(probs: Tensor, values: Tensor, weight: float) -> Tensor:
    return reweigh(probs.log(), values.log(), weight).softmax(0) if weight else probs / probs.sum()


_NEXT_WORD = ToyLM.random(3, seed=0).next_word
_PRIOR = {("a", "b"): 0.5, ("a", "c"): 0.1, ("b", "a"): 0.4}
_VERDICT = {("a", "b"): 0.2, ("a", "c"): 0.9, ("b", "a"): 0.6}

EXERCISES = {
    "probability": Exercise(
        probability,
        [(_NEXT_WORD, ("a",), ("b", END)), (_NEXT_WORD, ("c", "a"), ("a", "b", "c"))],
        {
            "You added the words' probabilities. Multiply them.": lambda *x: sum(_steps(*x)),
            "Every word got the prompt alone as its context. Give it the earlier words too.": (
                lambda next_word, prompt, words: math.prod(next_word(prompt)[word] for word in words)
            ),
        },
    ),
    "posterior": Exercise(
        bayes,
        [(_PRIOR, _VERDICT), (_PRIOR, dict(reversed(_PRIOR.items())))],
        {
            "These do not sum to 1. Divide by the evidence, p(c).": lambda p, v: {x: p[x] * v[x] for x in p},
            "You left out the prior, so a rare text counts as much as a common one.": (
                lambda p, v: bayes(dict.fromkeys(p, 1.0), v)
            ),
        },
    ),
    "prefix_value": Exercise(
        prefix_value,
        [(prefix, _PRIOR, _VERDICT) for prefix in (("a",), ("b",), ("a", "c"), ())],
        {
            "That is the joint probability. Divide by the probability of the prefix.": _joint,
            "You took a plain mean. Weigh each ending by its probability.": (
                lambda prefix, p, v: prefix_value(prefix, dict.fromkeys(p, 1.0), v)
            ),
            "That is the best ending's score. Average over all the endings.": (
                lambda prefix, p, v: max(v[x] for x in _below(prefix, p))
            ),
        },
    ),
    "fudge_step": Exercise(
        fudge_step,
        [(torch.tensor([0.5, 0.3, 0.2]), torch.tensor([0.1, 0.4, 0.9]), weight) for weight in (1.0, 3.0)],
        {
            "These do not sum to 1. Normalise.": lambda p, o, w: p * o**w,
            "The weight has no effect. It is an exponent, not a factor.": lambda p, o, w: fudge_step(p, o, 1),
            "The weight belongs on the values alone.": lambda p, o, w: fudge_step(p**w, o, w),
        },
    ),
}
