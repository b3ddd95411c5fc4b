"""The engine's loop: the textbook's tokens, for many prompts at once and from far fewer model calls.

Each row goes through its simulations at its own pace, and at any moment it waits in one `Phase`. A step of
the loop picks a phase, and serves all the rows that wait in it. So the models get full batches, a roll-out
that stops early holds up nobody, and a finished row takes the next prompt.

    BACK_UP ─> select ─┬─> EXPAND ─> GROW ─> (ROLL_OUT, many times) ─> ASK_GUIDE ─> BACK_UP
                       ├─> GROW, if the last node's children are listed already
                       ├─> BACK_UP, if the last node's score is known
                       └─> EMIT, if the token is decided ─> select, or FINISH
"""

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum

import torch
from torch import Tensor

from ctgen.backend.tensors import rows_by
from ctgen.methods.base import Continuation, Job
from ctgen.methods.mcts import choice, rollout, simulation
from ctgen.methods.mcts.node import Node, as_nodes
from ctgen.methods.mcts.selection import puct
from ctgen.methods.mcts.settings import SearchSettings
from ctgen.methods.mcts.tree import new_trees, plant, simulations_left, texts_of
from ctgen.models.guide import bad_probability, is_probability, pick_targets
from ctgen.models.texts import Texts


class Phase(IntEnum):
    """What a row is waiting for."""

    FINISH = 0  # its text is complete
    EMIT = 1  # its next token is decided
    BACK_UP = 2  # its leaf has a score
    ASK_RULE = 3  # a rule must say whether its roll-out goes on, or what its leaf is worth
    GROW = 4  # its last node needs a new child
    EXPAND = 5  # its last node needs priors from the LM
    ROLL_OUT = 6  # its roll-out needs a token from the LM
    ASK_GUIDE = 7  # its leaf needs a score
    IDLE = 8  # no prompt is left for it
    FAILED = 9  # the guide gave a number that is no probability


FINISH, EMIT, BACK_UP, ASK_RULE, GROW, EXPAND, ROLL_OUT, ASK_GUIDE, IDLE, FAILED = Phase
PASS_COST = 4  # a pass of a model counts as this many steps on the trees


class Search:
    """The trees of one job. A method that is named after a phase serves its rows, and sets their next one."""

    def __init__(self, settings: SearchSettings, job: Job, chooser: choice.MostVisited) -> None:
        self.settings, self.job, self.chooser, self.device = settings, job, chooser, job.lm.device
        B, M, K, T = settings.shape(job)
        origin = job.origin and job.origin[torch.arange(B, device=self.device)]
        self.tree = replace(new_trees(B, M + self.more_columns(), K, T, self.device), origin=origin)
        self.rolling = rollout.new_rollouts(self.tree, settings.longest_rollout(job.max_new_tokens))
        self.reader = job.lm.open(self.slots())
        self.scorer = job.guide.open(self.reader)
        # For each row: its request's number, the node that it is working on, the tokens of that node's
        # roll-out so far, and its counts of evaluations.
        self.request, self.node, self.steps, self.lm_evals, self.guide_evals = self.tree.root.new_zeros(5, B)
        self.phase = torch.full_like(self.node, IDLE)
        self.waiting: tuple[Tensor, ...] = ()  # the rows in each phase, as this step found them
        self.path = torch.zeros_like(self.tree.ends)  # [B, M]  the nodes of each row's simulation
        self.failed = torch.zeros((), dtype=torch.bool, device=self.device)
        self.history: list[list[Node]] = [[] for _ in range(B)]
        self.started = 0
        # Without roll-outs, an expansion finds its text read by the head, so there is no pass to share.
        self.shares_passes = bool(settings.rollout) and job.guide.sits_on(job.lm)

    def more_columns(self) -> int:
        """The columns that a shortcut needs in each row, beyond those of the search."""
        return 0

    def slots(self) -> int:
        """How many tokens each model must be able to cache."""
        B, M, T = self.tree.tokens.shape
        return B * (T + M)

    def run(self) -> Iterator[tuple[int, Continuation]]:
        """Each request's number and continuation, as soon as its text is finished."""
        self.start(torch.arange(len(self.phase), device=self.device))
        while (finished := self.step()) is not None:
            yield from finished

    def step(self) -> list[tuple[int, Continuation]] | None:
        """Serve one phase. Returns the texts that this finished, or None when no work is left."""
        waiting = self.waiting = rows_by(self.phase.masked_fill(self.failed, FAILED), len(Phase))
        if len(waiting[FAILED]):
            raise bad_probability()
        phase = self.next_phase([len(rows) for rows in waiting])
        if phase == IDLE:
            return None
        if phase == FINISH:
            return self.finish(waiting[FINISH])
        if phase in (EXPAND, ASK_GUIDE) and self.shares_passes:
            self.ask_both(waiting[EXPAND], waiting[ROLL_OUT], waiting[ASK_GUIDE])
        elif phase == EXPAND:
            self.ask_lm(waiting[EXPAND], waiting[ROLL_OUT])
        else:
            getattr(self, phase.name.lower())(waiting[phase])  # such as self.grow(rows)
        return []

    def next_phase(self, rows: list[int]) -> Phase:
        """The phase that serves the most rows for its cost, given the `rows` that wait in each."""
        if rows[FINISH]:
            return FINISH
        worth = {phase: rows[phase] * PASS_COST for phase in (EMIT, BACK_UP, ASK_RULE, GROW)}
        worth |= {EXPAND: rows[EXPAND] + rows[ROLL_OUT], ASK_GUIDE: rows[ASK_GUIDE]}
        return max(worth, key=worth.__getitem__) if any(worth.values()) else IDLE

    def start(self, b: Tensor) -> None:
        """Give the rows the next prompts, while there are any."""
        tree, requests = self.tree, self.job.requests[self.started : self.started + len(b)]
        self.phase.index_fill_(0, b, IDLE)
        if not requests:
            return
        b, prompts = b[: len(requests)], [request.prompt for request in requests]
        texts = Texts.from_lists(prompts, self.device, room=tree.tokens.shape[2] - max(map(len, prompts)))
        origin = self.job.origin and self.job.origin[self.started : self.started + len(b)]
        plant(tree, b, replace(texts, origin=origin))
        facts = [(self.started + i, request.target, request.seed) for i, request in enumerate(requests)]
        self.request[b], tree.target[b], tree.seed[b] = torch.tensor(facts, device=self.device).T
        tree.limit[b] = texts.lengths + self.job.max_new_tokens
        self.lm_evals[b] = self.guide_evals[b] = 0
        self.started += len(requests)
        self.select(b)

    def select(self, b: Tensor) -> None:
        """Begin a simulation, unless the token is decided."""
        tree, left = self.tree, simulations_left(self.tree, b, self.settings.iterations)
        decided = left <= 0
        if not self.settings.return_trees:  # a tree that someone will look at gets all its simulations
            decided |= self.chooser.is_decided(tree, b, left)
        if self.settings.enough:
            decided |= choice.has_enough(tree, b, ~decided, self.settings.enough)
        node, path = simulation.select(tree, b)
        self.node[b], self.path[b] = node, path
        is_leaf = tree.ends[b, node] | (tree.visits[b, node] == 0)
        phase = torch.where(tree.expanded[b, node], GROW, EXPAND)
        self.phase[b] = phase.masked_fill(is_leaf, BACK_UP).masked_fill(decided, EMIT)
        self.steps.index_fill_(0, b, 0)

    def texts(self, b: Tensor) -> Texts:
        """The text of each row's node, with its roll-out so far."""
        return texts_of(self.tree, b, self.node[b], self.steps[b])

    def log_prior(self, b: Tensor) -> Tensor:
        """The LM's distribution for the token after each row's text: [b, V]."""
        return self.settings.log_prior(self.reader, self.texts(b))

    def ask_lm(self, expanding: Tensor, rolling: Tensor) -> None:
        """One pass of the LM, for the rows that expand a node and those that roll out."""
        log_prior = self.log_prior(torch.cat([expanding, rolling]))
        if len(expanding):
            self.expand(expanding, log_prior[: len(expanding)])
        if len(rolling):
            self.roll_out(rolling, self.node[rolling], self.steps[rolling], log_prior[len(expanding) :])
            self.steps[rolling] += 1
            self.lm_evals[rolling] += 1
            self.roll_on(rolling)

    def ask_both(self, expanding: Tensor, rolling: Tensor, asking: Tensor) -> None:
        """A guide on the LM's own states needs the LM too, so one pass reads the texts of all these rows."""
        if len(expanding) + len(rolling):
            self.reader.expect(self.texts(asking))
            self.ask_lm(expanding, rolling)
        if len(asking):
            self.ask_guide(asking)

    def expand(self, b: Tensor, log_prior: Tensor) -> None:
        """List the children of each row's node, from the LM's `log_prior` [b, V]."""
        simulation.expand(self.tree, b, self.node[b], log_prior)
        if self.settings.select is not puct:  # which always begins with child 0
            simulation.reconsider(self.tree, b, self.node[b], self.settings)
        self.lm_evals[b] += 1
        self.phase.index_fill_(0, b, GROW)

    def grow(self, b: Tensor) -> None:
        """Add the preferred child as a new leaf, and begin to value it."""
        new = self.node[b] = simulation.grow(self.tree, b, self.node[b], self.job.lm)
        self.begin(b, new)
        self.roll_on(b)

    def begin(self, b: Tensor, new: Tensor) -> None:
        """Prepare the roll-out of each `new` node."""
        if self.settings.rollout:
            rollout.begin(self.tree, self.rolling, b, new)

    def roll_out(self, b: Tensor, leaf: Tensor, steps: Tensor, log_prior: Tensor) -> None:
        """Write the token that comes after `steps` others in each leaf's roll-out."""
        rollout.roll_out(self.tree, self.rolling, b, leaf, steps, log_prior, self.settings, self.job.lm)

    def roll_on(self, b: Tensor) -> None:
        """The guide is asked when a roll-out is over, and on the way if a rule is watching."""
        if not self.settings.rollout:
            self.phase.index_fill_(0, b, ASK_GUIDE)
            return
        leaf, steps = self.node[b], self.steps[b]
        asks = steps == self.rolling.room[b, leaf]
        if self.settings.watches:
            asks |= steps % self.settings.question_gap == 0
        self.phase[b] = torch.where(asks, ASK_GUIDE, ROLL_OUT)
        if self.settings.alpha < 1:
            rollout.record_likelihood(self.tree, self.rolling, b, leaf, steps)

    def ask_guide(self, b: Tensor) -> None:
        """One pass of the guide, over each leaf's text and its roll-out so far."""
        leaf, log_p = self.node[b], self.log_guide(b, self.texts(b))
        self.tree.log_guide[b, leaf] = self.rolling.answers[b, leaf, self.steps[b]] = log_p
        self.guide_evals[b] += 1
        self.phase[b] = self.after_answer(b)

    def after_answer(self, b: Tensor) -> Tensor:
        """[b]: the next phase. The guide's answer is the leaf's score, unless a rule has a say."""
        if self.settings.value or not self.settings.stop_rule:
            return torch.full_like(b, ASK_RULE if self.settings.value else BACK_UP)
        return torch.where(self.steps[b] == self.rolling.room[b, self.node[b]], BACK_UP, ASK_RULE)

    def log_guide(self, b: Tensor, texts: Texts) -> Tensor:
        """log p(target | text): [b]. The next step raises a bad number, so Python need not wait here."""
        log_p = pick_targets(self.scorer(texts), self.tree.target[b])
        self.failed |= ~is_probability(log_p).all()
        return log_p.clamp(max=0).to(self.tree.log_guide.dtype)

    def ask_rule(self, b: Tensor) -> None:
        """A rule is shown roll-outs of one length at a time."""
        tree, rolling = self.tree, self.rolling
        for steps, group in enumerate(rows_by(self.steps[b], rolling.answers.shape[2])):
            if len(group):
                rows = b[group]
                over = rollout.apply_rules(tree, rolling, rows, self.node[rows], steps, self.settings)
                self.phase[rows] = torch.where(over, BACK_UP, ROLL_OUT)

    def back_up(self, b: Tensor) -> None:
        """End the simulation, and begin the next."""
        simulation.back_up(self.tree, b, self.path[b], self.node[b], self.settings)
        self.select(b)

    def emit(self, b: Tensor) -> None:
        """Add the chosen token to each text, and begin the search for the next."""
        tree = self.tree
        for row in b.tolist() if self.settings.return_trees else ():
            self.history[row].append(as_nodes(tree, row))
        choice.move_root(tree, b, self.chooser.choose(tree, b))
        if self.settings.keeps_visits:
            choice.keep_visits(tree, b)
        else:
            choice.forget_visits(tree, b, self.settings)
        self.select(b)
        self.phase[b] = self.phase[b].masked_fill(tree.ends[b, tree.root[b]], FINISH)
        self.job.progress(len(b))

    def finish(self, b: Tensor) -> list[tuple[int, Continuation]]:
        """Hand over the finished texts, and start on new prompts."""
        facts = torch.stack([b, self.request[b], self.lm_evals[b], self.guide_evals[b]], 1).tolist()
        texts, finished = texts_of(self.tree, b, self.tree.root[b]).tolist(), []
        for (row, request, lm_evals, guide_evals), text in zip(facts, texts, strict=True):
            new = text[len(self.job.requests[request].prompt) :]
            finished.append((request, Continuation(new, lm_evals, guide_evals, tuple(self.history[row]))))
            self.history[row].clear()
            self.job.progress(self.job.max_new_tokens - len(new))
        self.start(b)
        return finished
