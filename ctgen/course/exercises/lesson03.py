"""Lesson 03."""

from types import SimpleNamespace

import torch

from ctgen.course import mocks
from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


@exercise(
    ("log_likelihood + log_probs", "log_probs", "That is the last token alone. Add up all the steps."),
    (
        "log_probs.gather(1, new)[:, 0]",
        "log_probs.amax(1)",
        "Add the drawn token's log-probability, not the best's.",
    ),
    (
        "next_log_probs(texts)",
        "next_log_probs(start.repeat(n, 1))",
        "Ask the LM about the texts as they grow.",
    ),
    ("return texts,", "return texts[:, len(start) :],", "Return the whole texts, with the prompt."),
)
def sample_pool(draw: Draw) -> list[Case]:
    return [(draw.whole(5, 2), mocks.Proposer(draw.random(), words=5), *size) for size in ((2, 2), (4, 3))]


@exercise(
    (
        "alpha * log_guide + (1 - alpha)",
        "(1 - alpha) * log_guide + alpha",
        "α is on the wrong term. At α = 1 only the guide counts.",
    ),
    ("(1 - alpha) * ", "", "The likelihood needs its weight too, 1 - α."),
    (
        "return alpha",
        "return (log_guide.exp() ** alpha * log_likelihood.exp() ** (1 - alpha)).log()  #",
        "You left log space, and p(x) underflowed to 0. Stay in logs.",
    ),
)
def log_score(draw: Draw) -> list[Case]:
    return [(draw.noise(4) - 2, 5 * draw.noise(4) - 130, alpha) for alpha in (0.9, 0.5, 1.0)]


@exercise(
    ("not true.any()", "True", "You took the guide's favourite. Among true proposals take the likeliest."),
    ("not true.any()", "False", "Right, until no proposal is true. Then take the guide's favourite."),
    (
        "log_likelihood.masked_fill(~true, -torch.inf)",
        "true.int()",
        "'First' means likeliest, not first in the list.",
    ),
)
def first_true(draw: Draw) -> list[Case]:
    guide, likelihood = torch.tensor([0.7, 0.2, 0.99, 0.6]).log(), torch.tensor([-130.0, -120, -150, -125])
    drawn = [(draw.noise(9).sigmoid().log() - shift, draw.noise(9) - 50) for shift in (0, 0, 1)]
    return [(guide, likelihood), (guide - 1, likelihood), *drawn]


@exercise(
    (
        ".softmax(0)",
        ".exp() / log_scores.exp().sum()",
        "exp underflowed to 0 for every proposal. Subtract the largest log score first.",
    ),
    (".softmax(0)", " / log_scores.sum()", "You normalised the logs, which favours the worst proposal."),
)
def chances(draw: Draw) -> list[Case]:
    return [(draw.noise(4) - 2,), (draw.noise(4) - 130,)]


@exercise(
    ("scores.argmax()", "log_guide.argmax()", "Argmax goes by the α score, and not by the guide alone."),
    ("chances(scores)", "chances(log_guide)", "The sampling chooser goes by the α score too."),
    (
        "chances(scores)",
        "scores.exp()",
        "`draw_index` takes probabilities that sum to 1. Use your `chances`.",
    ),
    (
        "first_true(log_guide,",
        "first_true(scores,",
        "`first_true` takes the guide's scores, not the α scores.",
    ),
)
def rerank(draw: Draw) -> list[Case]:
    models, choosers = (
        [mocks.Proposer(draw.random(), words=5) for _ in range(5)],
        ("argmax", "first true", "sampling"),
    )
    return [(torch.tensor([1]), each, 8, 3, chooser, 0.4) for each in models for chooser in choosers]


@exercise(
    ("new_tensor([0, 1])", "new_tensor([1, 1])", "A choice is right if its label is its own target, 0 or 1."),
    (".mean().exp()", ".exp().mean()", "Take the mean of the logs first, and the exponential last."),
    (".mean().exp()", ".mean()", "That is the log of the perplexity. Take its exponential."),
    on_cpu=True,
)
def curve_point(draw: Draw) -> list[Case]:
    pools = SimpleNamespace(
        log_likelihood=draw.noise(7, 4) - 9,
        log_guide=draw.noise(7, 4, 2).log_softmax(2),
        oracle_label=draw.whole(2, 7, 4),
        log_perplexity=draw.noise(7, 4) + 3,
    )
    return [(pools, alpha) for alpha in (0.3, 0.7, 1.0)]


@exercise(
    ("return likelihood_loss", "return guide_gain", "That is 1 - α. A larger loss needs a larger α."),
    ("likelihood_loss + ", "", "That is α / (1 - α). Solve for α itself."),
)
def break_even(draw: Draw) -> list[Case]:
    return [(1.0, 9.0), (draw.uniform(0.1, 2), draw.uniform(5, 30))]
