"""Lesson 13."""

import torch

from ctgen.course import mocks
from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


@exercise(
    ("[:, :n]", "", "Choose among the first n replies only."),
    ("argmax", "amax", "Those are the rewards. Return where they are."),
)
def best_of(draw: Draw) -> list[Case]:
    return [(draw.noise(5, 6), n) for n in (2, 4)]


@exercise(
    ("- beta", "+ beta", "The KL term is a penalty. Subtract it."),
    ("beta * kl", "kl", "β is missing."),
)
def rlhf_objective(draw: Draw) -> list[Case]:
    return [(*draw.noise(2, 4).log_softmax(1), draw.noise(4), beta) for beta in (1.0, 0.3)]


@exercise(
    (" - log_p)", ")", "You left out the reference model, log p."),
    ("[winners] - implied[losers]", "[losers] - implied[winners]", "The winners and the losers are swapped."),
)
def dpo_loss(draw: Draw) -> list[Case]:
    return [(*draw.noise(2, 4).log_softmax(1), torch.tensor([0, 3, 1]), torch.tensor([1, 2, 3]), 0.5)]


def _conversations(draw: Draw) -> Case:
    """Tokens, and which of them are the reply. The second reply is shorter, and has padding after it."""
    return draw.whole(4, 2, 5), torch.tensor([[0, 0, 1, 1, 1], [0, 0, 1, 1, 0]]).bool()


@exercise(
    ("logits[:, :-1]", "logits[:, 1:]", "The logits at position t predict the token at t + 1. Shift by one."),
    (
        "in_reply[:, 1:]",
        "in_reply[:, :-1]",
        "The mask belongs to the predicted tokens. Shift it as they are.",
    ),
    (" * in_reply[:, 1:]", "", "The question and the padding must not count."),
    (".log_softmax(2)", "", "Those are logits. Make them log-probabilities first."),
)
def reply_log_probs(draw: Draw) -> list[Case]:
    return [(draw.noise(2, 5, 4), *_conversations(draw))]


@exercise(
    ("reference(tokens)", "policy(tokens)", "log p comes from the reference model, which does not change."),
    ("log_p, 0, 1,", "log_p, 1, 0,", "Row 0 is the winner, and row 1 the loser."),
    ("optimiser.zero_grad()", "pass", "The gradients of earlier pairs are still there. Call zero_grad."),
    ("optimiser.step()", "pass", "The policy does not change. Call the optimiser's step."),
)
def train_dpo(draw: Draw) -> list[Case]:
    policy, reference = map(mocks.Chatter, draw.noise(2, 4, 4))
    return [(policy, reference, [_conversations(draw) for _ in range(6)], 0.5, 0.1)]


@exercise(
    (
        "states @",
        "states[:, -1:] @",
        "Only the finished texts were used. Every prefix learns its text's score.",
    ),
    ("optimiser.zero_grad()", "pass", "The gradients of earlier steps are still there. Call zero_grad."),
    on_cpu=True,
)
def fit_value_head(draw: Draw) -> list[Case]:
    return [(draw.noise(6, 3, 4), draw.noise(6).sigmoid(), 12)]


@exercise(
    (
        "torch.full_like(logits, -torch.inf)",
        "logits",
        "A token that was not scored must get -inf, or it beats those that were.",
    ),
    ("weight * ", "", "The weight ω is missing."),
)
def steer_logits(draw: Draw) -> list[Case]:
    return [(draw.whole(5, 2, 2), draw.noise(2, 5), mocks.log_value, 3, 4.0)]
