"""The baseline: the paper's search done plainly.

The whole batch moves in step, with a fresh tree for every token. A simulation costs one cached LM step and
one classifier pass, except that a second visit to a finished text is free. α is 1, with no roll-outs.
"""

import math
from dataclasses import dataclass

import torch

from ctgen.methods.base import Continuation, Job
from ctgen.methods.mcts.node import Node
from ctgen.methods.mcts.settings import SearchSettings
from ctgen.models.guide import of_targets
from ctgen.models.texts import Texts


@dataclass(frozen=True)
class Leaf:
    row: int
    path: list[Node]
    tokens: list[int]
    slots: list[int]


@dataclass(frozen=True, kw_only=True)
class PlainMCTS(SearchSettings):
    def decode(self, job: Job) -> list[Continuation]:
        return PlainSearch(self, job).generate()


class PlainSearch:
    def __init__(self, settings: SearchSettings, job: Job) -> None:
        self.settings, self.job, rows = settings, job, len(job.requests)
        self.texts = [list(request.prompt) for request in job.requests]
        self.limits = [len(text) + job.max_new_tokens for text in self.texts]
        self.width = max(self.limits)
        self.reader = job.lm.open(rows * (self.width + settings.iterations))
        self.score, self.targets = job.guide.open(self.reader), job.targets()
        self.lm_evals, self.guide_evals = [0] * rows, [0] * rows
        self.slot_of: dict[int, int] = {}  # by the id of a node in the current trees

    def generate(self) -> list[Continuation]:
        rows = list(range(len(self.texts)))
        while rows:
            self.slot_of.clear()
            roots = {row: Node(self.texts[row][-1], 1.0, visits=1) for row in rows}
            self.expand([self.leaf(row, [root]) for row, root in roots.items()])
            for _ in range(self.settings.iterations):
                self.simulate([self.select(row, root) for row, root in roots.items()])
            for row, root in roots.items():
                self.texts[row].append(root.most_visited().token)
            rows = [row for row in rows if not self.ends(row, self.texts[row])]
        counted = zip(self.job.requests, self.texts, self.lm_evals, self.guide_evals, strict=True)
        return [Continuation(text[len(request.prompt) :], lm, guide) for request, text, lm, guide in counted]

    def simulate(self, leaves: list[Leaf]) -> None:
        scores = {leaf.row: leaf.path[-1].value for leaf in leaves}
        if new := [leaf for leaf in leaves if not leaf.path[-1].visits]:
            self.expand([leaf for leaf in new if not self.ends(leaf.row, leaf.tokens)])
            rows = [leaf.row for leaf in new]
            verdicts = of_targets(self.score(self.batch(new)), self.targets[rows]).tolist()
            for row, verdict in zip(rows, verdicts, strict=True):
                scores[row] = math.exp(verdict)
                self.guide_evals[row] += 1
        for leaf in leaves:
            for node in leaf.path:
                node.visits += 1
                node.value_sum += scores[leaf.row]

    def select(self, row: int, root: Node) -> Leaf:
        path = [root]
        while children := path[-1].children:
            bonus = self.settings.c_puct * math.sqrt(1 + sum(child.visits for child in children))
            scores = [child.value + bonus * child.prior / (1 + child.visits) for child in children]
            path.append(children[scores.index(max(scores))])
        self.slot_of.setdefault(id(path[-1]), len(self.texts) * self.width + len(self.slot_of))
        return self.leaf(row, path)

    def expand(self, leaves: list[Leaf]) -> None:
        if leaves:
            best = self.settings.log_prior(self.reader, self.batch(leaves)).topk(self.settings.children)
            for leaf, tokens, log_priors in zip(
                leaves, best.indices.tolist(), best.values.tolist(), strict=True
            ):
                leaf.path[-1].children = [
                    Node(t, math.exp(p)) for t, p in zip(tokens, log_priors, strict=True)
                ]
                self.lm_evals[leaf.row] += 1

    def leaf(self, row: int, path: list[Node]) -> Leaf:
        text = self.texts[row]
        slots = [row * self.width + i for i in range(len(text))] + [
            self.slot_of[id(node)] for node in path[1:]
        ]
        return Leaf(row, path, text + [node.token for node in path[1:]], slots)

    def batch(self, leaves: list[Leaf]) -> Texts:
        device: torch.device = self.job.lm.device
        tokens = Texts.from_lists([leaf.tokens for leaf in leaves], device)
        return Texts(
            tokens.tokens, tokens.lengths, Texts.from_lists([leaf.slots for leaf in leaves], device).tokens
        )

    def ends(self, row: int, tokens: list[int]) -> bool:
        return len(tokens) == self.limits[row] or tokens[-1] in self.job.lm.end_tokens
