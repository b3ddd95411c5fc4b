"""Lesson 11."""

import numpy as np

from ctgen.course import mocks
from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.exercises.trees import OPENING, parting_of_nodes, toy_problem
from ctgen.course.mocks import Draw
from ctgen.methods.mcts.node import Node


@exercise(
    (" / before", "", "Divide by the score before, or early scores count again and again."),
    (" / weights.sum()", "", "The new weights must sum to 1."),
    ("after / before", "before / after", "The ratio is upside down: it is after over before."),
)
def reweigh(draw: Draw) -> list[Case]:
    return [(np.array([0.5, 0.3, 0.2]), *draw.noise(2, 3).sigmoid().double().numpy())]


@exercise(
    ("weights.sum() ** 2", "1", "That holds only for weights that sum to 1."),
    ("weights.sum() ** 2", "weights.sum()", "Square the sum on top, too."),
)
def effective_size(draw: Draw) -> list[Case]:
    return [(np.array([0.5, 0.3, 0.2]),), (draw.noise(4).double().numpy() + 2,)]


@exercise(
    ("< n / 2", "< 0", "You never resample."),
    ("< n / 2", "< 2 * n", "Resample only when the effective size is below n / 2."),
    ("before = before[parents]", "pass", "A copy takes its parent's last score too."),
    ("    weights = np.ones(n) / n  #", "    pass  #", "After resampling, the weights are equal."),
    ("before = after", "pass", "Each ratio is to the score one token earlier, and not to the prompt's."),
)
def smc(draw: Draw) -> list[Case]:
    lm = mocks.Problem(draw.random(), words=9)
    return [([[1]] * n, lm.extend, lm.scores, mocks.resample, steps) for n, steps in ((3, 2), (6, 3), (8, 7))]


@exercise(
    (" / 2", "", "Halve the sum: what leaves one text arrives at another."),
    ("{*p, *q}", "p", "Some texts are only in the second distribution."),
)
def distance(draw: Draw) -> list[Case]:
    p, q = draw.random(), draw.random()
    return [({"a": 0.5, "b": 0.5}, {"a": 0.8, "b": 0.2}), ({"a": p, "b": 1 - p}, {"a": q, "c": 1 - q})]


@exercise(
    (".lower()", "", "A capital letter counts too."),
    ("penalty **", "penalty *", "The penalty is a factor for each slip: raise it to their number."),
)
def without(draw: Draw) -> list[Case]:
    drawn = ["".join(draw.choices("aAbc ", k=7)) for _ in range(3)]
    return [(["a dog", "the tree", "Eggs"], "e", 0.1), (drawn, "a", 0.5)]


@exercise(
    ("else parent_value", "else 0.0", "An unvisited child takes its parent's value, and not 0."),
    ("** (1 / c_puct)", "** c_puct", "The exponent is 1 / c_puct."),
    ("0.98)", "1 - 1e-6)", "Values above 0.98 count as 0.98."),
    ("total = 1 + ", "total = 1e-9 + ", "N is 1 plus the visits of the children."),
)
def lags(draw: Draw) -> list[Case]:
    children = [
        Node(1, 0.5, 2, 2 * draw.random()),
        Node(2, 0.3, 1, 0.995),
        Node(3, 0.1),
        Node(4, 0.1, 1, 0.0),
    ]
    return [(children, draw.uniform(0.5, 0.9), c_puct) for c_puct in (2.0, 0.5)]


@exercise(
    ("node.visits - (node is root)", "node.visits", "The root's first visit brought no score. Leave it out."),
    (
        "lags(node.children, value,",
        "lags(node.children, root.value,",
        "Pass the value of the node that you are leaving.",
    ),
    ("max(behind)", "min(behind)", "Go to the child with the largest lag."),
    locate=parting_of_nodes,
)
def plus_search(draw: Draw) -> list[Case]:
    runs = [
        (OPENING, toy_problem(), 14, 0.5),
        ([2], mocks.Problem(draw.random(), words=4), 14, draw.uniform(1, 2)),
    ]
    return [(text, problem, n + 1, c_puct) for text, problem, most, c_puct in runs for n in range(most)]


@exercise(
    ("<= budget", "> budget", "Take a step only if the divergence stays within the budget."),
    (
        "log_steered.exp() * (log_steered - log_p)",
        "log_p.exp() * (log_p - log_steered)",
        "The KL divergence is reversed.",
    ),
    (".log_softmax(0)", "", "Normalise the steered distribution before you measure it."),
)
def affordable_weight(draw: Draw) -> list[Case]:
    return [(draw.noise(6).log_softmax(0), draw.noise(6) * scale - 1, 0.5) for scale in (0.4, 0.1, 0.001)]
