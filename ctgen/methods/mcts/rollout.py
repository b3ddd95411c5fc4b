"""What a new node is worth: write on from its text for a while, then ask the guide.

A roll-out goes as far as the models' answers reach, and then waits for their next pass. So a short one
never waits for a long one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from ctgen.backend.tensors import padded
from ctgen.methods.mcts.models.memory import Memory, Proposal, Question, Text
from ctgen.methods.mcts.rules import Rollouts, ask, ask_value
from ctgen.methods.mcts.settings import SearchSettings


@dataclass
class Leaf:
    """A node's text, and where the search stood when it made the node."""

    memory: Memory  # what the models have said about this prompt's texts
    text: Text
    ends: bool = False
    log_p: float = 0.0  # of its tokens after the root
    first_value: float = 0.0
    depth: int = 0
    parent_visits: int = 0
    budget: int = 0  # the simulations that were left
    rollouts: list[Rollout] = field(default_factory=list)
    children: Proposal | None = None  # listed only when a simulation passes through

    @property
    def is_valued(self) -> bool:
        return all(rollout.is_over for rollout in self.rollouts)

    def take_children(self) -> bool:
        """List the children, if the LM has given them."""
        self.children = self.memory.children(self.text)
        return self.children is not None

    def child(self, k: int, parent_visits: int, budget: int) -> Leaf:
        """Child number `k`, as a new leaf."""
        assert self.children is not None
        token, log_prior, first_value = (column[k].item() for column in self.children)
        memory, text = self.memory, (*self.text, token)
        ends, depth = memory.ends(text), len(text) - len(memory.root)
        return Leaf(memory, text, ends, self.log_p + log_prior, first_value, depth, parent_visits, budget)


class Rollout:
    """Sampled roll-outs of one leaf are independent if they have different numbers as their `draw`."""

    def __init__(self, leaf: Leaf, draw: int = 0) -> None:
        self.memory, self.settings, self.draw = leaf.memory, leaf.memory.settings, draw
        self.node = self.text = leaf.text
        self.log_p = leaf.log_p
        self.begun_at = {"depth": leaf.depth, "visits": leaf.parent_visits, "budget": leaf.budget}
        self.entropy: list[float] = []  # for each of its tokens
        self.scores: list[float] = []  # the guide's probability, each time that it was asked
        self.is_over = False
        self.value = 0.0  # once it is over: its last score, or what a value rule makes of it
        self._look_where_it_stands()

    @property
    def steps(self) -> int:
        return len(self.entropy)

    def _look_where_it_stands(self) -> None:
        """The guide is asked at the end, and on the way if a rule is watching."""
        self.at_end = self.memory.ends(self.text) or not self.settings.rolls_on(self.steps)
        self.needs_score = self.at_end or self.settings.asks_at(self.steps)

    def question(self) -> Question:
        """What it waits for: the next token after its text, or that text's score."""
        sampled = not self.needs_score and self.settings.samples_at(self.steps)
        return Question(self.memory, self.text, self.draw if sampled else None)

    def roll_on(self) -> None:
        """Add tokens until the guide is needed, or the LM has not given the next one yet."""
        while not self.needs_score and (step := self.memory.next_token(self.node, self.question())):
            self.text += (step.token,)
            self.log_p += step.log_p
            self.entropy.append(step.entropy)
            self._look_where_it_stands()

    def take_score(self) -> bool:
        """Add the guide's score for the text, if the guide has given it."""
        score = self.memory.score(self.node, self.text)
        if score is not None:
            self.scores.append(score)
            self.needs_score = False
        return score is not None

    def counts(self) -> dict[str, int]:
        """Its whole numbers in `Rollouts`."""
        length, request = len(self.text), self.memory.request
        now = {"length": length, "remaining": self.memory.limit - length}
        return self.begun_at | now | {"target": request.target, "seed": request.seed}


def apply_rules(scored: Sequence[Rollout], settings: SearchSettings) -> None:
    """Give a value to those roll-outs that are over. All of them have just been scored."""
    over = [rollout for rollout in scored if rollout.at_end]
    if settings.stop_rule:
        for group in by_length([rollout for rollout in scored if not rollout.at_end]):
            stops = ask(settings.stop_rule, as_rollouts(group)).tolist()
            over += [rollout for rollout, stop in zip(group, stops, strict=True) if stop]
    for group in by_length(over):
        values = [rollout.scores[-1] for rollout in group]
        if settings.value:
            values = ask_value(settings.value, as_rollouts(group)).tolist()
        for rollout, value in zip(group, values, strict=True):
            rollout.value, rollout.is_over = value, True


def by_length(rollouts: Sequence[Rollout]) -> list[list[Rollout]]:
    """A rule is shown roll-outs of one length at a time, so that its tensors need no padding."""
    groups = defaultdict(list)
    for rollout in rollouts:
        groups[rollout.steps].append(rollout)
    return list(groups.values())


def as_rollouts(group: Sequence[Rollout]) -> Rollouts:
    """What a rule is shown."""
    job = group[0].memory.job
    device, counts = job.lm.device, [rollout.counts() for rollout in group]
    columns = torch.tensor([list(each.values()) for each in counts], device=device).T.contiguous()
    return Rollouts(
        scores=torch.tensor([rollout.scores for rollout in group], device=device),
        entropy=torch.tensor([rollout.entropy for rollout in group], device=device),
        tokens=padded([rollout.text for rollout in group], job.longest_text, device),
        **dict(zip(counts[0], columns, strict=True)),
    )
