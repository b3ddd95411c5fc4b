"""The end of one search: when its token is decided, which it is, and what the next search keeps."""

import torch
from torch import Tensor

from ctgen.methods.mcts.budget import BudgetRule, Roots
from ctgen.methods.mcts.settings import SearchSettings
from ctgen.methods.mcts.shortcuts.doubling import follow
from ctgen.methods.mcts.simulation import reconsider
from ctgen.methods.mcts.stopping import ask
from ctgen.methods.mcts.tree import NONE, Tree, free


def root_visits(tree: Tree, b: Tensor) -> Tensor:
    """The visits of each root's children: [b, K]."""
    return tree.visits[b[:, None], tree.child[b, tree.root[b]]]


def lead_is_safe(visits: Tensor, left: Tensor) -> Tensor:
    """[b, K], [b] -> [b]: no other child could draw level with the most visited in the simulations left."""
    first, leader = visits.max(1, keepdim=True)
    second = visits.scatter(1, leader, 0).amax(1)
    return first[:, 0] - second > left


def has_enough(tree: Tree, b: Tensor, undecided: Tensor, rule: BudgetRule) -> Tensor:
    """[b]: a budget rule's answer. It is shown those `undecided` [b] searches that have had a simulation."""
    enough = undecided & (tree.visits[b, tree.root[b]] > 1) & ~tree.ends[b, tree.root[b]]
    if len(i := enough.nonzero()[:, 0]):
        b, root = b[i], tree.root[b[i]]
        visits, value_sum = root_visits(tree, b), tree.value_sum[b[:, None], tree.child[b, root]]
        remaining, value = tree.limit[b] - tree.lengths[b, root], value_sum / visits.clamp(min=1)
        roots = Roots(tree.prior[b, root].float(), visits.long(), value.float(), remaining)
        enough[i] = ask(rule, roots, "budget")
    return enough


class MostVisited:
    """The paper's choice: the root's most visited child."""

    def is_decided(self, tree: Tree, b: Tensor, left: Tensor) -> Tensor:
        """[b]: the `left` [b] simulations that remain could not change the choice."""
        return lead_is_safe(root_visits(tree, b), left)

    def choose(self, tree: Tree, b: Tensor) -> Tensor:
        """[b]: which of the root's K children wins. Ties go to the lowest token id."""
        visits = root_visits(tree, b)
        behind = visits < visits.amax(1, keepdim=True)
        return tree.child_token[b, tree.root[b]].masked_fill(behind, 2**62).argmin(1)


def move_root(tree: Tree, b: Tensor, k: Tensor) -> None:
    """Make child number `k` [b] the root, and free every node that is not below it."""
    root = tree.root[b] = tree.child[b, tree.root[b], k]
    tree.parent[b, root] = torch.full_like(root, NONE)
    free(tree, b, follow(tree.parent[b]) != root[:, None])
    # The text keeps the root's slot for good. The column gets the row's slot for that place in exchange.
    tree.own_slot[b, root] = b * tree.tokens.shape[2] + tree.lengths[b, root] - 1


def keep_visits(tree: Tree, b: Tensor) -> None:
    """Go on from the new root's subtree. Its own score is dropped, since a fresh root has none."""
    root = tree.root[b]
    tree.value_sum[b, root] = tree.value_sum[b[:, None], tree.child[b, root]].sum(1)


def forget_visits(tree: Tree, b: Tensor, settings: SearchSettings) -> None:
    """Count afresh from the new root, but keep the models' outputs for the nodes of the last search."""
    free(tree, b, tree.visits[b] == 0)
    child = tree.child[b]  # [b, M, K]
    tree.child[b] = child.masked_fill(tree.lengths[b[:, None, None], child] == 0, NONE)
    tree.visits.index_fill_(0, b, 0)
    tree.value_sum.index_fill_(0, b, 0)
    tree.step.index_fill_(0, b, NONE)
    tree.visits[b, tree.root[b]] += 1
    b = b[tree.expanded[b, tree.root[b]]]
    reconsider(tree, b, tree.root[b], settings)
