"""Roll-outs, kept for the child that will repeat them.

A node's roll-out begins with one of its children, and most new nodes are that very child, its *heir*. The
heir's roll-out is the rest of its parent's, and one token more. So each node keeps its roll-out, its *trail*,
and hands it on: the tokens, the slots in which the models cached them, and the guide's answers on the way.
"""

import torch
from torch import Tensor

from ctgen.methods.base import Job
from ctgen.methods.mcts.choice import MostVisited
from ctgen.methods.mcts.search import ASK_GUIDE, ROLL_OUT, Search
from ctgen.methods.mcts.settings import SearchSettings
from ctgen.methods.mcts.tree import NONE, ends_at


class SearchWithTrails(Search):
    """An answer that the guide has not given yet is NaN in `rolling.answers`."""

    def __init__(self, settings: SearchSettings, job: Job, chooser: MostVisited) -> None:
        super().__init__(settings, job, chooser)
        self.known = torch.zeros_like(self.tree.lengths)  # [B, M]  the length of each node's trail
        self.trail_slots = self.known.new_zeros(self.rolling.log_p.shape)  # [B, M, R]

    def slots(self) -> int:
        """The search's own slots, and R more for each column."""
        return super().slots() + self.rolling.log_p.numel()

    def start(self, b: Tensor) -> None:
        """Give each column of the rows `b` its R slots again, and an empty trail."""
        _, M, R = self.trail_slots.shape
        own = torch.arange(M * R, device=self.device).view(M, R)
        self.trail_slots[b] = super().slots() + b[:, None, None] * M * R + own
        self.known.index_fill_(0, b, 0)
        self.rolling.answers.index_fill_(0, b, torch.nan)
        super().start(b)

    def begin(self, b: Tensor, new: Tensor) -> None:
        """A new node copies its parent's line of tokens, so an heir has the tokens of its trail already."""
        super().begin(b, new)
        tree, rolling, parent = self.tree, self.rolling, self.tree.parent[b, new]
        place, known = tree.lengths[b, parent], self.known[b, parent]
        heir = (known > 0) & (tree.tokens[b, new, place] == tree.tokens[b, parent, place])
        answers = rolling.answers[b, parent, 1:].masked_fill(~heir[:, None], torch.nan)
        rolling.answers[b, new] = torch.nn.functional.pad(answers, (0, 1), value=torch.nan)
        if self.settings.rollout:
            known = self.known[b, new] = (known - 1) * heir
            ended = ends_at(tree, b, new, known - 1, tree.tokens[b, new, place + known], self.job.lm)
            rolling.room[b, new] = torch.where(ended, known, rolling.room[b, new])
            for field in (rolling.log_p, rolling.entropy):
                field[b, new] = field[b, parent].roll(-1, 1)
            self.hand_over_slots(b, parent.masked_fill(~heir, NONE), new, place)

    def hand_over_slots(self, b: Tensor, giver: Tensor, new: Tensor, place: Tensor) -> None:
        """An heir takes the slots of its parent's trail and gives its own, so that no slot has two owners.

        `giver` is that parent, or else the empty column. `place` is that of the new node's own token.
        """
        tree, theirs, ours = self.tree, self.trail_slots[b, giver], self.trail_slots[b, new]  # [b, R]
        own, heir = tree.own_slot[b, new, None], giver[:, None] != NONE
        line = torch.where(heir, torch.cat([theirs, own], 1), torch.cat([own, ours], 1))  # [b, 1 + R]
        self.trail_slots[b, giver], self.known[b, giver] = ours, torch.zeros_like(giver)
        tree.own_slot[b, new], self.trail_slots[b, new] = line[:, 0], line[:, 1:]
        along = torch.arange(tree.slots.shape[2], device=self.device) - place[:, None]
        from_line = line.gather(1, along.clamp(0, line.shape[1] - 1))
        tree.slots[b, new] = torch.where(along < 0, tree.slots[b, new], from_line)

    def roll_out(self, b: Tensor, leaf: Tensor, steps: Tensor, log_prior: Tensor) -> None:
        """Each new token lengthens the trail."""
        super().roll_out(b, leaf, steps, log_prior)
        self.known[b, leaf] = steps + 1

    def roll_on(self, b: Tensor) -> None:
        """Skip to the end of the trail, or to an earlier question. The answer there may be known too."""
        leaf, steps = self.node[b], self.steps[b]
        goal = self.known[b, leaf]
        if self.settings.watches:
            goal = goal.minimum(steps + -steps % self.settings.question_gap)
        self.steps[b] = goal
        self.lm_evals[b] += goal - steps  # the algorithm asked for these tokens
        super().roll_on(b)

        phase, answer = self.phase[b], self.rolling.answers[b, leaf, goal]
        recalled = (phase == ASK_GUIDE) & ~answer.isnan()
        self.tree.log_guide[b, leaf] = answer  # the guide will replace it if it is not recalled
        self.guide_evals[b] += recalled
        self.phase[b] = torch.where(recalled, self.after_answer(b), phase)

    def ask_rule(self, b: Tensor) -> None:
        """A roll-out that goes on may find its next token on the trail."""
        super().ask_rule(b)
        b = b[(self.phase[b] == ROLL_OUT) & (self.known[b, self.node[b]] > self.steps[b])]
        if len(b):
            self.steps[b] += 1
            self.lm_evals[b] += 1
            self.roll_on(b)
