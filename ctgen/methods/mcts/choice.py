"""The end of one search: when its token is decided, which it is, and what the next search keeps."""

import torch
from torch import Tensor

from ctgen.methods.mcts.rules import Roots
from ctgen.methods.mcts.tree import NONE, Tree, follow, free


def root_visits(tree: Tree, b: Tensor) -> Tensor:
    """The visits of each root's children: [b, K]."""
    return tree.visits[b[:, None], tree.child[b, tree.root[b]]]


def as_roots(tree: Tree, b: Tensor) -> Roots:
    """What a budget rule is shown."""
    root, visits = tree.root[b], root_visits(tree, b)
    value = tree.value_sum[b[:, None], tree.child[b, root]] / visits.clamp(min=1)
    return Roots(tree.prior[b, root].float(), visits.long(), value.float(), tree.remaining[b])


def lead_is_safe(visits: Tensor, left: Tensor) -> Tensor:
    """[b, K], [b] -> [b]: no other child could draw level with the most visited in the simulations left."""
    first, leader = visits.max(1, keepdim=True)
    second = visits.scatter(1, leader, 0).amax(1)
    return first[:, 0] - second > left


def most_visited(tree: Tree, b: Tensor) -> Tensor:
    """[b]: which of the root's K children has the most visits. Ties go to the lowest token id."""
    visits = root_visits(tree, b)
    behind = visits < visits.amax(1, keepdim=True)
    return tree.child_token[b, tree.root[b]].masked_fill(behind, 2**62).argmin(1)


def move_root(tree: Tree, b: Tensor, k: Tensor) -> None:
    """Make child number `k` [b] the root, and free every node that is not below it."""
    root = tree.child[b, tree.root[b], k]
    tree.root[b] = root
    tree.parent[b, root] = torch.full_like(root, NONE)
    tree.depth[b] -= 1
    tree.remaining[b] -= 1
    free(tree, b, follow(tree.parent[b]) != root[:, None])
    # A fresh root has no score of its own, so only those of the children count.
    tree.value_sum[b, root] = tree.value_sum[b[:, None], tree.child[b, root]].sum(1)
