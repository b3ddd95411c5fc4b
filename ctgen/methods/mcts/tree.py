"""B search trees as one record of arrays, with a row for each prompt and a column for each node.

A row has M columns, and a node has K children. In every function of the search, `b` holds the numbers of
the rows at work, and a shape such as [b, K] has one line for each of them.

A pointer is a column number, and `NONE` (-1) points to the last column, which stays empty. So a child that
does not exist yet has no visits, and needs no special case.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ctgen.backend.devices import precise

NONE = -1


@dataclass(frozen=True)
class Tree:
    root: Tensor  # [B]  the node whose text is the prompt and the tokens chosen so far
    remaining: Tensor  # [B]  the tokens that may still follow the root

    parent: Tensor  # [B, M]
    depth: Tensor  # [B, M]  0 for the root
    visits: Tensor  # [B, M]  0 in a free column
    value_sum: Tensor  # [B, M]  the sum of the scores that were backed up through the node
    best: Tensor  # [B, M]  which of its K children the selection rule prefers
    step: Tensor  # [B, M]  the column of that child

    child: Tensor  # [B, M, K]  the column of each child, likeliest first
    child_token: Tensor  # [B, M, K]
    prior: Tensor  # [B, M, K]
    first_value: Tensor  # [B, M, K]  what a child is worth before its first visit; 0 in the paper


def new_trees(B: int, M: int, K: int, device: torch.device) -> Tree:
    """Trees with every column free."""
    real = precise(device)

    def table(*shape: int, fill: int = 0, dtype: torch.dtype = torch.long) -> Tensor:
        return torch.full((B, *shape), fill, dtype=dtype, device=device)

    return Tree(
        root=table(),
        remaining=table(),
        parent=table(M, fill=NONE),
        depth=table(M),
        visits=table(M, dtype=real),
        value_sum=table(M, dtype=real),
        best=table(M),
        step=table(M, fill=NONE),
        child=table(M, K, fill=NONE),
        child_token=table(M, K),
        prior=table(M, K, dtype=real),
        first_value=table(M, K, dtype=torch.float32),
    )


def follow(step: Tensor) -> Tensor:
    """For every node, the node at which a walk along `step` meets `NONE` and stops: [b, M] -> [b, M].

    Lesson 08's `descend` asks after each step whether any row is still moving, and on a GPU that makes Python
    wait. But if `jump` leads 4 steps on, then `jump[jump]` leads 8. So log2(M) rounds finish every walk.
    """
    M = step.shape[1]
    jump = torch.where(step == NONE, torch.arange(M, device=step.device), step)
    for _ in range(M.bit_length()):
        jump = jump.gather(1, jump)
    return jump


def free(tree: Tree, b: Tensor, columns: Tensor) -> None:
    """Empty the `columns` [b, M] that are true, so that new nodes can use them."""
    tree.visits[b] = tree.visits[b].masked_fill(columns, 0)
    tree.value_sum[b] = tree.value_sum[b].masked_fill(columns, 0)
    tree.step[b] = tree.step[b].masked_fill(columns, NONE)


def plant(tree: Tree, b: Tensor) -> None:
    """Leave only a fresh root in each tree. Its one visit is that which made it."""
    root = tree.root[b]
    free(tree, b, tree.visits[b] > 0)
    tree.visits[b, root] += 1
    tree.depth[b, root] = torch.zeros_like(root)
    tree.parent[b, root] = torch.full_like(root, NONE)
    tree.child[b, root] = tree.child.new_full((), NONE)


def simulations_left(tree: Tree, b: Tensor, iterations: int) -> Tensor:
    """[b]: how many more simulations make a full search."""
    return iterations - (tree.visits[b, tree.root[b]] - 1)
