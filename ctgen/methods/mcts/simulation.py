"""Three of a simulation's four parts, for many trees at once: select, expand and back up.

No model runs here. The fourth part is in `rollout.py`, and the letters are explained in `tree.py`.
"""

import torch
from torch import Tensor

from ctgen.methods.mcts.selection import Children
from ctgen.methods.mcts.tree import NONE, Tree, follow


def select(tree: Tree, b: Tensor) -> tuple[Tensor, Tensor]:
    """Walk from each root to its preferred child, and on for as long as that child is a node.

    Returns the last node, [b], and a mask of the nodes on the way, [b, M].
    """
    stops = follow(tree.step[b])  # [b, M]  where a walk from each node would stop
    last = stops.gather(1, tree.root[b, None])
    return last[:, 0], stops == last


def expand(tree: Tree, b: Tensor, node: Tensor, tokens: Tensor, log_prior: Tensor, values: Tensor) -> None:
    """List each node's children, from three tensors [b, K]. A child becomes a node only if it is selected."""
    tree.child_token[b, node] = tokens
    tree.prior[b, node] = log_prior.to(tree.prior.dtype).exp()
    tree.first_value[b, node] = values


def grow(tree: Tree, b: Tensor, parent: Tensor) -> Tensor:
    """Make a node of each parent's preferred child, and return its column: [b]."""
    new = tree.visits[b].argmin(1)  # the first free column
    tree.child[b, parent, tree.best[b, parent]] = new
    tree.step[b, parent] = new
    tree.parent[b, new] = parent
    tree.depth[b, new] = tree.depth[b, parent] + 1
    tree.child[b, new] = tree.child.new_full((), NONE)
    return new


def back_up(tree: Tree, b: Tensor, path: Tensor, score: Tensor) -> None:
    """Add a visit and the leaf's `score` [b] to every node of the mask `path` [b, M]."""
    tree.visits[b] += path
    tree.value_sum[b] += path * score[:, None]


def children_of(tree: Tree, b: Tensor, node: Tensor) -> Children:
    """What a selection rule is shown of each node. `b` may name a row more than once."""
    child = tree.child[b, node]  # [b, K]
    visits = tree.visits[b[:, None], child]
    value_sum = tree.value_sum[b[:, None], child]
    value = torch.where(visits > 0, value_sum / visits, tree.first_value[b, node])

    depth = tree.depth[b, node].to(value.dtype)
    scored_visits = tree.visits[b, node] - (depth == 0).long()  # a root's first visit brought no score
    own_value = tree.value_sum[b, node] / scored_visits.clamp(min=1)
    return Children(tree.prior[b, node], visits, value, own_value[:, None], depth[:, None])


def prefer(tree: Tree, b: Tensor, node: Tensor, k: Tensor) -> None:
    """Send the next simulation that comes through each node to its child number `k` [b]."""
    tree.best[b, node] = k
    tree.step[b, node] = tree.child[b, node, k]
