"""A search tree as plain Python objects: what the textbook search builds, and what any search returns."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Node:
    token: int
    prior: float  # the LM's probability of `token` after the parent's text
    visits: int = 0
    value_sum: float = 0.0
    children: list[Node] = field(default_factory=list, repr=False)  # likeliest first; empty until expanded

    @property
    def value(self) -> float:
        """The mean score of the simulations that came through here, or 0 before the first."""
        return self.value_sum / self.visits if self.visits else 0.0

    def most_visited(self) -> Node:
        """Ties go to the lowest token id."""
        return max(self.children, key=lambda child: (child.visits, -child.token))
