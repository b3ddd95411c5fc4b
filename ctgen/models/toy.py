"""A language model small enough to list every text, so that Bayes' rule can be applied exactly."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from ctgen.backend.devices import Device, pick_device
from ctgen.errors import CtgenError
from ctgen.models.guide import Guide, Target, with_opposites
from ctgen.models.lm import LanguageModel
from ctgen.models.texts import Texts

END = "<end>"
MAX_TEXTS = 1_000_000
Text = TypeVar("Text")
Distribution = dict[tuple[int, ...], float]  # a continuation's tokens -> its probability

_REVIEWS = {
    "the": {"film": 0.6, "plot": 0.4},
    "film": {"was": 1.0},
    "plot": {"was": 1.0},
    "was": {"dull": 0.35, "fine": 0.3, "not": 0.2, "truly": 0.15},
    "fine": {END: 0.6, "but": 0.4},
    "but": {"dull": 1.0},
    "not": {"great": 0.7, "dull": 0.3},
    "truly": {"great": 0.6, "dull": 0.4},
    "dull": {END: 1.0},
    "great": {END: 1.0},
}


class ToyLM(LanguageModel):
    """Tokens are words, and token 0 ends a text. `next_word(words so far)` gives {word: probability}."""

    name = "the toy LM"
    end_tokens = (0,)

    def __init__(
        self,
        words: Sequence[str],
        next_word: Callable[[tuple[str, ...]], Mapping[str, float]],
        device: Device = "cpu",
    ) -> None:
        self.words, self.next_word, self.device = [END, *words], next_word, pick_device(device)
        self.vocab_size = len(self.words)

    @classmethod
    def reviews(cls, device: Device = "cpu") -> ToyLM:
        """Ten words of film criticism. After "the film was", the best next word is not the best start."""
        return cls(list(_REVIEWS), lambda words: _REVIEWS[words[-1]], device)

    @classmethod
    def random(cls, size: int, seed: int, device: Device = "cpu") -> ToyLM:
        """Words "a", "b", ..., with a distribution of its own after every text."""
        words = [chr(ord("a") + i) for i in range(size)]

        def next_word(text: tuple[str, ...]) -> dict[str, float]:
            rng = random.Random(f"{seed} {text}")
            weights = {END: 0.3 * rng.random()} | {word: rng.expovariate(1) + 0.05 for word in words}
            return {word: weight / sum(weights.values()) for word, weight in weights.items()}

        return cls(words, next_word, device)

    def encode(self, text: str) -> list[int]:
        if unknown := [word for word in text.split() if word not in self.words[1:]]:
            raise CtgenError(f"{self.name} has no word {unknown[0]!r}; it knows: {', '.join(self.words[1:])}")
        return [self.words.index(word) for word in text.split()]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(self.words[token] for token in tokens if token)

    def next_probs(self, tokens: Sequence[int]) -> list[float]:
        table = self.next_word(tuple(self.words[token] for token in tokens))
        probs = [table.get(word, 0.0) for word in self.words]
        if min(probs) < 0 or not math.isclose(sum(probs), 1, abs_tol=1e-6):
            raise CtgenError(
                f"the probabilities after {self.decode(tokens)!r} are not a distribution over the words"
            )
        return probs

    def next_logits(self, texts: Texts) -> Tensor:
        return torch.tensor([self.next_probs(row) for row in texts.tolist()], device=self.device).log()

    def states(self, texts: Texts) -> Tensor:
        """A one for the last two words, and zeros for every other pair."""
        tokens = texts.tokens[:, : int(texts.lengths.max())]
        pairs = nn.functional.pad(tokens, (1, -1)) * self.vocab_size + tokens
        return nn.functional.one_hot(pairs, self.vocab_size**2).float()

    def embeddings(self) -> Tensor:
        return torch.eye(self.vocab_size, device=self.device)

    def continuations(self, prompt: str, max_new_tokens: int) -> Distribution:
        """p(x) for every way to go on until the end token or the length limit."""
        start = self.encode(prompt)
        finished: Distribution = {}
        growing: Distribution = {(): 1.0}
        while growing:
            tokens, p = growing.popitem()
            if len(tokens) == max_new_tokens or tokens[-1:] == self.end_tokens:
                finished[tokens] = p
            else:
                growing |= {
                    (*tokens, v): p * q for v, q in enumerate(self.next_probs([*start, *tokens])) if q
                }
            if len(finished) > MAX_TEXTS:
                raise CtgenError(f"more than {MAX_TEXTS:,} texts to list; use fewer words or tokens")
        return finished

    def posterior(self, guide: Guide, prompt: str, target: Target, max_new_tokens: int) -> Distribution:
        """p(x | c) ∝ p(c | x) · p(x), for every continuation x."""
        prior, start = self.continuations(prompt, max_new_tokens), self.encode(prompt)
        log_probs = with_opposites(guide.log_probs([self.decode([*start, *x]) for x in prior]))
        verdicts = log_probs[:, guide.label_index(target)].exp().tolist()
        return bayes(prior, dict(zip(prior, verdicts, strict=True)))


def bayes(prior: Mapping[Text, float], verdict: Mapping[Text, float]) -> dict[Text, float]:
    """p(x | c), from p(x) and p(c | x) for every text x."""
    joint = {x: p * verdict[x] for x, p in prior.items()}
    if (evidence := sum(joint.values())) == 0:
        raise CtgenError("the guide gives the target no chance in any text")
    return {x: p / evidence for x, p in joint.items()}
