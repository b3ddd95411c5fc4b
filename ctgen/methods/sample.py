"""Unguided sampling: the baseline for every other method."""

import math
from dataclasses import dataclass

from torch import Tensor

from ctgen.errors import check_count, check_number
from ctgen.methods.base import Continuation, Job, token_by_token
from ctgen.methods.draws import draw_nucleus, keys_for
from ctgen.methods.prior import WithPrior
from ctgen.models.texts import Texts


def keep_top_k(scores: Tensor, k: int | None) -> Tensor:
    if k is None or k >= scores.shape[1]:
        return scores
    best = scores.topk(k)
    return scores.new_full(scores.shape, -math.inf).scatter(1, best.indices, best.values)


@dataclass(frozen=True, kw_only=True)
class Sample(WithPrior):
    """Nucleus sampling. `top_k=1` is greedy decoding, and `top_p=1` samples from the whole distribution."""

    top_p: float = 0.9
    top_k: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("top_p", self.top_p, 0, 1, exclude_low=True)
        if self.top_k is not None:
            check_count("top_k", self.top_k)

    def check(self, job: Job) -> None:
        """Any guide will do, or none: it only scores the result."""

    def pick(self, log_probs: Tensor, texts: Texts, seeds: Tensor) -> Tensor:
        return draw_nucleus(keep_top_k(log_probs, self.top_k), keys_for(texts, seeds), self.top_p)

    def decode(self, job: Job) -> list[Continuation]:
        prompts, seeds = job.prompts(), job.seeds()
        reader = job.lm.open(prompts.slots.numel())

        def choose(texts: Texts, rows: Tensor) -> Tensor:
            return self.pick(self.log_prior(reader, texts), texts, seeds[rows])

        return [Continuation(new, len(new), 0) for new in token_by_token(job, prompts, choose)]
