"""Lesson 06."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ctgen.course.exercises.cases import noise
from ctgen.course.exercises.exercise import Exercise
from ctgen.methods import pplm


def bag_loss(log_q: Tensor, bag: Tensor) -> Tensor:
    return pplm.words_loss(bag[None])(log_q, log_q)


def fuse(log_q: Tensor, log_p: Tensor, fusion: float) -> Tensor:
    return pplm.fuse(log_q, log_p, fusion).log_softmax(1)


_LOG_Q, _LOG_P = noise(2, 2, 4).log_softmax(2)

Run = Callable[[list[Tensor]], tuple[Tensor, list[Tensor]]]


def toy_run(past: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """A next-token distribution that depends on all of `past`, and a past that is one position longer."""
    state = torch.stack([layer.sin().sum((1, 2, 3)) for layer in past]).sum(0)  # [B, width]
    return state.log_softmax(1), [torch.cat([layer, layer[..., -1:, :] / 2], 3) for layer in past]


def pplm_step(
    run: Run,
    past: list[Tensor],
    log_p: Tensor,
    bag: Tensor,
    step_size: float,
    window: int = 5,
    kl: float = 0.01,
    steps: int = 3,
    slip: str = "",
) -> tuple[Tensor, list[Tensor]]:
    movable = torch.arange(past[0].shape[3], device=log_p.device)[:, None] >= past[0].shape[3] - window
    for _ in range(steps):
        past = [layer.detach().requires_grad_() for layer in past]
        log_q = run(past)[0]
        first, second = (log_p, log_q) if slip == "reversed" else (log_q, log_p)
        loss = bag_loss(log_q, bag) + kl * (first.exp() * (first - second)).sum(1)
        pairs = zip(past, torch.autograd.grad(loss.sum(), past), strict=True)
        past = [layer.detach() + pplm.normalised_step(g * movable, step_size, 1.5) for layer, g in pairs]
    log_q, longer = run(past)
    return fuse(log_q, log_p, 0.85), past if slip == "short" else longer


EXERCISES = {
    "bag_loss": Exercise(
        bag_loss,
        [(_LOG_Q, torch.tensor([True, False, True, False]))],
        {
            "You summed the logs, which asks for every word at once. Sum the probabilities.": (
                lambda log_q, bag: -log_q[:, bag].sum(1)
            ),
            "A sign is missing: descending this would push the bag's words down.": lambda *x: -bag_loss(*x),
        },
    ),
    "normalised_step": Exercise(
        pplm.normalised_step,
        [(noise(2, 3), 0.1, 1.0), (noise(3, 2, 2), 0.5, 1.5)],
        {
            "You used one norm for the batch, which couples its prompts. Each row has its own.": (
                lambda g, size, gamma: -size * g / g.norm() ** gamma
            ),
            "That goes uphill. Step against the gradient.": lambda *x: -pplm.normalised_step(*x),
            "Raise the norm to the power γ.": lambda g, size, gamma: pplm.normalised_step(g, size, 1.0),
        },
    ),
    "fuse": Exercise(
        fuse,
        [(_LOG_Q, _LOG_P, 0.8)],
        {
            "That is the arithmetic mean. PPLM takes the geometric one: mix the logs.": (
                lambda q, p, g: (g * q.exp() + (1 - g) * p.exp()).log()
            ),
            "The rows no longer sum to 1. Renormalise.": pplm.fuse,
            "The weights are swapped. At fusion 1 only q counts.": lambda q, p, g: fuse(p, q, g),
        },
    ),
    "pplm_step": Exercise(
        pplm_step,
        [(toy_run, list(noise(2, 2, 2, 1, 7, 4)), _LOG_P, torch.tensor([True, False, False, False]), 0.2)],
        {
            "Only the last five positions may move. Set the gradient of the others to 0.": partial(
                pplm_step, window=7
            ),
            "The KL term is missing from the loss.": partial(pplm_step, kl=0),
            "The KL term is reversed. Weight the sum by q, and not by p.": partial(
                pplm_step, slip="reversed"
            ),
            "Return the longer cache, from the last run of the LM.": partial(pplm_step, slip="short"),
            "You took one step. Take three, each with a new gradient.": partial(pplm_step, steps=1),
        },
    ),
}
