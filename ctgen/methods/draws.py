"""Random draws that depend on a seed and a text, and on nothing else.

A generator with state would tie each text to its batch-mates. Here the noise is a hash of the seed and
the tokens so far, so a text is the same alone, in a batch, or on another process.
"""

import math

import torch
from torch import Tensor, nn

from ctgen.models.texts import Texts, scramble


def keys_for(texts: Texts, seeds: Tensor) -> Tensor:
    """[M] int64s, from which all the noise of one step is made."""
    return scramble(texts.at_end(texts.fingerprints()) + scramble(seeds))


def gumbel(keys: Tensor, n: int) -> Tensor:
    """[M, n] noise. The argmax of log-probabilities plus this noise is a sample from them."""
    bits = scramble(keys[:, None] + torch.arange(n, device=keys.device)) & (2**23 - 1)
    return -(-((bits.float() + 0.5) / 2**23).log()).log()


def draw(log_weights: Tensor, keys: Tensor) -> Tensor:
    """One index for each row, in proportion to exp(log_weights): [M, V] -> [M]."""
    return _draw(log_weights.softmax(1), keys)


def _draw(weights: Tensor, keys: Tensor) -> Tensor:
    """First a block of √V tokens, then a token inside it: the same distribution, from 2√V numbers, not V."""
    size = math.isqrt(weights.shape[1] - 1) + 1
    blocks = nn.functional.pad(weights, (0, spare)) if (spare := size**2 - weights.shape[1]) else weights
    blocks, noise = blocks.unflatten(1, (size, size)), gumbel(keys, 2 * size)
    block = (blocks.sum(2).log() + noise[:, :size]).argmax(1)
    inside = blocks.take_along_dim(block[:, None, None], 1)[:, 0]
    return block * size + (inside.log() + noise[:, size:]).argmax(1)


def _likelier(probs: Tensor, tokens: Tensor) -> Tensor:
    """`probs`, with zeros for every token no likelier than the row's own. A mask of booleans is slower."""
    return (probs - probs.gather(1, tokens[:, None])).relu_().sign_().mul_(probs)


def in_nucleus(probs: Tensor, tokens: Tensor, top_p: float) -> Tensor:
    """[M, V], [M] -> [M]: the tokens likelier than this one hold less than `top_p`."""
    return _likelier(probs, tokens).sum(1) < top_p


def draw_nucleus(log_probs: Tensor, keys: Tensor, top_p: float) -> Tensor:
    """A draw from the fewest likeliest tokens that hold `top_p` of the probability.

    Sorting a vocabulary costs more than a step of a small LM. So draw from all of it, and draw again if
    the likelier tokens already hold `top_p`. That also rules out every token that is no likelier.
    """
    probs = log_probs.softmax(1)
    tokens = _draw(probs, keys)
    if top_p >= 1:
        return tokens
    rows = torch.arange(len(tokens), device=tokens.device)
    while True:
        outside = (~in_nucleus(probs, tokens[rows], top_p)).nonzero()[:, 0]
        if not len(outside):
            return tokens
        rows, probs, keys = rows[outside], probs[outside], scramble(keys[outside])
        tokens[rows] = _draw(_likelier(probs, tokens[rows]), keys)
