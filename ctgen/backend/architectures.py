"""The few ways in which a model's forward pass is more than "run the layers, then the output layer".

Each model is tried against plain passes before it gets a cache, so one that differs in another way is
slower, and not wrong.
"""

from typing import Any

import torch
from torch import Tensor


def body_of(model: Any) -> Any:
    """The layers below the output layer. Llama-4 gives itself as its `base_model`."""
    return getattr(model, "model", model) if model.base_model is model else model.base_model


def finished_logits(config: Any, logits: Tensor) -> Tensor:
    """Granite and Cohere scale their logits, and Gemma-2 caps them."""
    if divisor := getattr(config, "logits_scaling", None):
        logits = logits / divisor
    if isinstance(factor := getattr(config, "logit_scale", None), float | int):
        logits = logits * factor
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = (logits / cap).tanh() * cap
    return logits


def rope_switch(config: Any) -> int | None:
    """Long RoPE, as in Phi-3, encodes every position in another way once a text is longer than this."""
    rope = getattr(config, "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None


def mixing_limit(config: Any) -> int | None:
    """Above this length, a text changes the results of the others in its pass.

    transformers picks the form of long RoPE by the longest text, and Llama-4 scales its attention by a
    position that counts the padding.
    """
    tuned = getattr(config, "attn_temperature_tuning", False)
    return config.floor_scale - 1 if tuned else rope_switch(config)


def passes(config: Any, lengths: Tensor) -> list[Tensor]:
    """Groups of rows that can share a pass, for a model that has a `mixing_limit`."""
    keys = (lengths > mixing_limit(config)) * (1 if rope_switch(config) else lengths)  # type: ignore[operator]
    return [(keys == key).nonzero()[:, 0] for key in torch.unique(keys)]
