"""Lesson 05."""

from functools import partial

import torch
from torch import Tensor, nn

from ctgen.course.exercises.cases import noise
from ctgen.course.exercises.exercise import Exercise
from ctgen.methods import gedi
from ctgen.training.losses import cc_lm_loss


def class_loss(sums: Tensor, lengths: Tensor, own: Tensor, scale: float, bias: Tensor) -> Tensor:
    return cc_lm_loss(sums, lengths, own, sums.new_tensor(scale), bias, lm_weight=0)


def next_posterior(so_far: Tensor, next_log_probs: Tensor, length: int, scale: float, bias: Tensor) -> Tensor:
    lengths = so_far.new_tensor([length])
    return gedi.code_posterior(so_far[None], next_log_probs[None], lengths, scale, bias)[0]


def survivors(posterior: Tensor, weighted: Tensor, rho: float, tau: float) -> Tensor:
    return gedi.survivors(posterior.log()[None], weighted.log()[None], rho, tau)[0]


def _one_short(posterior: Tensor, weighted: Tensor, rho: float, tau: float) -> Tensor:
    order = posterior.argsort(descending=True)
    return (weighted[order].cumsum(0) <= rho)[order.argsort()] | (posterior >= tau)


_LENGTHS = torch.tensor([4, 7, 5])
_CODES = torch.tensor([0, 1, 1])
_POSTERIOR = torch.tensor([0.3, 0.7, 0.9, 0.6, 0.85])
_WEIGHTED = torch.tensor([0.4, 0.25, 0.05, 0.2, 0.1])


class Bigrams(nn.Module):
    """The smallest CC-LM: a table of logits for each code and previous token."""

    __name__ = "a CC-LM"

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(noise(2, 4, 4))

    def forward(self, tokens: Tensor, code: int) -> Tensor:
        return self.table[code, nn.functional.pad(tokens[:, :-1], (1, 0))]


def train_cc_lm(
    model: nn.Module,
    batches: list[tuple[Tensor, Tensor]],
    lm_weight: float,
    zero: bool = True,
    rate: float = 0.01,
) -> list[float]:
    optimiser, losses = torch.optim.Adam(model.parameters(), lr=rate), []
    for tokens, own in batches:
        surprise = [
            nn.functional.cross_entropy(model(tokens, c).mT, tokens, reduction="none") for c in (0, 1)
        ]
        sums, lengths = -torch.stack(surprise, 1).sum(2), torch.full_like(own, tokens.shape[1])
        loss = cc_lm_loss(sums, lengths, own, torch.tensor(1.0), torch.zeros(2), lm_weight)
        if zero:
            optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


_BATCHES = [((noise(4, 3, seed=seed).abs() * 1.99).long(), torch.tensor([0, 1, 1, 0])) for seed in range(6)]


EXERCISES = {
    "class_loss": Exercise(
        class_loss,
        [(3 * noise(3, 2) - 20, _LENGTHS, _CODES, 1.5, torch.tensor([0.2, -0.1]))],
        {
            "Divide each sum by its text's length.": lambda s, n, *x: class_loss(s, torch.ones_like(n), *x),
            "The scale a is missing.": lambda s, n, own, a, b: class_loss(s, n, own, 1.0, b),
            "The bias b is missing.": lambda s, n, own, a, b: class_loss(s, n, own, a, 0 * b),
        },
    ),
    "next_posterior": Exercise(
        next_posterior,
        [(noise(c) - 9, noise(c, 4).log_softmax(1), 3, 1.5, noise(c, seed=1) / 4) for c in (2, 3)],
        {
            "The length must count the new token too.": lambda s, x, n, a, b: next_posterior(
                s, x, n - 1, a, b
            ),
            "You judged the new token alone. Add the text so far.": lambda s, *x: next_posterior(0 * s, *x),
            "You normalised over the vocabulary. The codes compete, for each token.": (
                lambda s, x, n, a, b: (a * (s[:, None] + x) / (n + 1) + b[:, None]).log_softmax(1)
            ),
        },
    ),
    "survivors": Exercise(
        survivors,
        [(_POSTERIOR, _WEIGHTED, rho, tau) for rho, tau in ((0.2, 0.8), (0.01, 0.8), (0.01, 0.95))],
        {
            "You dropped the token that crosses ρ, so that sometimes none survives.": _one_short,
            "Tokens whose posterior reaches τ always survive.": lambda p, w, rho, tau: survivors(
                p, w, rho, 2
            ),
            "You went down the weighted probabilities. Go down the posterior.": (
                lambda p, w, rho, tau: survivors(w, w, rho, 2) | (p >= tau)
            ),
        },
    ),
    "train_cc_lm": Exercise(
        train_cc_lm,
        [(Bigrams(), _BATCHES, lm_weight) for lm_weight in (0.7, 0.2)],
        {
            "λ belongs on the LM loss, and 1 - λ on the class loss.": lambda m, b, w: train_cc_lm(
                m, b, 1 - w
            ),
            "The gradients of earlier batches are still there. Call zero_grad.": partial(
                train_cc_lm, zero=False
            ),
            "The model does not change. Call the optimiser's step.": partial(train_cc_lm, rate=0),
        },
        on_cpu=True,
    ),
}
