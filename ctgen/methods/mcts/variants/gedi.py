"""GeDi inside the search, the second of the paper's open ideas.

A classifier values one child for each call. A class-conditional LM values all the children of a node with
one step under each control code. So here a node's expansion also shapes its children's priors and gives
them their first values, and a new node costs nothing more.
"""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ctgen.errors import CtgenError, check_number
from ctgen.methods.base import Job
from ctgen.methods.cclm import fitting_cc_lm
from ctgen.methods.gedi import code_posterior, of_codes
from ctgen.methods.mcts.method import PPLMCTS
from ctgen.methods.mcts.models.memory import Memory, Question, Text
from ctgen.methods.mcts.models.passes import Batch
from ctgen.methods.mcts.rollout import Leaf, Rollout
from ctgen.methods.mcts.search import Search
from ctgen.models.shown import shown_tokens
from ctgen.models.texts import Texts


class GeDiSearch(Search):
    settings: "GeDiMCTS"

    def __init__(self, settings: "GeDiMCTS", job: Job) -> None:
        super().__init__(settings, job)
        self.guide = guide = fitting_cc_lm(job, "gedi-mcts")
        self.n = self.proposal_cost = len(guide.bias)  # the codes that compete
        targets = range(2 * len(guide.labels))  # the labels and their opposites
        contests = [guide.codes(target) for target in targets]
        self.own = torch.tensor([index for _, index in contests], device=self.device)
        every_code = [code for codes, _ in contests for code in codes]
        self.codes = Texts.from_lists(every_code, self.device, room=job.longest_text)
        self.coded_reader = guide.lm.open(self.codes.slots.numel() + self.n * self.models.reader.slots)
        # For each expanded text: its children's tokens, and their log-likelihoods under each code, [n, K].
        self.below: WeakKeyDictionary[Memory, dict[Text, tuple[list[int], Tensor]]] = WeakKeyDictionary()

    def propose(self, batch: Batch, log_prior: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Reweight the LM's prior by the posterior, which is also each child's first value."""
        guide, texts = self.guide, shown_tokens(batch.texts)
        so_far = torch.stack([self.so_far(each, texts, row) for row, each in enumerate(batch.questions)])
        logits = self.coded_reader.next_logits(self.under_codes(texts, batch.targets))
        next_log_probs = logits.log_softmax(1).unflatten(0, (-1, self.n))  # [texts, n, V]
        posterior = code_posterior(so_far, next_log_probs, texts.lengths, guide.scale, guide.bias)
        wanted = of_codes(posterior, self.own[batch.targets])  # [texts, V]
        tokens, log_p, _ = super().propose(batch, (log_prior + self.settings.omega * wanted).log_softmax(1))

        sums = so_far[..., None] + next_log_probs.take_along_dim(tokens[:, None], 2)
        for question, own_tokens, own_sums in zip(batch.questions, tokens.tolist(), sums, strict=True):
            self.below.setdefault(question.memory, {})[question.text] = own_tokens, own_sums
        return tokens, log_p, wanted.gather(1, tokens).exp()

    def rollouts(self, leaf: Leaf) -> list[Rollout]:
        return []

    def score(self, leaf: Leaf) -> float:
        return leaf.first_value

    def so_far(self, question: Question, shown: Texts, row: int) -> Tensor:
        """[n]: the log-likelihood of the text under each code. Only a prompt has to be read for it."""
        memory, text, _ = question
        if len(text) == len(memory.request.prompt):
            codes, _ = self.guide.codes(memory.request.target)
            return self.guide.log_likelihood(codes, shown[row : row + 1].tolist() * self.n)
        tokens, sums = self.below[memory][text[:-1]]
        return sums[:, tokens.index(text[-1])]

    def under_codes(self, texts: Texts, targets: Tensor) -> Texts:
        """Each text after each of its n codes. The search's slot s is s · n + code here, past the codes."""
        each = torch.arange(len(texts) * self.n, device=self.device)
        row, code = each // self.n, each % self.n
        codes, tails = self.codes[targets[row] * self.n + code], texts[row]
        tail_slots = self.codes.slots.numel() + tails.slots * self.n + code[:, None]
        slots = replace(codes, tokens=codes.slots).extend(replace(tails, tokens=tail_slots)).tokens
        return replace(codes.extend(tails), slots=slots)


@dataclass(frozen=True, kw_only=True)
class GeDiMCTS(PPLMCTS):
    """A child's prior is p(v | text) · P(c | text + v)^omega, normalised. Its first value is that P."""

    iterations: int = 10
    c_puct: float = 1.0
    omega: float = 30.0
    own_search = GeDiSearch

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
