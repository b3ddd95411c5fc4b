"""Topics given as lists of words: PPLM's bag of words, and a guide that needs no training."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ctgen.errors import CtgenError
from ctgen.models.guide import Guide

UNSPACED = (
    "CJK",
    "HIRAGANA",
    "KATAKANA",
    "HALFWIDTH",
    "IDEOGRAPHIC",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
    "TIBETAN",
)


def is_unspaced(character: str) -> bool:
    """Whether it belongs to a script that puts no space between words."""
    return unicodedata.name(character, "").startswith(UNSPACED)


def has_word(text: str, word: str) -> bool:
    """Whether `word` is in `text`, and not only as a part of a longer word."""

    def joined(pair: str) -> bool:
        return len(pair) == 2 and bool(re.fullmatch(r"\w\w", pair)) and not any(map(is_unspaced, pair))

    places = (found.span() for found in re.finditer(re.escape(word), text)) if word in text else ()
    return any(
        not joined(text[start - 1 : start + 1]) and not joined(text[end - 1 : end + 1])
        for start, end in places
    )


class BagOfWords(Guide):
    """A text with n different words of a bag scores (n + 0.05) / (n + 1): a rule, not a calibrated model."""

    name = "the bag of words"

    def __init__(self, bags: Mapping[str, Sequence[str]]) -> None:
        if not bags or any(isinstance(words, str) or not words or not all(words) for words in bags.values()):
            raise CtgenError('a bag of words maps each label to a list of words, as in {"food": ["soup"]}')
        self.labels = tuple(bags)
        self.bags = [tuple(words) for words in bags.values()]
        self._folded = [{word.casefold() for word in words} for words in self.bags]

    def parts(self) -> dict[str, Any]:
        return {"bags": self.bags, "settings": [self.labels, self.reads]}

    def log_probs(self, texts: Sequence[str]) -> Tensor:
        folded = [text.casefold() for text in texts]
        counts = [[sum(has_word(text, word) for word in bag) for bag in self._folded] for text in folded]
        n = torch.tensor(counts, device=torch.device("cpu"))
        return ((n + 0.05) / (n + 1)).log()
