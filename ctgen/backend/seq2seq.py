"""Running an encoder-decoder one token at a time. Its cache has two halves, and only this file knows them.

The decoder keeps keys and values for the tokens that it has written, and others for the encoder's states.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

from ctgen.backend.devices import steady_attention
from ctgen.backend.past import as_cache, as_past, cache_argument


@dataclass
class Decoding:
    """M texts that are being written."""

    model: Any
    states: Tensor  # [M, S, width] the encoder's
    mask: Tensor  # [M, S] of `states`
    cache: EncoderDecoderCache
    written_mask: Tensor | None = None  # [M, T] of the tokens so far, where some are padding

    @classmethod
    def begin(cls, model: Any, input_ids: Tensor, attention_mask: Tensor) -> Decoding:
        states = model.get_encoder()(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        return cls(model, states, attention_mask, EncoderDecoderCache(DynamicCache(), DynamicCache()))

    @steady_attention()
    def step(self, tokens: Sequence[int]) -> Tensor:
        """Add one token to each text, and give the logits of the next: [M, V]."""
        if self.written_mask is not None:
            self.written_mask = pad(self.written_mask, (0, 1), value=1)
        model_class: type = type(self.model)
        output = self.model(
            encoder_outputs=(self.states,),
            attention_mask=self.mask,
            decoder_input_ids=self.mask.new_tensor(tokens)[:, None],
            decoder_attention_mask=self.written_mask,
            use_cache=True,
            **{cache_argument(model_class): self.cache},
        )
        return output.logits[:, -1].float()

    def keep(self, rows: Sequence[int]) -> None:
        """Drop the other texts."""
        kept = self.mask.new_tensor(rows)
        self.cache.reorder_cache(kept)
        self.states, self.mask = self.states[kept], self.mask[kept]
        if self.written_mask is not None:
            self.written_mask = self.written_mask[kept]

    def newest(self) -> Tensor:
        """The keys and values of each text's last token: [M, layers, 2, heads, head width]."""
        layers = as_past(self.cache.self_attention_cache)
        return torch.stack([torch.stack([keys[:, :, -1], values[:, :, -1]], 1) for keys, values in layers], 1)

    def branch(self, rows: Sequence[int], histories: Sequence[Sequence[Tensor]]) -> Decoding:
        """Other texts for the sources in `rows`. A history has what `newest` gave for each of its tokens."""
        chosen, stacked = self.mask.new_tensor(rows), [torch.stack(list(each)) for each in histories]
        by_token = pad_sequence(stacked, batch_first=True, padding_side="left")
        by_layer = by_token.permute(2, 3, 0, 4, 1, 5)  # [layers, 2, M, heads, T, head width]
        written = as_cache([(keys, values) for keys, values in by_layer])
        ones = [self.mask.new_ones(len(each)) for each in histories]
        written_mask = pad_sequence(ones, batch_first=True, padding_side="left")
        read = [(keys[chosen], values[chosen]) for keys, values in as_past(self.cache.cross_attention_cache)]
        cache = EncoderDecoderCache(written, as_cache(read))
        return Decoding(self.model, self.states[chosen], self.mask[chosen], cache, written_mask)
