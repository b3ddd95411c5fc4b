"""GeDi inside the search, the second of the paper's open ideas.

A classifier values one child for each call. A class-conditional LM values all the children of a node with
one step under each control code. So here a node's expansion also shapes its children's priors and gives
them their first values, and a new node costs nothing more.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ctgen.errors import CtgenError, check_number
from ctgen.methods.base import Job
from ctgen.methods.cclm import fitting_cc_lm
from ctgen.methods.gedi import code_posterior, of_codes
from ctgen.methods.mcts import simulation
from ctgen.methods.mcts.method import PPLMCTS
from ctgen.methods.mcts.search import BACK_UP, GROW, Search
from ctgen.methods.mcts.tree import texts_of
from ctgen.models.shown import shown_tokens
from ctgen.models.texts import Texts


@dataclass(frozen=True, kw_only=True)
class GeDiMCTS(PPLMCTS):
    """A child's prior is p(v | text) · P(c | text + v)^omega, normalised. Its first value is that P."""

    iterations: int = 10
    c_puct: float = 1.0
    omega: float = 30.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("omega", self.omega, 0)
        if self.rollout != 0 or self.alpha != 1 or self.value:
            raise CtgenError(
                "gedi-mcts values a node by its posterior alone; leave rollout and alpha out, and value too"
            )

    def check(self, job: Job) -> None:
        """Refuse a guide that is not a class-conditional LM with the LM's vocabulary."""
        fitting_cc_lm(job, "gedi-mcts")
        super().check(job)

    def search(self, job: Job) -> Search:
        """The engine, with GeDi's expansion and no shortcut."""
        return GeDiSearch(self, job)


class GeDiSearch(Search):
    settings: GeDiMCTS

    def __init__(self, settings: GeDiMCTS, job: Job) -> None:
        super().__init__(settings, job, settings.chooser())
        self.guide = guide = fitting_cc_lm(job, "gedi-mcts")
        self.n = len(guide.bias)  # the codes that compete
        B, M, K, T = settings.shape(job)
        contests = [
            guide.codes(target) for target in range(2 * len(guide.labels))
        ]  # the labels and their opposites
        self.own = torch.tensor([index for _, index in contests], device=self.device)
        self.codes = Texts.from_lists([code for codes, _ in contests for code in codes], self.device, room=T)
        self.coded_reader = guide.lm.open(self.codes.slots.numel() + self.n * self.reader.slots)
        self.first_value = torch.zeros_like(self.tree.prior)
        self.tree = replace(self.tree, first_value=self.first_value)
        # The log-likelihood, under each code, of a node's text and of its children's.
        self.so_far = torch.zeros(B, M, self.n, device=self.device)
        self.child_so_far = torch.zeros(B, M, self.n, K, device=self.device)

    def start(self, b: Tensor) -> None:
        """Also read each new prompt under each code."""
        first = self.started
        super().start(b)
        if requests := self.job.requests[first : self.started]:
            b = b[: len(requests)]
            codes = [code for request in requests for code in self.guide.codes(request.target)[0]]
            prompts = shown_tokens(texts_of(self.tree, b, self.tree.root[b])).tolist()
            read = [row for row in prompts for _ in range(self.n)]
            self.so_far[b, 0] = self.guide.log_likelihood(codes, read).view(-1, self.n)

    def under_codes(self, b: Tensor, texts: Texts) -> Texts:
        """Each text after each of its n codes. The search's slot s is s · n + code here, past the codes."""
        each = torch.arange(len(b) * self.n, device=self.device)
        row, code = each // self.n, each % self.n
        codes, tails = self.codes[self.tree.target[b[row]] * self.n + code], texts[row]
        tail_slots = self.codes.slots.numel() + tails.slots * self.n + code[:, None]
        slots = replace(codes, tokens=codes.slots).extend(replace(tails, tokens=tail_slots)).tokens
        return replace(codes.extend(tails), slots=slots)

    def expand(self, b: Tensor, log_prior: Tensor) -> None:
        """Reweight the LM's prior by the posterior, which is also each child's first value."""
        tree, guide, node = self.tree, self.guide, self.node[b]
        texts, so_far = shown_tokens(texts_of(tree, b, node)), self.so_far[b, node]
        logits = self.coded_reader.next_logits(self.under_codes(b, texts))
        next_log_probs = logits.log_softmax(1).unflatten(0, (-1, self.n))  # [b, n, V]
        posterior = code_posterior(so_far, next_log_probs, texts.lengths, guide.scale, guide.bias)
        wanted = of_codes(posterior, self.own[tree.target[b]])  # [b, V]
        simulation.expand(tree, b, node, (log_prior + self.settings.omega * wanted).log_softmax(1))

        tokens = tree.child_token[b, node]
        self.first_value[b, node] = wanted.gather(1, tokens).exp().to(tree.prior.dtype)
        self.child_so_far[b, node] = so_far[..., None] + next_log_probs.take_along_dim(tokens[:, None], 2)
        simulation.reconsider(tree, b, node, self.settings)
        self.lm_evals[b] += 1
        self.guide_evals[b] += self.n
        self.phase.index_fill_(0, b, GROW)

    def grow(self, b: Tensor) -> None:
        """The new node's score is known from its parent's expansion, so the guide is not asked."""
        tree, parent = self.tree, self.node[b]
        k = tree.best[b, parent]
        new = self.node[b] = simulation.grow(tree, b, parent, self.job.lm)
        tree.log_guide[b, new] = self.first_value[b, parent, k].log()
        self.so_far[b, new] = self.child_so_far[b, parent, :, k]
        self.phase.index_fill_(0, b, BACK_UP)
