"""Lesson 05."""

import torch

from ctgen.course import mocks
from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


@exercise(
    ("(length + 1)", "length", "The length must count the new token too."),
    ("so_far[:, None] + ", "", "You judged the new token alone. Add the text so far."),
    ("softmax(0)", "softmax(1)", "You normalised over the vocabulary. The codes compete, for each token."),
)
def next_posterior(draw: Draw) -> list[Case]:
    return [(draw.noise(c) - 9, draw.noise(c, 4).log_softmax(1), 3, 1.5, draw.noise(c) / 4) for c in (2, 3)]


@exercise(
    (" - weighted[order]", "", "You dropped the token that crosses ρ, so that sometimes none survives."),
    (" | (posterior >= tau)", "", "Tokens whose posterior reaches τ always survive."),
    (
        "posterior.argsort",
        "weighted.argsort",
        "You went down the weighted probabilities. Go down the posterior.",
    ),
)
def survivors(draw: Draw) -> list[Case]:
    tables = torch.tensor([[0.3, 0.7, 0.9, 0.6, 0.85], [0.4, 0.25, 0.05, 0.2, 0.1]])
    drawn = draw.noise(12).sigmoid(), draw.noise(12).softmax(0), 0.5, 0.8
    return [*((*tables, rho, tau) for rho, tau in ((0.2, 0.8), (0.01, 0.8), (0.01, 0.95))), drawn]


@exercise(
    ("so_far + under_codes[:, token]", "so_far", "Add the new token's log-probabilities to the sums S."),
    ("so_far + under_codes[:, token]", "under_codes[:, token]", "S is the sum over the whole text."),
    ("omega * ", "", "The weight ω is missing."),
    ("choose(kept,", "choose(weighted,", "Filter the weighted distribution before you choose."),
    ("log_posterior.exp()", "log_posterior", "`survivors` takes the posterior, and not its log."),
    on_cpu=True,
)
def gedi_loop(draw: Draw) -> list[Case]:
    models = [mocks.Conditional(draw.random(), words=12, limit=limit) for limit in (3, 5, *[9] * 6)]
    return [([1, 2], each, i % 2, omega) for i, each in enumerate(models) for omega in (0.5, 5.0)]


@exercise(
    ("expert - anti_expert", "anti_expert - expert", "That steers towards the anti-expert."),
    (
        "(expert - anti_expert)",
        "expert",
        "Subtract the anti-expert, or you reward every common word of a review.",
    ),
    (
        "log_p.topk(k)",
        "steered.topk(k)",
        "Choose the k candidates by the LM alone. The experts may love a token that does not fit.",
    ),
)
def dexperts(draw: Draw) -> list[Case]:
    return [(*draw.noise(3, size).log_softmax(1), strength, 3) for size, strength in ((5, 1.0), (9, 2.5))]
