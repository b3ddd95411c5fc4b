"""The losses: next-token prediction, the CC-LM's mix of that with a class loss, and a guide's on prefixes."""

from typing import Any

import torch
from torch import Tensor, nn

from ctgen.backend.architectures import body_of
from ctgen.guides.conditional import class_logits
from ctgen.models.texts import Texts


class _TokenLogProbs(torch.autograd.Function):
    """log_softmax, then pick each token. Autograd's version fills four [M, T, V] tensors; this fills one."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, tokens: Tensor) -> Tensor:
        with torch.autocast(logits.device.type, enabled=False):
            ctx.probs, ctx.tokens = logits.softmax(-1), tokens
        return ctx.probs.gather(2, tokens)[..., 0].float().clamp(min=1e-30).log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        probs, ctx.probs = ctx.probs, None
        probs.scatter_(2, ctx.tokens, probs.gather(2, ctx.tokens) - 1)  # softmax minus one-hot
        return probs.mul_(-gradient[..., None].to(probs.dtype)), None


def states_of(model: Any, texts: Texts) -> Tensor:
    """[M, T, width]. Padding is on the right, where a causal model cannot see it."""
    ones = torch.ones_like(texts.tokens)
    return body_of(model)(input_ids=texts.tokens, attention_mask=ones, use_cache=False).last_hidden_state


def log_likelihood(model: Any, texts: Texts, starts: Tensor, states: Tensor | None = None) -> Tensor:
    """The summed log-probability of each text from position `starts` on: [M]."""
    scored = (texts.mask & (texts.positions >= starts[:, None]))[:, 1:]
    states = states_of(model, texts) if states is None else states
    logits = model.get_output_embeddings()(states[:, :-1])
    return (_TokenLogProbs.apply(logits, texts.tokens[:, 1:, None]) * scored).sum(1)


def lm_loss(model: Any, texts: Texts) -> Tensor:
    return -log_likelihood(model, texts, torch.ones_like(texts.lengths)).sum() / (texts.lengths - 1).sum()


def cc_lm_loss(
    sums: Tensor, tokens: Tensor, own: Tensor, scale: Tensor, bias: Tensor, lm_weight: float
) -> Tensor:
    """λ · LM loss + (1 - λ) · class loss.

    `sums` [M, codes] is each text's log-likelihood under each code, `tokens` [M] its length
    and `own` [M] its code.
    """
    generative = -(sums.gather(1, own[:, None])[:, 0] / tokens).mean()
    discriminative = nn.functional.cross_entropy(class_logits(sums, tokens[:, None], scale, bias), own)
    return lm_weight * generative + (1 - lm_weight) * discriminative


def reminder_loss(states: Tensor, after_code: Tensor, codes: Tensor, count: int) -> Tensor:
    """Asks that a fixed linear probe can read the control code from every state that follows it.

    A small LM trained on little text otherwise learns to ignore its code, as noise, before it learns what the
    code predicts. `states` is [M, T, width], `after_code` [M, T], and `codes` [M] is each row's, of `count`.
    """
    probe = torch.randn(states.shape[2], count, generator=torch.Generator().manual_seed(0), device="cpu")
    logits = states.float() @ (0.7 * nn.functional.normalize(probe, dim=0)).to(states.device)
    each = codes[:, None].expand_as(after_code)
    return nn.functional.cross_entropy(logits[after_code], each[after_code])


def prefix_loss(logits: Tensor, lengths: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy of every prefix against its text's label: [M, T, labels], [M], [M].

    Longer prefixes weigh more, since a first word often says nothing of the label.
    """
    positions = torch.arange(1, logits.shape[1] + 1, device=logits.device)
    weights = positions * (positions <= lengths[:, None])
    each = labels[:, None].expand_as(weights)
    losses = nn.functional.cross_entropy(logits.transpose(1, 2), each, reduction="none")
    return ((losses * weights).sum(1) / weights.sum(1)).mean()
