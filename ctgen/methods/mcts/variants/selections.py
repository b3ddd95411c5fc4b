"""Selection rules from after the paper. Each goes in `select=`, and is written as a student's would be."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ctgen.errors import check_count, check_number
from ctgen.methods.mcts.selection import Children, puct


def completed_values(children: Children) -> Tensor:
    """An unvisited child is taken to be as good as its parent, where PUCT takes it to be worthless."""
    return children.value.where(children.visits > 0, children.parent_value)


def optimistic_puct(children: Children, c_puct: float) -> Tensor:
    """PUCT on completed values, as in PPO-MCTS (Liu et al. 2024)."""
    return puct(replace(children, value=completed_values(children)), c_puct)


@dataclass(frozen=True)
class Tilted:
    """Share the visits as prior · odds^(1 / c_puct) does: always go to the child furthest behind its share.

    This is the inner rule of Gumbel MuZero (Danihelka et al. 2022), on the log-odds of the values. Between
    0.9 and 0.98 PUCT sees little to gain, and this rule sees more than between 0.5 and 0.8.
    Above `content`, all values count as equal, so the LM decides.
    """

    content: float = 0.98

    def __post_init__(self) -> None:
        check_number("content", self.content, 0.5, 1)

    def logits(self, children: Children, c_puct: float) -> Tensor:
        """[M, K]: the log of each child's share, not normalised."""
        log_odds = completed_values(children).clamp(max=self.content).logit(1e-6)
        return children.prior.log() + log_odds / max(c_puct, 1e-6)

    def __call__(self, children: Children, c_puct: float) -> Tensor:
        share = self.logits(children, c_puct).softmax(1)
        return share - children.visits / (1 + children.visits.sum(1, keepdim=True))


@dataclass(frozen=True)
class Halving(Tilted):
    """Sequential halving at the root: visit `width` children equally, drop the worse half, and repeat.

    `iterations` must be that of the search. The last simulation goes to the winner, to break the tie.
    """

    iterations: int = 18
    width: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("iterations", self.iterations)
        check_count("width", self.width, 2)

    def schedule(self) -> list[int]:
        """For each simulation, the visits that its child must have had so far."""
        rounds, left, level = math.ceil(math.log2(self.width)), self.width, 0
        wanted: list[int] = []
        while len(wanted) < self.iterations - 1:
            for _ in range(max(1, self.iterations // (rounds * left))):
                wanted, level = [*wanted, *[level] * left], level + 1
            left = max(2, left // 2)
        wanted = wanted[: self.iterations - 1]
        return [*wanted, max(wanted, default=-1) + 1]

    def __call__(self, children: Children, c_puct: float) -> Tensor:
        done = children.visits.sum(1, keepdim=True).long().clamp(max=self.iterations - 1)
        off_schedule = (children.visits - children.visits.new_tensor(self.schedule())[done]).abs()
        at_root = self.logits(children, c_puct).softmax(1) - 2 * off_schedule
        return torch.where(children.depth == 0, at_root, super().__call__(children, c_puct))
