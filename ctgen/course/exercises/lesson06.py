"""Lesson 06."""

from types import SimpleNamespace

import torch

from ctgen.course import mocks
from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


@exercise(
    (".logsumexp", ".sum", "You summed the logs, which asks for every word at once. Sum the probabilities."),
    ("-log_q", "log_q", "A sign is missing: descending this would push the bag's words down."),
)
def bag_loss(draw: Draw) -> list[Case]:
    return [(draw.noise(2, 4).log_softmax(1), torch.tensor([True, False, True, False]))]


@exercise(
    ("dim=1, keepdim=True", "", "You used one norm for the batch, which couples its prompts."),
    ("-step_size", "step_size", "That goes uphill. Step against the gradient."),
    ("**gamma", "", "Raise the norm to the power γ."),
)
def normalised_step(draw: Draw) -> list[Case]:
    return [(draw.noise(2, 3), 0.1, 1.0), (draw.noise(3, 2, 2), 0.5, 1.5)]


def _past(draw: Draw) -> list[torch.Tensor]:
    return list(draw.noise(2, 2, 2, 1, 7, 4) / 2)


@exercise(
    (
        "gradient[..., :-window, :] = 0",
        "pass",
        "Only the positions in the window may move. Set the rest of the gradient to 0.",
    ),
    (
        "[..., :-window, :] =",
        "[..., -window:, :] =",
        "You froze the window. It is the part that moves.",
    ),
    ("+ step", "- step", "`step` has the minus sign already. Add what it returns."),
    (".sum(), past", ".mean(), past", "Sum the losses. With their mean, a text's gradient depends on B."),
    ("step(gradient, i)", "step(gradient, 0)", "Give `step` the number of the layer."),
)
def nudge(draw: Draw) -> list[Case]:
    return [
        (mocks.run_on_cache, _past(draw), mocks.first_token_loss, mocks.step, window) for window in (5, 2)
    ]


@exercise(
    (
        "forward(tokens, unmoved)",
        "forward(tokens, moved)",
        "log p must come from the cache that was never moved.",
    ),
    (
        "unmoved = output.past",
        "pass",
        "The unmoved cache must grow too. Keep the one that `forward` returns.",
    ),
    ("log_probs, moved =", "log_probs, _ =", "Keep the moved cache that `steer` returns."),
    (
        "steer(tokens, moved,",
        "steer(tokens, unmoved,",
        "Give `steer` the moved cache, so that its changes add up.",
    ),
    ("choose(log_probs,", "choose(output.log_q,", "You chose from log p. Choose from what `steer` returns."),
)
def write_loop(draw: Draw) -> list[Case]:
    models = mocks.steer_cache, mocks.likeliest
    return [(mocks.forward, draw.whole(4, 2, 2), _past(draw), *models, steps) for steps in (2, 9, 9)]


@exercise(
    (
        "log_q.exp() * (log_q - log_p)",
        "log_p.exp() * (log_p - log_q)",
        "That is KL(p ‖ q). Weight the terms by q.",
    ),
    ("log_q.exp() *", "log_q *", "Weight each term by q, and not by its logarithm."),
    (".sum(1)", ".mean(1)", "Sum over the vocabulary. The weights q make it a mean already."),
)
def kl_divergence(draw: Draw) -> list[Case]:
    return [tuple(draw.noise(2, 2, 4).log_softmax(2))]


@exercise(
    (
        "largest.maximum(flat.norm(dim=1))",
        "flat.norm(dim=1)",
        "You divided by this gradient's own norm. Use the largest so far.",
    ),
    ("norm(dim=1)", "norm()", "You used one norm for the batch, which couples its prompts."),
    (" ** 1.5", "", "Raise the largest norm to the power 1.5."),
)
def bag_step(draw: Draw) -> list[Case]:
    return [(draw.noise(2, 3), torch.tensor([9.0, 0]), 0.1), (draw.noise(3, 2, 2), draw.noise(3) + 2, 0.5)]


@exercise(
    (
        "log_q + (1 - fusion) * log_p).log_softmax(1)",
        "log_q.exp() + (1 - fusion) * log_p.exp()).log()",
        "That is the arithmetic mean. PPLM takes the geometric one: mix the logs.",
    ),
    (".log_softmax(1)", "", "The rows no longer sum to 1. Renormalise."),
    (
        "log_q + (1 - fusion) * log_p",
        "log_p + (1 - fusion) * log_q",
        "The weights are swapped. At 1 only q counts.",
    ),
)
def fuse(draw: Draw) -> list[Case]:
    return [(*draw.noise(2, 2, 4).log_softmax(2), 0.8)]


@exercise(
    ("settings.kl_weight * kl_divergence(output.log_q, log_p)", "0", "The KL term is missing from the loss."),
    (
        "kl_divergence(output.log_q, log_p)",
        "kl_divergence(log_p, output.log_q)",
        "The KL term is reversed. q comes first.",
    ),
    (", output.past", ", past", "Return the longer cache, from the last run of the LM."),
    ("range(settings.rounds)", "range(1)", "You took one round. Take `settings.rounds`."),
    (", settings.window)", ")", "Pass `settings.window` on to `nudge`."),
    (
        "fuse(output.log_q, log_p, settings.fusion)",
        "output.log_q",
        "Fuse log q with log p before you return it.",
    ),
)
def pplm_token(draw: Draw) -> list[Case]:
    log_p = draw.noise(2, 4).log_softmax(1)
    settings = SimpleNamespace(rounds=3, window=4, kl_weight=0.5, fusion=0.8)
    return [(mocks.run_on_cache, _past(draw), log_p, mocks.first_token_loss, mocks.step, settings)]
