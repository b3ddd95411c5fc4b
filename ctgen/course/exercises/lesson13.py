"""Lesson 13."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from ctgen.course.exercises.cases import noise
from ctgen.course.exercises.exercise import Exercise
from ctgen.methods.fudge import reweigh


def best_of(rewards: Tensor, n: int) -> Tensor:
    return rewards[:, :n].argmax(1)


def rlhf_objective(log_pi: Tensor, log_p: Tensor, rewards: Tensor, beta: float) -> Tensor:
    kl = nn.functional.kl_div(log_p, log_pi, reduction="sum", log_target=True)
    return log_pi.exp() @ rewards - beta * kl


def dpo_loss(log_pi: Tensor, log_p: Tensor, winners: Tensor, losers: Tensor, beta: float) -> Tensor:
    implied = beta * (log_pi - log_p)
    return nn.functional.softplus(implied[losers] - implied[winners])


def fit_value_head(states: Tensor, scores: Tensor, steps: int, first: int = 0, zero: bool = True) -> Tensor:
    weight = states.new_zeros(states.shape[2], requires_grad=True)
    optimiser = torch.optim.Adam([weight], lr=0.1)
    for _ in range(steps):
        logits = states[:, first:] @ weight
        if zero:
            optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, scores[:, None].expand_as(logits)).backward()
        optimiser.step()
    return weight.detach()


def steer_logits(
    input_ids: Tensor,
    logits: Tensor,
    log_value: Callable[[Tensor], Tensor],
    k: int,
    weight: float,
    rest: float | None = -torch.inf,
) -> Tensor:
    best, tokens = logits.topk(k)
    longer = torch.cat([input_ids.repeat_interleave(k, 0), tokens.view(-1, 1)], 1)
    others = logits if rest is None else torch.full_like(logits, rest)
    return others.scatter(1, tokens, reweigh(best, log_value(longer).view(-1, k), weight))


def _log_value(rows: Tensor) -> Tensor:
    return -(rows.sum(1) % 5) / 4


_LOG_PI, _LOG_P = noise(2, 4).log_softmax(1)

EXERCISES = {
    "best_of": Exercise(
        best_of,
        [(noise(3, 6), n) for n in (2, 4)],
        {
            "Choose among the first n replies only.": lambda r, n: r.argmax(1),
            "Those are the rewards. Return where they are.": lambda r, n: r[:, :n].amax(1),
        },
    ),
    "rlhf_objective": Exercise(
        rlhf_objective,
        [(_LOG_PI, _LOG_P, noise(4), beta) for beta in (1.0, 0.3)],
        {
            "The KL term is a penalty. Subtract it.": lambda pi, p, r, beta: rlhf_objective(pi, p, r, -beta),
            "β is missing.": lambda pi, p, r, beta: rlhf_objective(pi, p, r, 1),
        },
    ),
    "dpo_loss": Exercise(
        dpo_loss,
        [(_LOG_PI, _LOG_P, torch.tensor([0, 3, 1]), torch.tensor([1, 2, 3]), 0.5)],
        {
            "You left out the reference model, log p.": lambda pi, p, *x: dpo_loss(pi, 0 * p, *x),
            "The winners and the losers are swapped.": lambda pi, p, w, x, beta: dpo_loss(pi, p, x, w, beta),
        },
    ),
    "fit_value_head": Exercise(
        fit_value_head,
        [(noise(6, 3, 4), noise(6).sigmoid(), 12)],
        {
            "Only the finished texts were used. Every prefix learns its text's score.": partial(
                fit_value_head, first=-1
            ),
            "The gradients of earlier steps are still there. Call zero_grad.": partial(
                fit_value_head, zero=False
            ),
        },
        on_cpu=True,
    ),
    "steer_logits": Exercise(
        steer_logits,
        [(torch.tensor([[1, 2], [3, 1]]), noise(2, 5), _log_value, 3, 4.0)],
        {
            "A token that was not scored must get -inf, or it beats those that were.": partial(
                steer_logits, rest=None
            ),
            "The weight ω is missing.": lambda ids, x, value, k, _: steer_logits(ids, x, value, k, 1.0),
        },
    ),
}
