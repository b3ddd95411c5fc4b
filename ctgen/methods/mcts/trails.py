"""Roll-outs, kept for the child that will repeat them.

A node's roll-out begins with one of its children, and most new nodes are that very child. The child's own
roll-out is then the rest of its parent's, and one token more. So each node keeps its roll-out, with the
slots in which the models cached it, and hands both on.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ctgen.methods.mcts.tree import Tree
from ctgen.models.texts import Texts


@dataclass(frozen=True)
class Trail:
    """The first `length` of R steps, for each of M roll-outs."""

    length: Tensor  # [M]
    tokens: Tensor  # [M, R]
    log_p: Tensor  # [M, R]  of each token
    entropy: Tensor  # [M, R]  of the distribution that it came from

    @classmethod
    def empty(cls, count: int, steps: int, device: torch.device) -> Trail:
        tokens = torch.zeros(count, steps, dtype=torch.long, device=device)
        return cls(tokens.sum(1), tokens, tokens.float(), tokens.float())


class Trails:
    """A trail and R slots for each node of `tree`. The slots are numbered from `first_slot`."""

    def __init__(self, tree: Tree, steps: int, first_slot: int) -> None:
        self.tree, self.first_slot = tree, first_slot
        self.kept = Trail.empty(len(tree.used), steps, tree.used.device)
        self.slots = torch.zeros_like(self.kept.tokens)

    def clear(self, rows: Tensor) -> None:
        nodes, steps = self.tree.nodes_of(rows), self.slots.shape[1]
        self.kept.length[nodes] = 0
        self.slots[nodes] = (
            self.first_slot + nodes[..., None] * steps + torch.arange(steps, device=rows.device)
        )

    def inherit(self, new: Tensor) -> Trail:
        """What the parents' roll-outs tell of those of the `new` nodes."""
        tree, kept, parents = self.tree, self.kept, self.tree.parent[new]
        follows = (kept.length[parents] > 0) & (kept.tokens[parents, 0] == tree.token[new])
        heirs, givers = new[follows], parents[follows]
        # The heir moves into the roll-out's first slot. Every other slot is swapped, so none has two owners.
        chain = torch.cat([self.slots[givers], tree.slot[heirs, None]], 1)
        self.slots[givers] = self.slots[heirs]
        tree.slot[heirs], self.slots[heirs] = chain[:, 0], chain[:, 1:]
        length = (kept.length[parents] - 1) * follows
        kept.length[givers] = 0
        return Trail(length, *(x[parents].roll(-1, 1) for x in (kept.tokens, kept.log_p, kept.entropy)))

    def with_room(self, texts: Texts, nodes: Tensor) -> Texts:
        """`texts`, which end in `nodes`, with those nodes' slots to grow into."""
        ahead = (texts.positions - texts.lengths[:, None]).clamp(0, self.slots.shape[1] - 1)
        slots = torch.where(texts.mask, texts.slots, self.slots[nodes].gather(1, ahead))
        return Texts(texts.tokens, texts.lengths, slots)

    def keep(self, nodes: Tensor, trail: Trail) -> None:
        for name, values in vars(trail).items():
            getattr(self.kept, name)[nodes] = values
