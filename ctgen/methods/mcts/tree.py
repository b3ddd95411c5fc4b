"""B search trees as one record of arrays, with a row for each prompt and a column for each node.

A row has M columns, a node K children and a text room for T tokens. In every function of the search, `b`
holds the numbers of the rows at work, and a shape such as [b, K] has one line for each of them.

A pointer is a column number, and `NONE` (-1) points to the last column, which stays empty. So a child that
does not exist yet has no visits, and needs no special case.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ctgen.backend.devices import precise
from ctgen.models.ending import would_end
from ctgen.models.lm import LanguageModel
from ctgen.models.origin import Origin
from ctgen.models.texts import Texts

NONE = -1


@dataclass(frozen=True)
class Tree:
    root: Tensor  # [B]  the node whose text is the prompt and the tokens chosen so far
    target: Tensor  # [B]  the label to steer towards
    seed: Tensor  # [B]
    limit: Tensor  # [B]  the length at which a text ends, prompt included

    parent: Tensor  # [B, M]
    visits: Tensor  # [B, M]
    value_sum: Tensor  # [B, M]  the sum of the scores that were backed up through the node
    best: Tensor  # [B, M]  which of its K children the selection rule prefers
    step: Tensor  # [B, M]  the column of that child
    ends: Tensor  # [B, M]  the text is finished here
    expanded: Tensor  # [B, M]  its children are listed
    log_guide: Tensor  # [B, M]  log p(target | its text and roll-out)
    log_path: Tensor  # [B, M]  the log-likelihood of its text, after the prompt
    log_rollout: Tensor  # [B, M]  the log-likelihood of its roll-out

    child: Tensor  # [B, M, K]  the column of each child, likeliest first
    child_token: Tensor  # [B, M, K]
    prior: Tensor  # [B, M, K]

    tokens: Tensor  # [B, M, T]  the node's whole text
    lengths: Tensor  # [B, M]  the length of that text; 0 in a free column
    slots: Tensor  # [B, M, T]  where the models cache each of its tokens
    own_slot: Tensor  # [B, M]  the slot that a new node in this column takes for its last token

    first_value: Tensor | None = None  # [B, M, K]  what an unvisited child is worth, if that is not 0
    origin: Origin | None = None  # of each row's prompt, if the job has one


def new_trees(B: int, M: int, K: int, T: int, device: torch.device) -> Tree:
    """Trees with every column free. They use the slots below B · (T + M)."""
    real = precise(device)

    def table(*shape: int, fill: int = 0, dtype: torch.dtype = torch.long) -> Tensor:
        """[B, *shape]"""
        return torch.full((B, *shape), fill, dtype=dtype, device=device)

    return Tree(
        origin=None,
        **{name: table() for name in ("root", "target", "seed", "limit")},
        **{name: table(M, fill=NONE) for name in ("parent", "step")},
        **{name: table(M) for name in ("best", "lengths", "own_slot")},
        **{name: table(M, dtype=torch.bool) for name in ("ends", "expanded")},
        **{name: table(M, dtype=real) for name in ("visits", "value_sum")},
        **{name: table(M, dtype=real) for name in ("log_guide", "log_path", "log_rollout")},
        child=table(M, K, fill=NONE),
        child_token=table(M, K),
        prior=table(M, K, dtype=real),
        tokens=table(M, T),
        slots=table(M, T),
    )


def texts_of(tree: Tree, b: Tensor, node: Tensor, more: Tensor | int = 0) -> Texts:
    """The text of one node in each row, with `more` tokens of its roll-out."""
    return Texts(
        tree.tokens[b, node],
        tree.lengths[b, node] + more,
        tree.slots[b, node],
        tree.origin and tree.origin[b],
    )


def ends_at(tree: Tree, b: Tensor, node: Tensor, more: Tensor, token: Tensor, lm: LanguageModel) -> Tensor:
    """[b]: `token` would end the text of the node and `more` tokens of its roll-out."""
    return would_end(lm, texts_of(tree, b, node, more), token) if tree.origin else lm.is_end(token)


def depth_of(tree: Tree, b: Tensor, node: Tensor) -> Tensor:
    """[b]: 0 for the root, 1 for its children."""
    return tree.lengths[b, node] - tree.lengths[b, tree.root[b]]


def simulations_left(tree: Tree, b: Tensor, iterations: int) -> Tensor:
    """[b]: how many more simulations make a full search. The root's first visit only created it."""
    return iterations - (tree.visits[b, tree.root[b]] - 1)


def free(tree: Tree, b: Tensor, columns: Tensor) -> None:
    """Empty the `columns` [b, M] that are true, so that new nodes can use them."""
    for field in (tree.lengths, tree.visits, tree.value_sum, tree.best, tree.expanded):
        field[b] = field[b].masked_fill(columns, 0)
    tree.step[b] = tree.step[b].masked_fill(columns, NONE)


def plant(tree: Tree, b: Tensor, prompts: Texts) -> None:
    """Replace the trees of the rows `b` by roots that hold `prompts`.

    Each row has a slot for each of the T places in its text, and then one for each of its M columns.
    """
    B, M, T = tree.tokens.shape
    free(tree, b, tree.lengths[b] > 0)
    tree.own_slot[b] = B * T + b[:, None] * M + torch.arange(M, device=b.device)
    tree.root[b], tree.visits[b, 0], tree.log_path[b, 0], tree.ends[b, 0] = 0, 1, 0, False
    tree.parent[b, 0], tree.child[b, 0] = NONE, NONE
    tree.tokens[b, 0], tree.lengths[b, 0] = prompts.tokens, prompts.lengths
    tree.slots[b, 0] = b[:, None] * T + prompts.positions
    if tree.origin and prompts.origin:
        tree.origin.facts[b] = prompts.origin.facts


def add_child(tree: Tree, b: Tensor, parent: Tensor, k: Tensor, new: Tensor, lm: LanguageModel) -> None:
    """Make child number `k` of `parent` a node, in the free column `new`. All four are [b]."""
    token = tree.child_token[b, parent, k]
    before = texts_of(tree, b, parent)
    texts = before.append(token, tree.own_slot[b, new])
    tree.tokens[b, new], tree.lengths[b, new], tree.slots[b, new] = texts.tokens, texts.lengths, texts.slots
    tree.ends[b, new] = would_end(lm, before, token) | (texts.lengths == tree.limit[b])
    tree.log_path[b, new] = tree.log_path[b, parent] + tree.prior[b, parent, k].log()
    tree.child[b, new] = tree.child.new_full((), NONE)
    tree.parent[b, new], tree.child[b, parent, k] = parent, new
