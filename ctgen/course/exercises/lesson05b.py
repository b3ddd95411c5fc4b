"""Lesson 05b."""

import torch

from ctgen.course import mocks
from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


@exercise(
    (" / lengths[:, None]", "", "Divide each sum by its text's length."),
    ("scale * ", "", "The scale a is missing."),
    (" + bias", "", "The bias b is missing."),
)
def class_loss(draw: Draw) -> list[Case]:
    return [(3 * draw.noise(3, 2) - 20, torch.tensor([4, 7, 5]), torch.tensor([0, 1, 1]), 1.5, draw.noise(2))]


@exercise(
    (
        "lm_weight * lm_loss + (1 - lm_weight)",
        "(1 - lm_weight) * lm_loss + lm_weight",
        "λ belongs on the LM loss, and 1 - λ on the class loss.",
    ),
    ("model.scale, model.bias", "1.0, torch.zeros(2)", "Give the class loss the model's own scale and bias."),
    ("optimiser.zero_grad()", "pass", "The gradients of earlier batches are still there. Call zero_grad."),
    ("optimiser.step()", "pass", "The model does not change. Call the optimiser's step."),
    on_cpu=True,
)
def train_cc_lm(draw: Draw) -> list[Case]:
    batches = [(draw.whole(4, 4, 3), torch.tensor([0, 1, 1, 0])) for _ in range(6)]
    return [(mocks.Bigrams(draw.noise(2, 4, 4)), batches, lm_weight) for lm_weight in (0.7, 0.2)]


@exercise(
    ("(tokens.shape[1] + 1)", "tokens.shape[1]", "With the candidate, the text has t + 1 tokens."),
    ("so_far + ", "", "The text so far counts too. Add the difference of its two sums."),
    ("model.scale * ", "", "The scale a is missing."),
    (" + model.bias[1] - model.bias[0]", "", "The difference of the two biases is missing."),
    (".log_softmax(2)", "", "The model gives logits. Turn them into log-probabilities first."),
    on_cpu=True,
)
def log_odds(draw: Draw) -> list[Case]:
    return [(mocks.Bigrams(draw.noise(2, 4, 4)), draw.whole(4, 2, length)) for length in (3, 5)]


@exercise(
    ("+ bias", "- bias", "The head start favours the class that we want. Add it."),
    ("odds + bias)", "odds) + bias", "Add the head start to the log-odds, inside the sigmoid."),
    ("logsigmoid", "sigmoid", "The push is added to logits, so it needs the logarithm of the posterior."),
)
def biased_push(draw: Draw) -> list[Case]:
    return [(2 * draw.noise(2, 4), 3.0, bias) for bias in (2.0, 0.5)]
