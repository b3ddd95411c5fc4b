"""FUDGE (Yang and Klein 2021): Bayes' rule at every token, with a guide that judges unfinished text."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ctgen.errors import check_count, check_number
from ctgen.methods.base import Continuation, Job, token_by_token
from ctgen.methods.draws import draw, keys_for
from ctgen.methods.prior import WithPrior
from ctgen.models.guide import of_targets
from ctgen.models.texts import Texts


def reweigh(log_prior: Tensor, log_guide: Tensor, weight: float) -> Tensor:
    """log of p(v | text) · P(c | text + v)^weight, not normalised."""
    return log_prior + weight * log_guide


@dataclass(frozen=True, kw_only=True)
class FUDGE(WithPrior):
    """Sample from p(v | text) · P(c | text + v)^weight, over the LM's `top_k` tokens.

    With an exact guide, `weight=1`, no penalty and `top_k` as large as the vocabulary, this samples p(x | c).
    """

    default_batch_size: ClassVar[int] = 8

    weight: float = 8.0
    top_k: int = 10
    repetition_penalty: float = 1.1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("weight", self.weight, 0, exclude_low=True)
        check_count("top_k", self.top_k)

    def decode(self, job: Job) -> list[Continuation]:
        prompts, targets, seeds = job.prompts(), job.targets(), job.seeds()
        k, spare = min(self.top_k, job.lm.vocab_size), prompts.slots.numel()
        reader = job.lm.open(spare + len(prompts) * k)  # each candidate gets a slot after those of the texts
        score, asked = job.guide.open(reader), torch.zeros_like(targets)

        def choose(texts: Texts, rows: Tensor) -> Tensor:
            log_prior, candidates = self.log_prior(reader, texts).topk(k)
            if job.guide.slot_bytes(job.lm):
                score(texts)  # fills the guide's own cache once, and not once for each candidate
            row, column = log_prior.isfinite().nonzero().unbind(1)
            tried = texts[row].append(candidates[row, column], slots=spare + row * k + column)
            scores = torch.full_like(log_prior, -math.inf)
            verdicts = of_targets(score(tried), targets[rows[row]])
            scores[row, column] = reweigh(log_prior[row, column], verdicts, self.weight)
            asked[rows] += log_prior.isfinite().sum(1)
            # Where the guide rules out every candidate, the LM decides. Noise goes by token id, not by rank,
            # so that two nearly tied candidates may swap places without changing the draw.
            scores = torch.where(scores.isfinite().any(1, keepdim=True), scores, log_prior)
            by_token = scores.new_full((len(rows), job.lm.vocab_size), -math.inf).scatter(
                1, candidates, scores
            )
            return draw(by_token, keys_for(texts, seeds[rows]))

        texts = token_by_token(job, prompts, choose)
        return [Continuation(new, len(new), n) for new, n in zip(texts, asked.tolist(), strict=True)]
