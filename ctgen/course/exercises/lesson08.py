"""Lesson 08."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ctgen.course.exercises.exercise import Exercise
from ctgen.methods.mcts.choice import lead_is_safe
from ctgen.methods.mcts.selection import Children, puct
from ctgen.models.texts import Texts


def puct_scores(value_sum: Tensor, visits: Tensor, prior: Tensor, c_puct: float) -> Tensor:
    p, n, value = (x.flatten(0, -2) for x in (prior, visits, value_sum / visits.clamp(min=1)))
    unused = torch.zeros_like(p[:, :1])
    return puct(Children(p, n, value, unused, unused), c_puct).view_as(prior)


def _with_total(value_sum: Tensor, visits: Tensor, prior: Tensor, c_puct: float, total: Tensor) -> Tensor:
    return value_sum / visits.clamp(min=1) + c_puct * prior * total.sqrt() / (1 + visits)


def descend(step: Tensor, root: Tensor, until_first_stop: bool = False) -> Tensor:
    node = root
    while True:
        below = step.gather(1, node[:, None])[:, 0]
        if (below < 0).any() if until_first_stop else (below < 0).all():
            return node
        node = torch.where(below < 0, node, below)


def on_path(parent: Tensor, leaf: Tensor) -> Tensor:
    places = torch.arange(parent.shape[1], device=parent.device)
    marked, node = torch.zeros_like(parent, dtype=torch.bool), leaf[:, None]
    while (node >= 0).any():
        marked |= places == node
        node = torch.where(node < 0, node, parent.gather(1, node.clamp(min=0)))
    return marked


def _overrun(parent: Tensor, leaf: Tensor) -> Tensor:
    marked = on_path(parent, leaf)
    marked[:, -1] = marked.sum(1) < marked.sum(1).max()
    return marked


def child_slots(slots: Tensor, lengths: Tensor, new: Tensor) -> Tensor:
    return Texts(slots, lengths, slots).append(new, slots=new).slots


def roll_out_all(
    tokens: Tensor, lengths: Tensor, room: Tensor, next_tokens: Any, is_end: Any
) -> tuple[Tensor, Tensor]:
    tokens, lengths, room = tokens.clone(), lengths.clone(), room.clone()
    while len(rows := (room > 0).nonzero()[:, 0]):
        new = tokens[rows, lengths[rows]] = next_tokens(rows, tokens[rows], lengths[rows])
        lengths[rows] += 1
        room[rows] = (room[rows] - 1) * ~is_end(new)
    return tokens, lengths


def _next_tokens(rows: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
    return (tokens.gather(1, lengths[:, None] - 1)[:, 0] + 1 + rows) % 7


def _is_end(tokens: Tensor) -> Tensor:
    return tokens == 0


def simulate(tree: Any, active: Tensor, new: int, slip: str = "") -> None:
    active = active | (slip == "every row")
    rows = torch.arange(len(active), device=active.device)
    visits, value_sum = (table[rows[:, None, None], tree.child] for table in (tree.visits, tree.value_sum))
    best = puct_scores(value_sum, visits, tree.prior, tree.c_puct).argmax(2)
    last = descend(tree.child.gather(2, best[..., None])[..., 0], tree.root)
    grows = active & (~tree.ends[rows, last] | (slip == "past the end"))
    if len(b := rows[grows]):
        parent, k = last[b], best[b, last[b]]
        tree.child[b, parent, k], tree.parent[b, new] = new, parent
        tree.grow(tree, b, parent, new, tree.child_token[b, parent, k])
    leaf = torch.where(grows, new, last)
    path = on_path(tree.parent, leaf) & active[:, None]
    tree.visits += path
    tree.value_sum += path * tree.score[rows, leaf, None]


def write_all(tree: Any, goes_on: Any, keep: bool, cut: bool = True) -> None:
    rows, column = torch.arange(len(tree.root), device=tree.root.device), 0
    while (writing := ~tree.ends[rows, tree.root]).any():
        if not keep:
            tree.child[rows, tree.root], tree.visits[rows, tree.root] = -1, 1
        while (active := writing & goes_on(tree)).any():
            simulate(tree, active, column := column + 1)
        child = tree.child[rows, tree.root]
        rank = tree.visits[rows[:, None], child] * 2**20 - tree.child_token[rows, tree.root]
        tree.root = torch.where(writing, child[rows, rank.argmax(1)], tree.root)
        if cut:
            tree.parent[rows, tree.root] = -1


def _grow(tree: Any, b: Tensor, parent: Tensor, new: int, tokens: Tensor) -> None:
    """Made-up models. The text of row b ends after b + 1 tokens."""
    if b.dtype == torch.bool:
        raise TypeError("tree.grow takes row numbers, and not a mask")
    if new < 1 or tree.lengths[b, new].any():
        raise ValueError(f"column {new} holds a node already. Each simulation needs a new column")
    tree.lengths[b, new] = tree.lengths[b, parent] + 1
    tree.ends[b, new] = tree.lengths[b, new] > b
    tree.score[b, new] = ((5 * tokens + 3 * b + 2 * tree.lengths[b, new]) % 7).double() / 7


def _has_budget(tree: Any) -> Tensor:
    return tree.visits.gather(1, tree.root[:, None])[:, 0] <= 3


def _trees(simulations: int, M: int) -> SimpleNamespace:
    B, whole, real = 3, torch.zeros(3, M, dtype=torch.long), torch.zeros(3, M, dtype=torch.float64)
    tree = SimpleNamespace(
        root=torch.zeros(B, dtype=torch.long), child=torch.full((B, M, 2), -1), parent=whole - 1
    )
    tree.visits, tree.value_sum, tree.score = (
        real.index_fill(1, torch.tensor(0), 1),
        real.clone(),
        real.clone(),
    )
    tree.child_token, tree.prior = (
        torch.tensor([2, 1]).repeat(B, M, 1),
        real.new_tensor([0.6, 0.3]).repeat(B, M, 1),
    )
    tree.ends, tree.lengths, tree.c_puct, tree.grow = whole > 0, whole, 2.0, _grow
    for new in range(1, simulations + 1):
        simulate(tree, torch.ones(B, dtype=torch.bool), new)
    return tree


_VISITS = torch.tensor([[[3.0, 1, 0], [0, 0, 0]], [[1, 5, 2], [2, 0, 0]]])
_PARENT = torch.tensor([[-1, 0, 1, 0, 2, -1], [-1, 0, 0, 2, -1, -1]])

EXERCISES = {
    "puct_scores": Exercise(
        puct_scores,
        [
            (
                _VISITS * torch.tensor([0.2, 0.9, 0.5]),
                _VISITS,
                torch.tensor([0.5, 0.3, 0.1]).repeat(2, 2, 1),
                2.0,
            )
        ],
        {
            "An unvisited child gave 0 / 0. Its value is 0.": (
                lambda s, n, p, c: puct_scores(s, n, p, c).masked_fill(n == 0, torch.nan)
            ),
            "N is summed over the whole batch. Sum over the last axis only.": (
                lambda s, n, p, c: _with_total(s, n, p, c, 1 + n.sum())
            ),
            "N is 1 + the children's visits. Without the 1, a new node ignores its priors.": (
                lambda s, n, p, c: _with_total(s, n, p, c, n.sum(-1, keepdim=True))
            ),
        },
    ),
    "descend": Exercise(
        descend,
        [
            (
                torch.tensor([[1, 3, -1, 4, -1], [2, -1, -1, -1, 1], [-1, 2, 3, -1, -1]]),
                torch.tensor([0, 0, 1]),
            )
        ],
        {
            "You stopped when the first row did. Go on while any row can.": lambda s, r: descend(s, r, True),
            "You started at node 0. Start at each row's root.": lambda s, r: descend(s, 0 * r),
        },
    ),
    "on_path": Exercise(
        on_path,
        [(_PARENT, torch.tensor([4, 1])), (_PARENT, torch.tensor([3, 3]))],
        {
            "The leaf is on the path too.": lambda p, leaf: on_path(p, leaf).scatter(1, leaf[:, None], False),
            "A row that had passed its root marked node -1, the last one. Drop finished rows.": _overrun,
        },
    ),
    "roll_out_all": Exercise(
        roll_out_all,
        [
            (
                torch.tensor([[1, 2, 0, 0, 0], [5, 0, 0, 0, 0], [3, 3, 3, 0, 0]]),
                *torch.tensor([[2, 1, 3], room]),
                _next_tokens,
                _is_end,
            )
            for room in ([3, 3, 0], [1, 4, 2])
        ],
        {
            "A row stops once it has written the end token.": lambda *x: roll_out_all(
                *x[:-1], lambda t: t < 0
            ),  # type: ignore[call-arg]
            "Each row wrote one token at most. Go on while any row has room.": (
                lambda tokens, lengths, room, *x: roll_out_all(tokens, lengths, room.clamp(max=1), *x)
            ),
        },
    ),
    "simulate": Exercise(
        simulate,
        [(_trees(n, 7), torch.tensor([True, n != 2, True]), n + 1) for n in (0, 2, 4)],
        {
            "A row that is not active must not change.": partial(simulate, slip="every row"),
            "A node that ends its text gets no child. Back up its own score.": partial(
                simulate, slip="past the end"
            ),
        },
        in_place=True,
    ),
    "write_all": Exercise(
        write_all,
        [(_trees(0, 11), _has_budget, keep) for keep in (False, True)],
        {
            "A new root must have no parent, or scores are backed up above it.": partial(
                write_all, cut=False
            ),
            "Without `keep`, each search starts from a bare root.": lambda tree, goes_on, _: write_all(
                tree, goes_on, True
            ),
        },
        in_place=True,
    ),
    "child_slots": Exercise(
        child_slots,
        [(torch.tensor([[0, 1, 40, 3], [4, 5, 6, 7]]), torch.tensor([3, 1]), torch.tensor([41, 90]))],
        {
            "You overwrote the parent's own slot. The child's token comes after it.": (
                lambda slots, lengths, new: child_slots(slots, lengths - 1, new)
            ),
            "You wrote to the last column. The rows have different lengths.": (
                lambda slots, lengths, new: child_slots(slots, 0 * lengths + slots.shape[1] - 1, new)
            ),
        },
    ),
    "simulations_left": Exercise(
        lambda root_visits, iterations: iterations - (root_visits - 1),
        [(torch.tensor([1, 31, 50]), 50)],
        {
            "Subtract the simulations that the kept subtree has had already.": lambda n, budget: (
                0 * n + budget
            ),
            "One short: a node's first visit made it, and went to none of its children.": lambda n, budget: (
                budget - n
            ),
        },
    ),
    "lead_is_safe": Exercise(
        lead_is_safe,
        [(torch.tensor([[2, 9, 1], [8, 0, 3], [7, 6, 0]]), torch.tensor([6, 5, 3]))],
        {
            "A draw is not safe: the tie might go to the other token.": lambda n, left: lead_is_safe(
                n, left - 1
            ),
            "Compare the lead over the second child, not the leader's count.": lambda n, left: (
                n.amax(1) > left
            ),
        },
    ),
}
