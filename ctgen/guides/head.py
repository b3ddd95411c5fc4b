"""A left-to-right guide: a linear layer on the mean of a causal transformer's last-layer states.

The transformer, or *backbone*, decides what one more token costs to score:
- the LM itself: nothing beyond the LM's own step;
- another model with the LM's vocabulary: one cached step;
- anything else: a pass over the decoded text, as for any classifier.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ctgen.guides.states import StateGuide
from ctgen.models.guide import Scorer
from ctgen.models.lm import LanguageModel, Reader
from ctgen.models.texts import Texts
from ctgen.models.transformer import CachedReader, TransformerLM


def running_mean(states: Tensor) -> Tensor:
    """The mean over every prefix: [M, T, width] -> [M, T, width]."""
    counts = torch.arange(1, states.shape[1] + 1, device=states.device)
    return states.float().cumsum(1) / counts[:, None]


class HeadGuide(StateGuide):
    backbone: TransformerLM

    def __init__(self, backbone: TransformerLM, weight: Tensor, bias: Tensor, labels: Sequence[str]) -> None:
        self.backbone, self.labels = backbone, tuple(labels)
        self.weight = weight.to(backbone.device, torch.float32)  # [labels, width]
        self.bias = bias.to(backbone.device, torch.float32)  # [labels]
        self.cheap_rows = backbone.cheap_rows

    def parts(self) -> dict[str, Any]:
        settings = [self.labels, self.reads]
        return {"backbone": self.backbone, "head": [self.weight, self.bias], "settings": settings}

    def classify(self, mean_states: Tensor) -> Tensor:
        """[M, width] -> log p(label | text), [M, labels]."""
        weight, bias = self.weight.to(mean_states.dtype), self.bias.to(mean_states.dtype)
        return nn.functional.linear(mean_states, weight, bias).log_softmax(-1)

    def judge(self, texts: Texts, mean_states: Tensor) -> Tensor:
        """The verdict on `texts`. A subclass may look at their tokens too."""
        return self.classify(mean_states)

    def from_states(self, reader: Reader, texts: Texts) -> Tensor:
        _, mean_states = reader.last_and_mean_state(texts)
        return self.judge(texts, mean_states)

    def slot_bytes(self, lm: LanguageModel) -> int:
        has_own_cache = self.backbone.shares_vocabulary(lm) and not self.sits_on(lm)
        return self.backbone.slot_bytes() if has_own_cache else 0

    def open(self, reader: Reader) -> Scorer:
        lm = reader.lm
        if not self.backbone.shares_vocabulary(lm):
            return super().open(reader)
        self.backbone.check_same_device(lm)
        needs_cache = isinstance(reader, CachedReader) and not self.sits_on(lm)
        own = self.backbone.open(reader.slots) if needs_cache else reader

        def of_tokens(texts: Texts) -> Tensor:
            ended = lm.is_end(texts.at_end(texts.tokens)) & (texts.lengths > 1)
            lengths = texts.lengths - ended.long()  # the end token is not text
            texts = Texts(texts.tokens, lengths, texts.slots)
            if isinstance(own, CachedReader):
                return self.from_states(own, texts)
            return self.log_probs_of_tokens(texts.tolist())

        return self.row_by_row(reader, of_tokens, "text")  # the cached states have seen the prompt
