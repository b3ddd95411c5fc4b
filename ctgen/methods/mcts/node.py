"""A search tree as plain Python objects: what the textbook search builds, and what any search returns."""

from __future__ import annotations

from dataclasses import dataclass, field

from ctgen.methods.mcts.tree import Tree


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


def as_nodes(tree: Tree, row: int, last_token: int) -> Node:
    """One row of the engine's arrays, as the objects that the textbook search would have built."""
    fields = (tree.visits, tree.value_sum, tree.child, tree.child_token, tree.prior)
    visits, value_sum, child, child_token, prior = (field[row].tolist() for field in fields)
    column = int(tree.root[row])
    root = Node(last_token, 1.0, int(visits[column]), value_sum[column])
    waiting = [(column, root)]
    while waiting:
        column, node = waiting.pop()
        if not any(visits[c] for c in child[column]):
            continue
        for c, token, p in zip(child[column], child_token[column], prior[column], strict=True):
            if p:
                node.children.append(Node(token, p, int(visits[c]), value_sum[c]))
            if visits[c]:
                waiting.append((c, node.children[-1]))
    return root
