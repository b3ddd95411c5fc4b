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
    ("optimiser.zero_grad()", "pass", "The gradients of earlier batches are still there. Call zero_grad."),
    ("optimiser.step()", "pass", "The model does not change. Call the optimiser's step."),
    on_cpu=True,
)
def train_cc_lm(draw: Draw) -> list[Case]:
    batches = [(draw.whole(4, 4, 3), torch.tensor([0, 1, 1, 0])) for _ in range(6)]
    return [(mocks.Bigrams(draw.noise(2, 4, 4)), batches, lm_weight) for lm_weight in (0.7, 0.2)]


@exercise(
    ("+ bias", "- bias", "The bias favours the class that we want. Add it."),
    ("posterior.logit()", "posterior.log()", "Add the bias to the logit, and not to the logarithm."),
    ("shifted.log()", "shifted", "P' is raised to the power ω, so multiply its logarithm by ω."),
)
def biased_weighting(draw: Draw) -> list[Case]:
    return [(draw.noise(4).log_softmax(0), draw.noise(4).sigmoid(), bias, 3.0) for bias in (2.0, 0.5)]
