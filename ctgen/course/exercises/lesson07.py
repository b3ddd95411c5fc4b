"""Lesson 07."""

import math
import random
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from ctgen.course.exercises.exercise import Exercise
from ctgen.methods.mcts.node import Node
from ctgen.methods.mcts.selection import Children, puct, puct_scores
from ctgen.models.toy import ToyLM

Tokens = list[int]


def puct_score(child: Node, total: int, c_puct: float) -> float:
    """Through the library's rule, with one sibling that holds the other visits."""
    rows = [[child.prior, 0], [child.visits, total - 1 - child.visits], [child.value, 0], [0, 0], [0, 0]]
    return puct(Children(*torch.tensor(rows, dtype=torch.float64)[:, None]), c_puct)[0, 0].item()


def expand(probs: list[float], k: int) -> list[Node]:
    best = sorted(range(len(probs)), key=lambda token: -probs[token])[:k]
    return [Node(token, probs[token]) for token in best if probs[token]]


def _renormalised(probs: list[float], k: int) -> list[Node]:
    children = expand(probs, k)
    return [Node(child.token, child.prior / sum(c.prior for c in children)) for child in children]


def roll_out(
    text: Tokens, steps: int, next_probs: Callable[[Tokens], list[float]], ends: Callable[[Tokens], bool]
) -> Tokens:
    while steps and not ends(text):
        text, steps = [*text, expand(next_probs(text), 1)[0].token], steps - 1
    return text


def back_up(path: list[Node], score: float, start: int = 0, keep: float = 1.0) -> None:
    for node in path[start:]:
        node.visits, node.value_sum = node.visits + 1, keep * node.value_sum + score


def _ends(text: Tokens) -> bool:
    return len(text) >= 5


_NEXT_PROBS = ToyLM.random(4, seed=1).next_probs


def search(
    text: Tokens, problem: Any, simulations: int, c_puct: float, rollout: int, eager: bool = False
) -> Node:
    root = Node(text[-1], prior=1.0, visits=1)
    for _ in range(simulations):
        path, tokens = [root], text
        while (node := path[-1]).visits and not problem.ends(tokens):
            node.children = node.children or expand(problem.next_probs(tokens), 50)
            prior, visits, value = torch.tensor(
                [(c.prior, c.visits, c.value) for c in node.children], dtype=torch.float64
            ).T
            path.append(node.children[int(puct_scores(value, visits, prior, c_puct).argmax())])
            tokens = [*tokens, path[-1].token]
        if eager and not problem.ends(tokens):
            node.children = expand(problem.next_probs(tokens), 50)
        back_up(path, problem.score(roll_out(tokens, rollout, problem.next_probs, problem.ends)))
    return root


def ppl_mcts(
    text: Tokens, problem: Any, simulations: int, c_puct: float, rollout: int, by_value: bool = False
) -> Tokens:
    while not problem.ends(text):
        root = search(text, problem, simulations, c_puct, rollout)
        child = max(root.children, key=lambda each: each.value) if by_value else root.most_visited()
        text = [*text, child.token]
    return text


def _score(text: Tokens) -> float:
    return random.Random(str(text)).random()


_PROBLEM = SimpleNamespace(next_probs=_NEXT_PROBS, score=_score, ends=_ends)
_SEARCHES = [
    ([2], _PROBLEM, 3, 3.0, 2),
    ([1, 3], _PROBLEM, 25, 1.0, 1),
    ([3], _PROBLEM, 12, 3.0, 0),
    ([4], _PROBLEM, 8, 5.0, 3),
]


EXERCISES = {
    "puct_score": Exercise(
        puct_score,
        [(Node(1, 0.3, 4, 2.0), 9, 3.0), (Node(2, 0.1, 2, 1.8), 16, 1.0), (Node(3, 0.2), 4, 2.0)],
        {
            "You divided by n, not 1 + n.": (
                lambda x, total, c: x.value + c * x.prior * math.sqrt(total) / max(1, x.visits)
            ),
            "You used the sum of the scores. Use their mean.": (
                lambda x, total, c: puct_score(x, total, c) - x.value + x.value_sum
            ),
            "The square root of N is missing.": lambda x, total, c: puct_score(x, total**2, c),
        },
    ),
    "expand": Exercise(
        expand,
        [([0.1, 0.5, 0.15, 0.25], 2), ([0.0, 0.4, 0.0, 0.6], 3)],
        {
            "You renormalised the priors. PPL-MCTS leaves them as the LM gave them.": _renormalised,
            "A token of probability 0 must not become a child.": (
                lambda probs, k: expand([p or 1e-30 for p in probs], k)
            ),
            "Put the likeliest child first.": lambda probs, k: expand(probs, k)[::-1],
        },
    ),
    "roll_out": Exercise(
        roll_out,
        [
            (text, steps, _NEXT_PROBS, _ends)
            for text, steps in (([2], 3), ([1, 3], 2), ([2] * 4, 3), ([1], 0))
        ],
        {
            "Every token came from the first distribution. Ask the LM again after each token.": (
                lambda text, steps, next_probs, ends: roll_out(text, steps, lambda _: next_probs(text), ends)
            ),
            "You wrote past the end of the text. Ask `ends` before each token.": (
                lambda text, steps, next_probs, ends: roll_out(text, steps, next_probs, lambda _: False)
            ),
        },
    ),
    "back_up": Exercise(
        back_up,
        [([Node(1, 1.0, 3, 1.0), Node(2, 0.5, 1, 0.25), Node(3, 0.2)], 0.5)],
        {
            "Only the leaf changed. Every node on the path gets the score.": partial(back_up, start=-1),
            "You replaced the sum of scores. Add to it.": partial(back_up, keep=0.0),
        },
        in_place=True,
    ),
    "search": Exercise(
        search,
        _SEARCHES,
        {
            "Score the text after its roll-out, and not before.": lambda text, p, n, c, _: search(
                text, p, n, c, 0
            ),
            "Expand a node only when a later simulation passes through it.": partial(search, eager=True),
        },
    ),
    "ppl_mcts": Exercise(
        ppl_mcts,
        _SEARCHES,
        {
            "Write the most visited child, and not the one with the highest value.": partial(
                ppl_mcts, by_value=True
            ),
            "Return the whole text, with the prompt.": lambda text, *x: ppl_mcts(text, *x)[len(text) :],
        },
    ),
}
