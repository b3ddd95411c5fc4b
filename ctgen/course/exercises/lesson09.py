"""Lesson 09."""

import numpy as np
import torch

from ctgen.course import mocks
from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


@exercise(
    ("[models.log_guide(texts).exp()]", "[]", "The first score is that of the text with no roll-out."),
    (".exp()", "", "Those are logs. Return probabilities."),
    ("texts = torch.cat([texts, new], 1)", "pass", "Append each new token before you ask the models again."),
    ("stack(scores, 1)", "stack(scores)", "The axes are swapped. A row belongs to one text."),
)
def look_ahead(draw: Draw) -> list[Case]:
    return [(draw.whole(5, 3, 2), mocks.Proposer(draw.random(), words=5), steps) for steps in (1, 3)]


@exercise(
    ("rows - rows[0]", "(rows - rows[0]).mean(1)", "Keep each prompt's own gain: the test needs the pairs."),
    ("rows[0]", "rows[0].mean()", "Subtract each prompt's own baseline, not the mean of all."),
    ("rows - rows[0]", "rows[0] - rows", "The sign is reversed: a gain is the roll-out minus the baseline."),
)
def gains(draw: Draw) -> list[Case]:
    outcomes = mocks.Problem(draw.random(), words=1).outcomes
    return [(outcomes, [0, 3]), (outcomes, [0, 3, 10])]


@exercise(
    ("abs(", "(", "That is one-sided. Compare absolute values."),
    (
        "))).mean()",
        "))).sum() / (len(signs) + 1) + 1 / (len(signs) + 1)",
        "Adding 1 above and below is a common variant. Here, return the plain share.",
    ),
    (">=", ">", "A flip that ties with the observed mean counts too. Use >=."),
)
def flip_test(draw: Draw) -> list[Case]:
    signs = np.array([[1 - 2 * (row >> bit & 1) for bit in range(5)] for row in range(32)])
    fixed = [np.array([1.0, 1, 0, 1, -1]), np.array([-0.5, -2, 0.25, -1, -4])]
    return [(differences, signs) for differences in (*fixed, draw.whole(40, 5).numpy() / 4 - 3)]


@exercise(
    (
        "wrong & (guide_scores <= 0.5)",
        "guide_scores <= 0.5",
        "Only a text that the oracle rejects is an error.",
    ),
    (".mean()", ".sum()", "Those are counts. Give their shares of all the texts."),
    (".mean()", ".sum() / wrong.sum()", "Give the shares of all the texts, and not of the wrong ones."),
)
def error_shares(draw: Draw) -> list[Case]:
    small = np.array([0.2, 0.9, 0.4, 0.8, 0.7]), np.array([0.1, 0.3, 0.9, 0.2, 0.9])
    return [small, tuple(draw.noise(2, 40).sigmoid().numpy())]


@exercise(
    (
        "runs[name][1]",
        "runs[name][0]",
        "The gains are in the judge's probability, which is a run's second array.",
    ),
    ("(by_judge > 0.5).mean()", "by_judge.mean()", "The accuracy is the share that is above 0.5."),
    (
        "error_shares(by_guide, by_judge)",
        "error_shares(by_judge, by_guide)",
        "`error_shares` takes the guide's array first.",
    ),
    ("flip_test(gain,", "flip_test(by_judge,", "Test the gains, and not the probabilities themselves."),
)
def paired_study(draw: Draw) -> list[Case]:
    runs = {
        name: tuple((2 * draw.whole(16, 2, 12).numpy() + 1) / 32) for name in ("first", "second", "third")
    }
    return [(runs, 2 * draw.whole(2, 40, 12).numpy() - 1)]


@exercise(
    ("positive.argsort()", "torch.arange(len(positive))", "Sort the texts by their probability first."),
    ("argsort()", "argsort(descending=True)", "The lowest group comes first."),
    (".view(groups, -1)", ".view(-1, groups).T", "A group is a run of neighbours in the sorted order."),
    on_cpu=True,
)
def reliability(draw: Draw) -> list[Case]:
    small = torch.tensor([0.7, 0.3, 0.55, 0.6, 0.4, 0.5]), torch.tensor([1, 0, 1, 1, 0, 0]), 2
    return [small, (draw.noise(12).sigmoid(), draw.whole(2, 12), 4)]


@exercise(
    (".softmax(1)", ".exp()", "Each row must sum to 1 again."),
    ("* factor", "/ factor", "That softens the guide. Multiply the logits by the factor."),
    ("probs.log()", "probs", "You multiplied the probabilities. Take their logs first."),
)
def sharpen(draw: Draw) -> list[Case]:
    return [(draw.noise(1, 2).softmax(1), 2), (draw.noise(2, 3).softmax(1), 4)]


@exercise(
    (".log().mean()", ".mean()", "Take the logs. The mean probability itself favours the largest factor."),
    ("min(factors", "max(factors", "That is the worst factor. The loss is the *negative* mean log."),
    (
        "min(factors, key=loss)",
        "factors.index(min(factors, key=loss))",
        "Return the factor, and not its place.",
    ),
    on_cpu=True,
)
def fit_factor(draw: Draw) -> list[Case]:
    def case(hesitation: float) -> Case:
        logits = draw.noise(40, 2)
        classes = (logits + draw.noise(40, 2)).argmax(1)
        return (logits / hesitation).softmax(1), classes, [n / 4 for n in range(1, 33)]

    return [case(1), case(3)]
