"""Lesson 01."""

import torch

from ctgen.course import mocks
from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.mocks import Draw


@exercise(
    ("/ temperature", "* temperature", "You multiplied by the temperature. Divide: a high one flattens."),
    (
        "(logits / temperature).softmax(0)",
        "logits.softmax(0) / temperature",
        "You divided the probabilities. Divide the logits, before the softmax.",
    ),
    (".softmax", ".log_softmax", "These are log-probabilities. Return probabilities."),
    (
        ".softmax(0)",
        ".exp() / (logits / temperature).exp().sum()",
        "exp underflows on logits as low as GPT-2's. Use softmax.",
    ),
)
def with_temperature(draw: Draw) -> list[Case]:
    return [(draw.noise(3), 0.5), (draw.noise(7), 2.0), (draw.noise(5) - 90, 0.7)]


@exercise(
    ("(0) - ranked", "(0)", "You dropped the token that crosses top_p. It belongs to the nucleus."),
    (" / kept.sum()", "", "The right tokens, but they no longer sum to 1. Renormalise."),
    ("0, order,", "0, order.sort()[0],", "The result is sorted. Put each probability back in its place."),
)
def nucleus(draw: Draw) -> list[Case]:
    drawn = [(draw.noise(9).softmax(0), 0.9), (draw.noise(6).softmax(0), 0.05)]
    return [(torch.tensor([0.1, 0.5, 0.15, 0.25]), 0.7), *drawn]


@exercise(
    ("old * penalty", "old / penalty", "Dividing a negative logit raises it. Multiply those."),
    ("old / penalty", "old * penalty", "Multiplying a positive logit raises it. Divide those."),
    (
        "lowered[used] = torch.where(old > 0, old / penalty, old * penalty)",
        "for v in used: lowered[v] *= 1 / penalty if logits[v] > 0 else penalty",
        "A token that was used twice is lowered only once.",
    ),
)
def penalise(draw: Draw) -> list[Case]:
    return [(torch.tensor([6.0, -70, 2, -3]), [0, 1, 1], 1.2), (draw.noise(7), [5, 2, 0, 3], 1.5)]


@exercise(
    ("scores[:, None] + ", "", "You ranked by the last token alone. Add each beam's score so far."),
    (
        "return best,",
        "return scores + next_log_probs.amax(1), torch.arange(k), next_log_probs.argmax(1)  #",
        "You kept one child of each beam. All the children compete together.",
    ),
    (
        "// vocabulary, places %",
        "% vocabulary, places //",
        "Parents and tokens are swapped: the parent is place // V.",
    ),
)
def beam_step(draw: Draw) -> list[Case]:
    one_far_ahead = torch.tensor([-1.0, -6.0]), draw.noise(2, 3).log_softmax(1)
    return [one_far_ahead, (draw.noise(3) - 5, draw.noise(3, 5).log_softmax(1))]


@exercise(
    (
        "weights @ values,",
        "(keys[:-1] @ query / len(query) ** 0.5).softmax(0) @ values[:-1],",
        "The new token must attend to itself too. Append first, then attend.",
    ),
    (" / len(query) ** 0.5", "", "Divide the dot products by the square root of d."),
    on_cpu=True,
)
def cached_step(draw: Draw) -> list[Case]:
    return [(*draw.noise(3, d), *draw.noise(2, t, d)) for t, d in ((1, 2), (5, 4))]


@exercise(
    (
        "input_ids.new_tensor([[token]])",
        "torch.cat([input_ids, torch.tensor([[token]])], 1)",
        "The cache has the earlier tokens already. Pass only the new one.",
    ),
    ("(input_ids, cache)", "(input_ids, new_cache())", "Make the cache once, before the loop."),
    ("[0, -1]", "[0, 0]", "The next token's logits are at the last position."),
    ("token == end", "False", "Stop at the end token."),
)
def decode(draw: Draw) -> list[Case]:
    model = mocks.Problem(draw.random(), words=9).model
    return [(model, list, draw.whole(9, 1, 3), steps, mocks.greedy, end) for steps, end in ((4, -1), (40, 5))]
