"""Pools of proposals with the oracles' opinion of every one, so that any choice is quick to score."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ctgen.evaluation.oracles import surprise
from ctgen.generation import propose
from ctgen.methods.rerank import Rerank
from ctgen.tasks.task import Task


@dataclass(frozen=True)
class JudgedPools:
    """n nucleus proposals for each of P prompts. The tensors are on the CPU."""

    texts: list[list[str]]  # prompt + proposal
    log_likelihood: Tensor  # [P, n]
    log_guide: Tensor  # [P, n, labels]
    oracle_label: Tensor  # [P, n]
    log_perplexity: Tensor  # [P, n]  by the oracle LM; NaN where a proposal is empty

    def outcome(self, chosen: Tensor) -> tuple[float, float]:
        """Accuracy and perplexity, where `chosen` [P, labels] is the proposal taken for each target."""
        right = self.oracle_label.gather(1, chosen) == torch.arange(chosen.shape[1], device=chosen.device)
        return right.float().mean().item(), self.log_perplexity.gather(1, chosen).nanmean().exp().item()


def judged_pools(
    task: Task, prompts: Sequence[str], tokens: int, seeds: Sequence[int], proposals: int = 50, spare: int = 0
) -> JudgedPools:
    """With `spare`, that many more are drawn and the shortest left out: a text that ends early is likely
    merely because it is short."""
    lm, method = task.lm(), Rerank(proposals=proposals + spare)
    pools = propose(lm, task.guide(), prompts, method, max_new_tokens=tokens, seed=seeds, batch_size=8)
    kept = [sorted(range(proposals + spare), key=lambda i: -len(p.token_ids[i]))[:proposals] for p in pools]
    starts = [prompt for prompt in prompts for _ in range(proposals)]
    rows = [pool.token_ids[i] for pool, own in zip(pools, kept, strict=True) for i in own]
    endings = [lm.continuation(lm.encode(start), row) for start, row in zip(starts, rows, strict=True)]
    texts = [start + ending for start, ending in zip(starts, endings, strict=True)]
    total, counts = surprise(task.lm("oracle-lm"), starts, endings)
    return JudgedPools(
        [texts[i : i + proposals] for i in range(0, len(texts), proposals)],
        torch.stack([pool.log_likelihood[own] for pool, own in zip(pools, kept, strict=True)]).cpu(),
        torch.stack([pool.log_guide[own] for pool, own in zip(pools, kept, strict=True)]).cpu(),
        task.guide("oracle").log_probs(texts).argmax(1).view(-1, proposals).cpu(),
        (total / counts).view(-1, proposals).cpu(),
    )
