"""When to stop a roll-out early. A rule is asked before every token, and answers for each roll-out."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ctgen.errors import CtgenError


@dataclass(frozen=True)
class Rollouts:
    """M roll-outs under way, all `steps` tokens long.

    Everything here follows from the text alone, so a value stays right when its subtree is reused.
    """

    scores: Tensor  # [M, steps + 1]  the guide's probability at the new node, then after each token
    entropy: Tensor  # [M, steps]  of the distribution that each token came from, in nats
    remaining: Tensor  # [M]  tokens left before the length limit

    @property
    def steps(self) -> int:
        return self.entropy.shape[1]


StopRule = Callable[[Rollouts], Tensor]  # [M] booleans, true to stop


def ask(rule: StopRule, rollouts: Rollouts) -> Tensor:
    answer = rule(rollouts)
    if isinstance(answer, bool):
        return torch.full_like(rollouts.remaining, answer, dtype=torch.bool)
    if (
        not isinstance(answer, Tensor)
        or answer.dtype != torch.bool
        or answer.shape != rollouts.remaining.shape
    ):
        raise CtgenError(
            f"a stop rule must return one boolean a roll-out, shape {tuple(rollouts.remaining.shape)}"
        )
    return answer
