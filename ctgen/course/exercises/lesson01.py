"""Lesson 01."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from ctgen.course.exercises.cases import noise
from ctgen.course.exercises.exercise import Exercise
from ctgen.methods.draws import in_nucleus
from ctgen.methods.sample import Sample
from ctgen.models.texts import Texts

Three = tuple[Tensor, Tensor, Tensor]


def with_temperature(logits: Tensor, temperature: float) -> Tensor:
    unused = Texts.from_lists([[0]], logits.device)
    return Sample(temperature=temperature).reshape(logits[None], unused)[0].exp()


def nucleus(probs: Tensor, top_p: float) -> Tensor:
    ranked = probs.argsort(descending=True)
    low, high = 0, len(probs)  # bisect for the first rank outside
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if in_nucleus(probs[None], ranked[middle, None], top_p) else (low, middle)
    kept = probs * (probs >= probs[ranked[low]])
    return kept / kept.sum()


def _short_nucleus(probs: Tensor, top_p: float) -> Tensor:
    ranked, order = probs.sort(descending=True)
    kept = probs.scatter(0, order, ranked * (ranked.cumsum(0) <= top_p))
    return kept / kept.sum()


def beam_step(scores: Tensor, next_log_probs: Tensor) -> Three:
    best, places = (scores[:, None] + next_log_probs).flatten().topk(len(scores))
    return best, places // next_log_probs.shape[1], places % next_log_probs.shape[1]


def _best_of_each_beam(scores: Tensor, next_log_probs: Tensor) -> Three:
    best, tokens = next_log_probs.max(1)
    return scores + best, torch.arange(len(scores)), tokens


def cached_step(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: float | None = None,
    itself: bool = True,
) -> Three:
    longer = torch.cat([keys, k[None]]), torch.cat([values, v[None]])
    seen = longer if itself else (keys, values)
    return nn.functional.scaled_dot_product_attention(q[None], *seen, scale=scale)[0], *longer


def toy_model(input_ids: Tensor, cache: list[int]) -> SimpleNamespace:
    """Its logits depend on every token so far. Like a real model, it adds to the cache that it is given."""
    cache += input_ids[0].tolist()
    ends = range(len(cache) - input_ids.shape[1] + 1, len(cache) + 1)
    logits = torch.stack(
        [noise(9, seed=sum(token * i for i, token in enumerate(cache[:end], 1))) for end in ends]
    )
    return SimpleNamespace(logits=logits[None].to(input_ids.device))


def greedy(logits: Tensor) -> int:
    return int(logits.argmax())


def decode(
    model: Any, new_cache: Any, input_ids: Tensor, steps: int, choose: Any, end: int, slip: str = ""
) -> list[int]:
    cache, new = new_cache(), list[int]()
    while len(new) < steps:
        logits = model(input_ids, new_cache() if slip == "no cache" else cache).logits
        if (token := choose(logits[0, 0 if slip == "first" else -1])) == end:
            break
        new.append(token)
        latest = input_ids.new_tensor([[token]])
        input_ids = torch.cat([input_ids, latest], 1) if slip == "whole text" else latest
    return new


EXERCISES = {
    "with_temperature": Exercise(
        with_temperature,
        [(noise(3), 0.5), (noise(7), 2.0), (noise(5) - 90, 0.7)],
        {
            "You multiplied by the temperature. Divide: a high temperature flattens.": lambda x, t: (
                x * t
            ).softmax(0),
            "You divided the probabilities. Divide the logits, before the softmax.": lambda x, t: (
                x.softmax(0) / t
            ),
            "These are log-probabilities. Return probabilities.": lambda x, t: (x / t).log_softmax(0),
            "exp underflows on logits as low as GPT-2's. Use softmax.": lambda x, t: (
                (x / t).exp() / (x / t).exp().sum()
            ),
        },
    ),
    "nucleus": Exercise(
        nucleus,
        [
            (torch.tensor([0.1, 0.5, 0.15, 0.25]), 0.7),
            (noise(9).softmax(0), 0.9),
            (noise(6).softmax(0), 0.05),
        ],
        {
            "You dropped the token that crosses top_p. It belongs to the nucleus.": _short_nucleus,
            "The right tokens, but they no longer sum to 1. Renormalise.": lambda p, top: (
                p * (nucleus(p, top) > 0)
            ),
            "The result is sorted. Put each probability back at its token's place.": (
                lambda p, top: nucleus(p, top).sort(descending=True).values
            ),
        },
    ),
    "beam_step": Exercise(
        beam_step,
        [
            (torch.tensor([-1.0, -4.0]), noise(2, 3).log_softmax(1)),
            (noise(3) - 5, noise(3, 5).log_softmax(1)),
        ],
        {
            "You ranked by the last token alone. Add each beam's score so far.": lambda s, x: beam_step(
                0 * s, x
            ),
            "You kept one child of each beam. All the children compete together.": _best_of_each_beam,
            "Parents and tokens are swapped: the parent is place // V.": (
                lambda s, x: [beam_step(s, x)[i] for i in (0, 2, 1)]
            ),
        },
    ),
    "cached_step": Exercise(
        cached_step,
        [(*noise(3, d), *noise(2, t, d)) for t, d in ((1, 2), (5, 4))],
        {
            "The new token must attend to itself too. Append first, then attend.": partial(
                cached_step, itself=False
            ),
            "Divide the dot products by the square root of d.": partial(cached_step, scale=1.0),
        },
        on_cpu=True,
    ),
    "decode": Exercise(
        decode,
        [
            (toy_model, list, torch.tensor([[1, 2, 3]]), steps, greedy, end)
            for steps, end in ((4, -1), (30, 5))
        ],
        {
            "The cache has the earlier tokens already. Pass only the new one.": partial(
                decode, slip="whole text"
            ),
            "Make the cache once, before the loop.": partial(decode, slip="no cache"),
            "The next token's logits are at the last position.": partial(decode, slip="first"),
            "Stop at the end token.": lambda *x: decode(*x[:-1], -1),  # type: ignore[call-arg]
        },
    ),
}
