"""The key/value cache, one token to a slot.

Each slot remembers the fingerprint of the text that it was computed for. Asked about some texts, the cache
runs the model on the tokens whose slots hold something else. So a prompt, a single step and a reused
slot are one case, and nothing has to be freed or invalidated.
"""

from typing import Any

import torch
from torch import Tensor

from ctgen.backend import gpt2
from ctgen.backend.past import Past, SlotLayer, cache_of, run_with_cache
from ctgen.models.texts import Texts

FEW = 24  # up to this many new tokens of a text are quicker in GPT-2's own step than as a padded block


class SlotCache:
    """The keys, values and last-layer state of up to `slots` tokens."""

    def __init__(self, body: Any, layers: int, width: int, slots: int, device: torch.device) -> None:
        self.body = body
        self.padding = slots  # one slot more, for padding to write to
        self.layers = [SlotLayer(slots + 1) for _ in range(layers)]
        self.past = cache_of(self.layers)
        self.states = torch.empty(slots + 1, width, dtype=torch.float32, device=device)
        self.holds = torch.zeros(slots + 1, dtype=torch.long, device=device)
        self.in_place = gpt2.applies_to(body)
        if self.in_place:
            heads = body.config.n_head
            for layer in self.layers:
                layer.allocate(*self.states.new_empty(2, 0, heads, width // heads))

    @property
    def nbytes(self) -> int:
        return self.states.nbytes + sum(pool.nbytes for layer in self.layers for pool in layer.pools)

    def fill(self, texts: Texts) -> None:
        """Make the slots of `texts` hold these texts."""
        fingerprints = texts.fingerprints()
        stale = (self.holds[texts.slots] != fingerprints) & texts.mask
        if not self.in_place:
            self._fill_blocks(texts, fingerprints, stale)
            return
        many = stale.sum(1, keepdim=True) > FEW
        if many.any():
            self._fill_blocks(texts, fingerprints, stale & many)
        row, position = (stale & ~many).nonzero().unbind(1)  # each token is a row, so nothing is padded
        if len(row):
            pools = [layer.pools for layer in self.layers]
            tokens, own = texts.tokens[row, position], texts.slots[row, position]
            self.states[own] = gpt2.step(self.body, pools, tokens, position, texts.slots[row])
            self.holds[own] = fingerprints[row, position]

    def _fill_blocks(self, texts: Texts, fingerprints: Tensor, stale: Tensor) -> None:
        """Through transformers. Single tokens go apart from new prompts, or each would be padded to those."""
        missing = ((stale.cumsum(1) > 0) & texts.mask).sum(1)  # the first stale token, and all after it
        groups = torch.stack([missing == 1, missing > 1])
        sizes = torch.stack([groups.sum(1), (groups * texts.lengths).amax(1), (groups * missing).amax(1)], 1)
        on_host = sizes.tolist()  # the one wait for a GPU
        for group, (count, width, fresh) in zip(groups, on_host, strict=True):
            if count:
                rows = (~group).byte().argsort(stable=True)[:count]
                self._compute(texts[rows], fingerprints[rows], width, fresh)

    def _compute(self, texts: Texts, fingerprints: Tensor, width: int, fresh: int) -> None:
        """Run the last `fresh` tokens of texts that are at most `width` long."""
        window, positions = self._left_padded(texts, width)  # so the tokens to compute are the last columns
        real = window != self.padding
        for layer in self.layers:
            layer.window, layer.fresh = window, fresh
        positions, slots = positions[:, -fresh:], window[:, -fresh:]
        tokens = texts.tokens.gather(1, positions)
        states = run_with_cache(
            self.body, self.past, input_ids=tokens, attention_mask=real.long(), position_ids=positions
        )
        self.states[slots] = states.float()
        self.holds[slots] = fingerprints.gather(1, positions)

    def _left_padded(self, texts: Texts, width: int) -> tuple[Tensor, Tensor]:
        """The slots and positions of `texts`, pushed to the right edge: [M, width] twice."""
        shifted = texts.positions[:width] - (width - texts.lengths)[:, None]
        positions = shifted.clamp(min=0)
        return texts.slots.gather(1, positions).masked_fill(shifted < 0, self.padding), positions

    def past_of(self, texts: Texts) -> Past:
        """A copy of the keys and values of `texts`, padded on the left."""
        self.fill(texts)
        window, _ = self._left_padded(texts, int(texts.lengths.max()))
        pools = (layer.pools for layer in self.layers)
        return [(keys[window].transpose(1, 2), values[window].transpose(1, 2)) for keys, values in pools]
