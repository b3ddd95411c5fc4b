"""When a text ends: at an end token or a stop string, and at no end token before its minimum length.

The length limit is not here, since every method counts its own steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from ctgen.models.lm import LanguageModel
    from ctgen.models.prompts import Prompt
    from ctgen.models.texts import Texts


@dataclass(frozen=True)
class Ending:
    min_new_tokens: int = 0
    stop_strings: tuple[str, ...] = ()

    def text(self, lm: LanguageModel, prompt: Prompt, tokens: Sequence[int]) -> str:
        """What the new `tokens` add to the prompt, up to the first stop string."""
        text = _uncut(lm, prompt, tokens)
        return text[: min((text.index(stop) for stop in self.stop_strings if stop in text), default=None)]

    def is_stopped(self, lm: LanguageModel, prompt: Prompt, tokens: Sequence[int]) -> bool:
        """Whether the new `tokens` hold a stop string. It may span tokens, or lie inside one."""
        text = _uncut(lm, prompt, tokens) if self.stop_strings else ""
        return any(stop in text for stop in self.stop_strings)


def _uncut(lm: LanguageModel, prompt: Prompt, tokens: Sequence[int]) -> str:
    """The LM did not see the spaces that end the prompt, so it may write them again."""
    text = lm.continuation(prompt.tokens, tokens)
    spaces = 0 if prompt.templated else len(prompt.text) - len(prompt.text.rstrip(" "))
    return text[:spaces].lstrip(" ") + text[spaces:]


def allowed(lm: LanguageModel, scores: Tensor, texts: Texts) -> Tensor:
    """The next token's `scores` [M, V], with the end tokens barred for texts that are still too short."""
    if texts.origin is None or not (least := texts.origin.ending.min_new_tokens):
        return scores
    barred = scores.index_fill(1, lm.end_token_ids, -torch.inf)
    too_short = texts.lengths - texts.origin.start < least
    has_other_way = barred.amax(1) > -torch.inf
    return torch.where((too_short & has_other_way)[:, None], barred, scores)


def would_end(lm: LanguageModel, texts: Texts, tokens: Tensor) -> Tensor:
    """Whether each of `tokens` would end its row's text if it came next: [M] -> [M], or [M, K] -> [M, K]."""
    origin = texts.origin
    if origin is None or not origin.ending.stop_strings:
        return lm.is_end(tokens)
    rows = zip(origin.parts(texts), tokens.reshape(len(texts), -1).tolist(), strict=True)
    stopped = [origin.ending.is_stopped(lm, prompt, [*new, v]) for (prompt, new), row in rows for v in row]
    return lm.is_end(tokens) | tokens.new_tensor(stopped).bool().view_as(tokens)


def before_stop(lm: LanguageModel, texts: Texts) -> Texts:
    """For a guide that reads tokens: each text without the tokens that reach into a stop string."""
    origin = texts.origin
    if origin is None or not origin.ending.stop_strings:
        return texts
    counts = []
    for prompt, new in origin.parts(texts):
        kept = len(origin.ending.text(lm, prompt, new))
        while len(_uncut(lm, prompt, new)) > kept:
            new = new[:-1]
        counts.append(len(new))
    return replace(texts, lengths=origin.start + origin.start.new_tensor(counts))
