"""Lesson 04."""

import torch

from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


@exercise(
    (
        "probs.argmax(1) == targets",
        "probs.gather(1, targets[:, None])",
        "That is the mean probability of the target. Count the texts where it comes first.",
    ),
    (
        "probs.argmax(1) == targets",
        "probs.gather(1, targets[:, None]) > 0.5",
        "With three classes the likeliest may have less than 0.5. Use argmax.",
    ),
    on_cpu=True,
)
def accuracy(draw: Draw) -> list[Case]:
    small = torch.tensor([[0.4, 0.3, 0.3], [0.1, 0.8, 0.1], [0.2, 0.1, 0.7]]), torch.tensor([0, 1, 0])
    return [small, (draw.noise(30, 3).softmax(1), draw.whole(3, 30))]


@exercise(
    ("-text", "text", "A sign is missing: perplexity is at least 1."),
    (
        ".mean().exp()",
        ".exp().mean()",
        "You averaged the perplexities, so one wild text decides. Average their logs.",
    ),
    (
        "stack([-text.mean()",
        "cat([-text",
        "You pooled the tokens, so long texts count more. Average within each text first.",
    ),
)
def perplexity(draw: Draw) -> list[Case]:
    small = [torch.tensor([-1.0, -3.0]), torch.tensor([-4.0, -2.0, -6.0])]
    return [(small,), ([draw.noise(n) - 3 for n in (2, 9, 4)],)]


@exercise(
    (
        "(count(words) & most).total()",
        "sum(k for gram, k in count(words).items() if gram in most)",
        "Clip: an n-gram counts no more often than one other text has it.",
    ),
    ("most |=", "most +=", "You added the other texts' counts. Take their maximum."),
)
def overlap(draw: Draw) -> list[Case]:
    first, *others = (draw.choices("abc", k=length) for length in (14, 6, 8))
    return [(list("aaab"), [list("ab"), list("ca")], 1), (first, others, 2), (first, others, 3)]


@exercise(
    ("2.5, 97.5", "5, 95", "That is a 90% interval. Leave 2.5% on each side."),
    (".mean(1)", "", "That is the spread of the values. Take the mean of each resample first."),
    (".mean(1)", ".mean(0)", "You averaged over the wrong axis. A row is one resample."),
)
def bootstrap(draw: Draw) -> list[Case]:
    return [(draw.noise(8).numpy(), draw.whole(8, 60, 8).numpy())]


@exercise(
    (
        "theirs[other_resamples]",
        "theirs[resamples]",
        "With the same indices for both, that interval is paired too.",
    ),
    ("ours - theirs", "theirs - ours", "The difference is ours minus theirs."),
    (
        "bootstrap(ours - theirs, resamples)",
        "bootstrap(ours, resamples) - bootstrap(theirs, resamples)",
        "You subtracted two intervals. Subtract the values, and bootstrap those.",
    ),
)
def compare(draw: Draw) -> list[Case]:
    return [(*draw.noise(2, 8).numpy(), *draw.whole(8, 2, 60, 8).numpy())]
