"""Beam search and beam sampling, as sources of proposals for re-ranking."""

import math

import torch
from torch import Tensor

from ctgen.methods.base import Job
from ctgen.methods.draws import gumbel, keys_for
from ctgen.methods.prior import WithPrior
from ctgen.models.ending import would_end
from ctgen.models.lm import Reader
from ctgen.models.texts import Texts


def beams(
    job: Job, prior: WithPrior, reader: Reader, texts: Texts, sampled: bool
) -> tuple[Texts, Tensor, Tensor]:
    """The k likeliest finished texts that k beams find. `texts` holds k copies of each of B prompts.

    Returns those B · k texts, their log-likelihoods [B, k] (-inf where fewer exist), and the LM steps [B].
    There is no length penalty. With `sampled`, a beam offers only k tokens, drawn without replacement
    (Caccia et al. 2020).
    """
    lm, b = job.lm, len(job.requests)
    k, seeds = len(texts) // b, job.seeds()
    first_row = torch.arange(b, device=lm.device)[:, None] * k
    scores = torch.full((b, k), -math.inf, device=lm.device)
    done_scores, done_tokens, done_lengths = scores.clone(), texts.tokens, texts.lengths
    scores[:, 0] = 0  # the beams are all alike at first, so only one is live
    steps = torch.zeros_like(seeds)

    for step in range(job.max_new_tokens):
        job.progress(b)
        live = scores.flatten().isfinite().nonzero()[:, 0]
        if not len(live):
            continue
        steps += scores.isfinite().sum(1)
        log_probs = prior.log_prior(reader, texts[live])
        width = min(k if sampled else k + len(lm.end_tokens), lm.vocab_size)
        noise = gumbel(keys_for(texts[live], seeds[live // k]), lm.vocab_size) if sampled else 0
        offered = texts.tokens.new_zeros(b * k, width)
        offered[live] = (log_probs + noise).topk(width).indices
        totals = scores.new_full((b * k, width), -math.inf)
        totals[live] = scores.flatten()[live, None] + log_probs.gather(1, offered[live])
        ends = torch.full_like(offered, step == job.max_new_tokens - 1, dtype=torch.bool)
        ends[live] |= would_end(lm, texts[live], offered[live])
        totals, offered, ends = totals.view(b, -1), offered.view(b, -1), ends.view(b, -1)

        # Those of the k best that end here compete with the texts that ended earlier.
        best, places = totals.topk(k)
        ended = texts[(first_row + places // width).flatten()].append(offered.gather(1, places).flatten())
        rivals = torch.cat([done_scores, best.masked_fill(~ends.gather(1, places), -math.inf)], 1)
        done_scores, winners = rivals.topk(k)
        source = (first_row + winners % k + winners // k * b * k).flatten()
        done_tokens = torch.cat([done_tokens, ended.tokens])[source]
        done_lengths = torch.cat([done_lengths, ended.lengths])[source]

        # The k best that go on are the beams. Scores only fall, so one below all finished texts is dead.
        scores, places = totals.masked_fill(ends, -math.inf).topk(k)
        scores = scores.masked_fill(scores < done_scores[:, -1:], -math.inf)
        texts = texts.branch((first_row + places // width).flatten()).append(
            offered.gather(1, places).flatten()
        )

    own_slots = torch.arange(done_tokens.numel(), device=lm.device).view_as(done_tokens)
    return Texts(done_tokens, done_lengths, own_slots, texts.origin), done_scores, steps
