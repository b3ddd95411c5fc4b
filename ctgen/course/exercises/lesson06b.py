"""Lesson 06b."""

import torch

from ctgen.course import mocks
from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


@exercise(
    ("(states - middle)", "states", "Subtract the middle between the two means first."),
    (" / direction.norm()", "", "Give the direction a length of 1."),
    (
        "(wanted.mean(0) + unwanted.mean(0)) / 2",
        "torch.cat([wanted, unwanted]).mean(0)",
        "The middle is halfway between the two means, even if one class has more examples.",
    ),
)
def position(draw: Draw) -> list[Case]:
    return [(draw.noise(2, 3), draw.noise(4, 3), draw.noise(5, 3))]


@exercise(
    (", i=i", "", "Every hook uses the last layer's number. Bind `i` when you make each hook."),
    ("change(i, output)", "None", "The outputs are unchanged. A hook must return what `change` gives."),
)
def hooked(draw: Draw) -> list[Case]:
    return [(mocks.Layers(draw.noise(4, 2)), mocks.stretch, draw.whole(4, 1, 2))]


@exercise(
    ("torch.stack", "torch.cat", "Stack the layers on a new first axis."),
    ("torch.stack(states)", "torch.stack(states, 1)", "The layers come first, and then the texts."),
)
def all_states(draw: Draw) -> list[Case]:
    return [(mocks.Layers(draw.noise(4, 2)), draw.whole(4, 2, 3))]


@exercise(
    ("wanted.mean(0) - unwanted.mean(0)", "unwanted.mean(0) - wanted.mean(0)", "The direction is reversed."),
    (" - unwanted.mean(0)", "", "Subtract the other mean. What the two groups share is not the attribute."),
    (" / direction.norm()", "", "Give the direction a length of 1."),
    ("dim=-1, keepdim=True", "", "Each state has its own norm, over the last axis."),
)
def steer_states(draw: Draw) -> list[Case]:
    return [(draw.noise(2, 2, 3), draw.noise(4, 3), draw.noise(5, 3), 0.3)]


@exercise(
    ("log_q.exp() @", "log_q @", "Blend the embeddings by the probabilities, and not by their logs."),
    (
        "log_q.exp() @ embeddings",
        "embeddings[log_q.argmax(1)]",
        "A chosen token has no gradient. Blend them all.",
    ),
    ("len(states[0]) + 1", "len(states[0])", "The mean is over one more state than the text has."),
    ("-head", "head", "A sign is missing: the loss is low when the target is likely."),
)
def head_loss(draw: Draw) -> list[Case]:
    log_q, embeddings, states = draw.noise(2, 5).log_softmax(1), draw.noise(5, 3), draw.noise(2, 4, 3)
    return [(log_q, embeddings, states, mocks.read, mocks.head, torch.tensor([0, 1]))]
