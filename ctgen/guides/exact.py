"""Guides for the toy LM: a rule for its reviews, and the exact probability of a label given a prefix."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ctgen.errors import CtgenError
from ctgen.guides.function import FunctionGuide
from ctgen.models.guide import Guide, Scorer
from ctgen.models.lm import Reader
from ctgen.models.texts import Texts
from ctgen.models.toy import ToyLM


def toy_sentiment() -> Guide:
    """A guide for `ToyLM.reviews`: the last word of praise or blame decides, and "not" turns it round."""

    def positive(text: str) -> float:
        p, words = 0.5, text.split()
        for before, word in zip(["", *words], words, strict=False):
            if verdict := {"great": 0.95, "fine": 0.6, "dull": 0.05}.get(word):
                p = 1 - verdict if before == "not" else verdict
        return p

    return FunctionGuide(lambda texts: [positive(text) for text in texts], ["negative", "positive"])


class ExactGuide(Guide):
    """P(c | prefix): the verdict of `guide` on the finished text, averaged over every way to finish.

    Texts finish at the end token or at `max_length` tokens, prompt included.
    """

    def __init__(self, lm: ToyLM, guide: Guide, max_length: int) -> None:
        self.lm, self.guide, self.max_length, self.labels = lm, guide, max_length, guide.labels
        self._known: dict[tuple[int, ...], Tensor] = {}

    def _expected(self, tokens: tuple[int, ...]) -> Tensor:
        if tokens not in self._known:
            if len(tokens) >= self.max_length or tokens[-1:] == self.lm.end_tokens:
                self._known[tokens] = self.guide([self.lm.decode(tokens)])[0]
            else:
                probs = enumerate(self.lm.next_probs(tokens))
                self._known[tokens] = torch.stack(
                    [p * self._expected((*tokens, v)) for v, p in probs if p]
                ).sum(0)
        return self._known[tokens]

    def _of_tokens(self, rows: Sequence[Sequence[int]]) -> Tensor:
        return torch.stack([self._expected(tuple(row)) for row in rows]).log().to(self.lm.device)

    def log_probs(self, texts: Sequence[str]) -> Tensor:
        return self._of_tokens([self.lm.encode(text) for text in texts])

    def open(self, reader: Reader) -> Scorer:
        def score(texts: Texts) -> Tensor:
            if texts.origin:
                raise CtgenError(
                    "an exact guide averages over whole texts of any length, with no stop string"
                )
            return self._of_tokens(texts.tolist())  # decoding would hide the end token

        return score
