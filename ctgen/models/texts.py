"""A batch of token sequences: the one thing that methods hand to models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ctgen.models.origin import Origin


def scramble(x: Tensor) -> Tensor:
    """Turn int64s into unrelated-looking int64s, by the constants of SplitMix64. Products wrap around."""
    x = x + 0x1E3779B97F4A7C15
    x = (x ^ ((x >> 30) & (2**34 - 1))) * -0x40A7B892E31B1A47
    x = (x ^ ((x >> 27) & (2**37 - 1))) * -0x6B2FB644ECCEEE15
    return x ^ ((x >> 31) & (2**33 - 1))


@dataclass(frozen=True)
class Texts:
    """M texts, each with room to grow to T tokens.

    A slot is the place where a model may cache its work on one token. Texts that begin alike may share
    the slots of that beginning, which is how a tree of texts costs one token of cache per node.
    Different beginnings within one batch must not share a slot.
    """

    tokens: Tensor  # [M, T]  whatever lies past a row's length is ignored
    lengths: Tensor  # [M]
    slots: Tensor  # [M, T]
    origin: Origin | None = None

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]], device: torch.device, room: int = 0) -> Texts:
        """Texts with slots of their own, and room for `room` more tokens each."""
        width = max(map(len, rows)) + room
        padded = [[*row] + [0] * (width - len(row)) for row in rows]
        tokens = torch.tensor(padded, dtype=torch.long, device=device)
        lengths = torch.tensor([len(row) for row in rows], device=device)
        return cls(tokens, lengths, torch.arange(tokens.numel(), device=device).view_as(tokens))

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Tensor | slice) -> Texts:
        return Texts(
            self.tokens[rows], self.lengths[rows], self.slots[rows], self.origin and self.origin[rows]
        )

    @property
    def positions(self) -> Tensor:
        return torch.arange(self.tokens.shape[1], device=self.tokens.device)

    @property
    def mask(self) -> Tensor:
        """[M, T], true where there is a token."""
        return self.positions < self.lengths[:, None]

    @property
    def repeatable(self) -> Tensor:
        """[M, T], true for the tokens that it would be a repeat to write again. In a chat, the reply's."""
        if self.origin is None:
            return self.mask
        return self.mask & (self.positions >= (self.origin.start * self.origin.templated)[:, None])

    @property
    def shown(self) -> Tensor:
        """[M, T], true for the tokens that the guide is shown."""
        if self.origin is None:
            return self.mask
        return self.mask & (self.positions >= (self.origin.start * self.origin.reply_only)[:, None])

    @property
    def pooled(self) -> Tensor:
        """[M, T], true for the states that a head averages. A reply's begin with the one just before it."""
        if self.origin is None:
            return self.mask
        return self.mask & (self.positions >= ((self.origin.start - 1) * self.origin.reply_only)[:, None])

    def at_end(self, values: Tensor) -> Tensor:
        """The value at each text's last token: [M, T] -> [M]."""
        return values.gather(1, self.lengths[:, None] - 1)[:, 0]

    def append(self, tokens: Tensor, slots: Tensor | None = None) -> Texts:
        """One more token for each text: [M]. It takes the row's next slot, unless `slots` names another."""
        end = self.lengths[:, None]
        all_slots = self.slots if slots is None else self.slots.scatter(1, end, slots[:, None])
        return Texts(self.tokens.scatter(1, end, tokens[:, None]), self.lengths + 1, all_slots, self.origin)

    def extend(self, tails: Texts) -> Texts:
        """Each text followed by its row of `tails`, in this batch's slots."""
        source = (self.positions - self.lengths[:, None]).clamp(0, tails.tokens.shape[1] - 1)
        tokens = torch.where(self.mask, self.tokens, tails.tokens.gather(1, source))
        origin = tails.origin.after(self.lengths) if tails.origin else self.origin
        return Texts(tokens, self.lengths + tails.lengths, self.slots, origin)

    def branch(self, parents: Tensor) -> Texts:
        """Row i becomes a copy of row `parents[i]`: it shares that row's slots so far, then uses its own."""
        copies = self[parents]
        return replace(copies, slots=torch.where(copies.mask, copies.slots, self.slots))

    def fingerprints(self) -> Tensor:
        """A 64-bit hash of every prefix of every text: [M, T]."""
        return scramble(self.tokens + (self.positions << 32)).cumsum(1)

    def tolist(self) -> list[list[int]]:
        lines = torch.cat([self.lengths[:, None], self.tokens], 1).tolist()  # one read from the device
        return [tokens[:length] for length, *tokens in lines]
