"""How many simulations a token gets. A budget rule can end a search before its `iterations` are used."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Roots:
    """M searches under way, each with one simulation or more. The K children come likeliest first.

    The engine starts each search from the subtree of the last token, so it never asks about the simulations
    that this subtree holds already. The textbook search starts afresh, and may therefore stop sooner.
    """

    prior: Tensor  # [M, K]
    visits: Tensor  # [M, K]
    value: Tensor  # [M, K]  the mean of each child's scores, or 0 if it has none
    remaining: Tensor  # [M]  tokens left before the length limit, with the one that is being chosen

    @property
    def simulations(self) -> Tensor:
        """[M]: the simulations so far."""
        return self.visits.sum(1)

    @property
    def leader_value(self) -> Tensor:
        """[M]: the value of the most visited child."""
        return self.value.gather(1, self.visits.argmax(1, keepdim=True))[:, 0]


BudgetRule = Callable[[Roots], Tensor]  # [M] booleans, true to choose the token now
