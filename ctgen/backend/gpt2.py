"""GPT-2's step, written out so that attention reads the cache where it lies. For a CPU, in float32.

PyTorch's attention wants each text's keys and values side by side, so they must first be copied out of
their slots. For a small model that copy costs more than the rest of the step. Two operators need no copy:
`sampled_addmm` takes dot products with listed rows, and `embedding_bag` sums listed rows with weights.
Other architectures, and GPUs, go through transformers' own forward pass.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Reading:
    """Which rows of the cache each query reads. A query is one head of one token."""

    rows: Tensor  # [R]  every query's rows, one query after another
    offsets: Tensor  # [queries + 1]  where each query's rows begin
    query: Tensor  # [R]  whose row this is

    @classmethod
    def of(cls, slots: Tensor, lengths: Tensor, heads: int) -> Reading:
        """Token i reads the first `lengths[i]` of `slots[i]`."""
        counts = lengths.repeat_interleave(heads)
        offsets, query = nn.functional.pad(counts.cumsum(0), (1, 0)), torch.repeat_interleave(counts)
        rows = slots[:, None] * heads + torch.arange(heads, device=slots.device)[:, None]
        shift = torch.arange(len(counts), device=slots.device) * slots.shape[1] - offsets[:-1]
        places = torch.arange(len(query), device=slots.device) + shift.index_select(0, query)
        return cls(rows.flatten().index_select(0, places), offsets, query)


def attend(queries: Tensor, keys: Tensor, values: Tensor, reading: Reading) -> Tensor:
    """softmax(q · k) · v, each query over its own rows: [Q, D], [rows, D], [rows, D] -> [Q, D]."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # sparse tensors announce that they are in beta
        wanted = torch.sparse_csr_tensor(
            reading.offsets,
            reading.rows,
            queries.new_zeros(len(reading.rows)),
            (len(queries), len(keys)),
            device=queries.device,
            check_invariants=False,
        )
    scores = torch.sparse.sampled_addmm(wanted, queries, keys.T).values()
    top = torch.segment_reduce(scores, "max", offsets=reading.offsets, unsafe=True)
    weights = (scores - top.index_select(0, reading.query)).exp()
    sums = nn.functional.embedding_bag(
        reading.rows, values, reading.offsets[:-1], mode="sum", per_sample_weights=weights
    )
    return sums / torch.segment_reduce(weights, "sum", offsets=reading.offsets, unsafe=True)[:, None]


@torch.inference_mode()
def step(
    body: Any, pools: Sequence[Sequence[Tensor]], tokens: Tensor, positions: Tensor, slots: Tensor
) -> Tensor:
    """The last-layer states of N tokens, whose texts lie in `slots` [N, T].

    `pools` holds each layer's keys and values, as [slots, heads, head width]. A layer stores all its new
    keys before it reads any, so a token may attend to another of the same step.
    """
    _, heads, width = pools[0][0].shape
    own, reading = slots.gather(1, positions[:, None])[:, 0], Reading.of(slots, positions + 1, heads)
    x = body.wte(tokens) + body.wpe(positions)
    for block, (keys, values) in zip(body.h, pools, strict=True):
        q, keys[own], values[own] = block.attn.c_attn(block.ln_1(x)).view(-1, 3, heads, width).unbind(1)
        mixed = attend((q * width**-0.5).flatten(0, 1), keys.flatten(0, 1), values.flatten(0, 1), reading)
        x += block.attn.c_proj(mixed.view_as(x))
        x += block.mlp.c_proj(block.mlp.act(block.mlp.c_fc(block.ln_2(x))))
    return body.ln_f(x)


@cache
def _works() -> bool:
    """Our rows are in the order of the text. PyTorch promises nothing for unsorted ones, so try them."""
    table = torch.arange(12, dtype=torch.float32, device="cpu").view(4, 3).sin()
    slots = torch.tensor([[3, 0, 2]], device="cpu")
    try:
        found = attend(table[:1], table, table, Reading.of(slots, slots[:, 0], heads=1))
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(found, (table[:1] @ table[slots[0]].T).softmax(1) @ table[slots[0]], atol=1e-5)


def applies_to(body: Any) -> bool:
    """Whether `step` computes what `body` does."""
    config = body.config
    return (
        config.model_type == "gpt2"
        and config.scale_attn_weights
        and not config.scale_attn_by_inverse_layer_idx
        and not os.environ.get("CTGEN_STOCK_LAYERS")
        and (body.device.type, body.dtype) == ("cpu", torch.float32)
        and _works()
    )
