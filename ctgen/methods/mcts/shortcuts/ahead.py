"""Running the models on the nodes that the search will probably ask for next.

A pass over a few texts spends most of its time fetching weights and starting operations, so a few more
texts are almost free. Passes are that small in a small batch, and at the end of a large one, when only the
hardest prompts are left. Then each pass is filled with guesses.

A guess is a node with no visits, which PUCT cannot tell from a child that is not a node yet. The models lay
its trail, and a simulation that reaches it finds its tokens and answers there. So a wrong guess changes
nothing, and a right one saves passes. A rule never sees a guess.
"""

import torch
from torch import Tensor

from ctgen.backend.kernels import SMALL_MODEL_ROWS
from ctgen.backend.tensors import rows_by
from ctgen.methods.base import Job
from ctgen.methods.mcts import simulation
from ctgen.methods.mcts.search import ASK_GUIDE, ASK_RULE, BACK_UP, EXPAND, GROW, ROLL_OUT
from ctgen.methods.mcts.selection import puct_scores
from ctgen.methods.mcts.settings import SearchSettings
from ctgen.methods.mcts.shortcuts.doubling import follow, sum_along
from ctgen.methods.mcts.shortcuts.trails import SearchWithTrails
from ctgen.methods.mcts.tree import NONE, Tree, add_child, texts_of
from ctgen.models.texts import Texts

# DELAY and REACH were chosen on validation prompts, for the fewest passes and wasted texts.
G = 24  # guesses are made among this many likeliest children of a node
DELAY = 0.05  # the distance of a child that waits only for its first visit
REACH = 0.02  # the greatest distance of a guess, for each cheap row of the pass up to 32
COLUMNS = 48  # the most guesses that a row can hold
FEW_TREES = 16  # looking for guesses takes time in each tree; beyond these few, each must have a row to fill


def distances(tree: Tree, b: Tensor, c_puct: float) -> tuple[Tensor, Tensor]:
    """How far from being selected each node is, [b, M], and each of its children, [b, M, G].

    At each node on the way down, the distance grows by the gap between the best PUCT score and that of the
    child taken. A node's best score is taken to be at least its value, as it will be after a visit.
    """
    child, parent, own_visits = tree.child[b, :, :G], tree.parent[b], tree.visits[b]
    rows, columns = (torch.arange(size, device=b.device)[:, None] for size in parent.shape)
    value = tree.value_sum[b] / own_visits.clamp(min=1)  # [b, M]
    visits = own_visits[rows[..., None], child]
    scores = puct_scores(value[rows[..., None], child], visits, tree.prior[b, :, :G], c_puct)
    best, k = scores.max(2, keepdim=True)
    visited_ancestor = follow(parent.masked_fill(own_visits > 0, NONE))
    best = best.maximum(value.gather(1, visited_ancestor)[..., None])
    gaps = (best - scores).scatter(2, k, 0) + DELAY * (visits == 0)

    own_gap = (gaps[rows, parent] * (child[rows, parent] == columns)).sum(2)  # among its parent's children
    of_nodes = sum_along(parent, own_gap)
    return of_nodes, of_nodes[..., None] + gaps


def guess_columns(settings: SearchSettings, job: Job) -> int:
    """Room in each row for the guesses of three passes, or none where guessing would not pay.

    Without roll-outs a right guess saves one pass only, so it pays only for large models and small batches.
    A guess must not end its text, and with stop strings that cannot be told from its token.
    """
    rows, batch = max(job.lm.cheap_rows, job.guide.cheap_rows), min(job.batch_size, len(job.requests))
    pays = settings.rollout or (rows < SMALL_MODEL_ROWS and batch <= 2 * rows)
    can = settings.keeps_visits and not job.ending.stop_strings
    return min(3 * rows, COLUMNS) if rows > 1 and can and pays else 0


class SearchAhead(SearchWithTrails):
    """For PUCT with α = 1."""

    def more_columns(self) -> int:
        """The columns for guesses."""
        return guess_columns(self.settings, self.job)

    def guessers(self, spare: int) -> Tensor | None:
        """The rows whose trees may get guesses, if a pass with `spare` cheap rows is worth filling.

        A row in another phase may be about to add a node.
        """
        b = torch.cat([self.waiting[phase] for phase in (EXPAND, ROLL_OUT, ASK_GUIDE, ASK_RULE)])
        return b if spare > 0 and self.more_columns() and len(b) <= max(spare, FEW_TREES) else None

    def guesses(self, b: Tensor, wanted: Tensor, may_be_new: Tensor, spare: int, rows: int) -> list[Tensor]:
        """The `spare` nearest pieces of work for a pass of `rows` texts, in the trees `b`.

        They are `wanted` [b, M, pieces] of the nodes, or piece 0 of a child that `may_be_new` [b, M, G].
        Returns those of piece 0 and then the others, each as [3, guesses]: row, node and piece.
        """
        tree, (_, M, pieces) = self.tree, wanted.shape
        exists, visited = tree.lengths[b] > 0, tree.visits[b] > 0
        free = self.more_columns() - (exists & ~visited).sum(1)
        # A node hands its trail to a child, so it must have used the trail itself.
        parents = tree.expanded[b] & (visited | (not self.settings.rollout))
        may_be_new = (
            may_be_new & parents[..., None] & (tree.child[b, :, :G] == NONE) & (tree.prior[b, :, :G] > 0)
        )
        may_be_new &= (free >= min(spare, self.more_columns() // 3))[:, None, None]

        of_nodes, of_children = distances(tree, b, self.settings.c_puct)
        distance = torch.cat([of_nodes[..., None].expand_as(wanted), of_children], 2)
        distance = distance.masked_fill(~torch.cat([wanted & exists[..., None], may_be_new], 2), torch.inf)
        width = distance.shape[2]
        distance, places = distance.flatten().topk(min(spare, distance.numel()), largest=False)
        place, node, piece = places // (M * width), places // width % M, places % width
        is_new = piece >= pieces
        earlier = ((place[:, None] == place) & is_new).tril(-1).sum(1)  # new nodes of the same row
        left_out = (distance > REACH * min(rows, 32)) | (is_new & (earlier >= free[place]))
        kind = torch.where(is_new, 0, 1 + (piece > 0))
        new, first, later, _ = rows_by(kind.masked_fill(left_out, 3), 4)
        if len(new):
            node[new] = self.add_children(b[place[new]], node[new], piece[new] - pieces, earlier[new])
        work = torch.stack([b[place], node, piece * ~is_new])
        return [work[:, torch.cat([new, first])], work[:, later]]

    def add_children(self, b: Tensor, parent: Tensor, k: Tensor, earlier: Tensor) -> Tensor:
        """Make these children nodes, each in its row's free column number `earlier`. Returns the columns."""
        tree = self.tree
        new = tree.lengths[b].argsort(dim=1, stable=True).gather(1, earlier[:, None])[:, 0]
        add_child(tree, b, parent, k, new, self.job.lm)
        self.begin(b, new)
        preferred = tree.child[b, parent, tree.best[b, parent]]
        tree.step[b, parent] = preferred.masked_fill(tree.visits[b, parent] == 0, NONE)  # a walk stops there
        return new

    def log_prior(self, b: Tensor) -> Tensor:
        """The pass also adds a token to the trails of some guesses, and expands others."""
        tree, rolling, lm = self.tree, self.rolling, self.job.lm
        spare = lm.cheap_rows - len(b)
        if (rows := self.guessers(spare)) is None:
            return super().log_prior(b)
        closed = ~(tree.expanded | tree.ends)  # [B, M]
        unfinished = (self.known < rolling.room) & (tree.visits == 0)
        wanted = torch.stack([unfinished, closed] if self.settings.rollout else [closed], 2)
        wanted[b, self.node[b]] = wanted.new_zeros(())
        goes_on = ~lm.is_end(tree.child_token[rows, :, :G])
        goes_on &= (tree.lengths[rows] + 1 < tree.limit[rows, None])[..., None]
        work = self.guesses(rows, wanted[rows], goes_on, spare, lm.cheap_rows)
        (row, leaf, _), (other_row, node, _) = work if self.settings.rollout else work[::-1]

        steps = self.known[row, leaf].minimum(rolling.room[row, leaf] - 1)  # a new heir's trail may be whole
        batches = [self.texts(b), texts_of(tree, row, leaf, steps), texts_of(tree, other_row, node)]
        log_priors = self.settings.log_prior(self.reader, Texts.joined(batches))
        own, of_leaves, of_nodes = log_priors.split([len(batch) for batch in batches])
        if len(leaf):
            self.roll_out(row, leaf, steps, of_leaves)
        if len(node):
            simulation.expand(tree, other_row, node, of_nodes)
        return own

    def log_guide(self, b: Tensor, texts: Texts) -> Tensor:
        """The pass also answers the questions that the search would ask along some trails."""
        tree, rolling, guide = self.tree, self.rolling, self.job.guide
        spare = guide.cheap_rows - len(b)
        if (rows := self.guessers(spare)) is None:
            return super().log_guide(b, texts)
        steps = torch.arange(rolling.answers.shape[2], device=self.device)
        asked = steps == rolling.room[rows, :, None]  # [rows, M, R + 1]
        if self.settings.watches:
            asked |= steps % self.settings.question_gap == 0
        unknown = rolling.answers.isnan().index_put((b, self.node[b], self.steps[b]), asked.new_zeros(()))
        wanted = (
            asked & unknown[rows] & (steps <= self.known[rows, :, None]) & (tree.visits[rows, :, None] == 0)
        )
        at_once = asked.new_full((), not self.settings.rollout)  # a new node has no trail to ask about yet
        row, node, steps = torch.cat(self.guesses(rows, wanted, at_once, spare, guide.cheap_rows), 1)

        texts = Texts.joined([texts, texts_of(tree, row, node, steps)])
        log_p, rolling.answers[row, node, steps] = (
            super().log_guide(torch.cat([b, row]), texts).split([len(b), len(row)])
        )
        return log_p

    def ask_both(self, expanding: Tensor, rolling: Tensor, asking: Tensor) -> None:
        """Guesses fill a small pass as well as the other model's rows would."""
        if self.guessers(self.job.lm.cheap_rows) is None:
            super().ask_both(expanding, rolling, asking)
        elif len(asking) > len(expanding) + len(rolling):
            self.ask_guide(asking)
        else:
            self.ask_lm(expanding, rolling)

    def select(self, b: Tensor) -> None:
        """A walk may now end at a guess, which is then valued as a new node is."""
        super().select(b)
        b = b[(self.phase[b] == BACK_UP) & (self.tree.visits[b, self.node[b]] == 0)]
        if len(b):
            self.roll_on(b)

    def expand(self, b: Tensor, log_prior: Tensor) -> None:
        """`back_up` counts this evaluation."""
        simulation.expand(self.tree, b, self.node[b], log_prior)
        self.phase.index_fill_(0, b, GROW)

    def back_up(self, b: Tensor) -> None:
        """A node's priors count as an evaluation when they are first used, which is at its second visit."""
        self.lm_evals[b] += (self.path[b] & (self.tree.visits[b] == 1) & ~self.tree.ends[b]).sum(1)
        super().back_up(b)
