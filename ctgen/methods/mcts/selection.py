"""Which child a simulation goes to. A rule scores every child, and the highest score wins."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ctgen.errors import CtgenError


@dataclass(frozen=True)
class Children:
    """The K children of each of M nodes, likeliest first."""

    prior: Tensor  # [M, K]
    visits: Tensor  # [M, K]
    value: Tensor  # [M, K]  the mean score; 0 where unvisited, or GeDi's first value
    parent_value: Tensor  # [M, 1]  the mean score of the node itself; 0 at a root with no simulation yet
    depth: Tensor  # [M, 1]  0 at the root


SelectionRule = Callable[[Children, float], Tensor]


def puct_scores(value: Tensor, visits: Tensor, prior: Tensor, c_puct: float) -> Tensor:
    """Equation 1 of the paper: s/n + c_puct · prior · sqrt(N) / (1 + n). All are [..., K]."""
    total = 1 + visits.sum(-1, keepdim=True)
    return value + c_puct * prior * total.sqrt() / (1 + visits)


def puct(children: Children, c_puct: float) -> Tensor:
    """The paper's rule, and the default: a score for each child, [M, K]."""
    return puct_scores(children.value, children.visits, children.prior, c_puct)


def best_child(scores: Tensor, children: Children) -> Tensor:
    """[M]. Ties go to the likelier token, and a token that the LM rules out is never taken."""
    shape = tuple(children.prior.shape)
    if not isinstance(scores, Tensor) or scores.shape != shape:
        raise CtgenError(f"a selection rule must return one score a child, shape {shape}")
    if scores.isnan().any():
        raise CtgenError("the selection rule returned NaN; does it divide by a count of zero?")
    return scores.to(children.prior.dtype).masked_fill(children.prior == 0, float("-inf")).argmax(1)
