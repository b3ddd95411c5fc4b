"""A left-to-right guide: a linear layer on the mean of a causal transformer's last-layer states.

The transformer, or *backbone*, decides what one more token costs to score:
- the LM itself: nothing beyond the LM's own step;
- another model with the LM's vocabulary: one cached step;
- anything else: a pass over the decoded text, as for any classifier.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ctgen.errors import CtgenError
from ctgen.guides.classifier import similar_lengths
from ctgen.models.ending import before_stop
from ctgen.models.guide import Guide, Scorer
from ctgen.models.lm import LanguageModel, Reader
from ctgen.models.texts import Texts
from ctgen.models.transformer import CachedReader, TransformerLM, fingerprint


def running_mean(states: Tensor) -> Tensor:
    """The mean over every prefix: [M, T, width] -> [M, T, width]."""
    counts = torch.arange(1, states.shape[1] + 1, device=states.device)
    return states.float().cumsum(1) / counts[:, None]


class HeadGuide(Guide):
    def __init__(self, backbone: TransformerLM, weight: Tensor, bias: Tensor, labels: Sequence[str]) -> None:
        self.backbone, self.labels = backbone, tuple(labels)
        self.weight = weight.to(backbone.device, torch.float32)  # [labels, width]
        self.bias = bias.to(backbone.device, torch.float32)  # [labels]
        self.cheap_rows = backbone.cheap_rows
        self.fingerprint = backbone.fingerprint + fingerprint([weight, bias])

    def classify(self, mean_states: Tensor) -> Tensor:
        """[M, width] -> log p(label | text), [M, labels]."""
        weight, bias = self.weight.to(mean_states.dtype), self.bias.to(mean_states.dtype)
        return nn.functional.linear(mean_states, weight, bias).log_softmax(-1)

    def judge(self, texts: Texts, mean_states: Tensor) -> Tensor:
        """The verdict on `texts`. A subclass may look at their tokens too."""
        return self.classify(mean_states)

    def check_prompt(self, prompt: str, new_tokens: int) -> None:
        self.backbone.check_fits(len(self.backbone.encode(prompt)), new_tokens)

    def log_probs(self, texts: Sequence[str]) -> Tensor:
        return self.log_probs_of_tokens([self.backbone.encode_scored(text) for text in texts])

    @torch.no_grad()
    def log_probs_of_tokens(self, rows: Sequence[Sequence[int]]) -> Tensor:
        result = self.bias.new_empty(len(rows), len(self.labels))
        if not all(rows):
            raise CtgenError(f"{self.name} cannot score an empty text")
        for group in similar_lengths([len(row) for row in rows], padding=256, tokens=4096):
            self.backbone.check_fits(len(rows[group[0]]), 0)
            batch = Texts.from_lists([rows[i] for i in group], self.backbone.device)
            result[group] = self.judge(batch, Reader(self.backbone, 0).last_and_mean_state(batch)[1])
        return result

    def sits_on(self, lm: LanguageModel) -> bool:
        return isinstance(lm, TransformerLM) and lm.fingerprint == self.backbone.fingerprint

    def slot_bytes(self, lm: LanguageModel) -> int:
        return (
            0 if self.sits_on(lm) or not self.backbone.shares_vocabulary(lm) else self.backbone.slot_bytes()
        )

    def open(self, reader: Reader) -> Scorer:
        lm, decoding = reader.lm, super().open(reader)
        if not self.backbone.shares_vocabulary(lm):
            return decoding
        self.backbone.check_same_device(lm)
        needs_cache = isinstance(reader, CachedReader) and not self.sits_on(lm)
        own = self.backbone.open(reader.slots) if needs_cache else reader

        def score(texts: Texts) -> Tensor:
            if texts.origin and texts.origin.reads != {"text"}:  # the cached states have seen the prompt
                return decoding(texts)
            texts = before_stop(lm, texts)
            ended = lm.is_end(texts.at_end(texts.tokens)) & (texts.lengths > 1)
            lengths = texts.lengths - ended.long()  # the end token is not text
            texts = Texts(texts.tokens, lengths, texts.slots)
            if isinstance(own, CachedReader):
                return self.judge(texts, own.mean_state(texts))
            return self.log_probs_of_tokens(texts.tolist())

        return score
