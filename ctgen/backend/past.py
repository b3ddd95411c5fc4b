"""Running a transformer on cached keys and values. No other module knows how transformers lays those out."""

import inspect
from functools import cache
from typing import Any

from torch import Tensor, nn
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

from ctgen.backend.devices import steady_attention

Past = list[tuple[Tensor, Tensor]]  # per layer, keys and values of shape [M, heads, T, head width]


@cache
def cache_argument(model_class: Any) -> str:
    """transformers renamed this argument during version 5."""
    return "cache" if "cache" in inspect.signature(model_class.forward).parameters else "past_key_values"


def run_with_cache(body: nn.Module, past: Cache, **inputs: Tensor) -> Tensor:
    model_class: type = type(body)
    with steady_attention():
        return body(**inputs, **{cache_argument(model_class): past}, use_cache=True).last_hidden_state


def as_cache(past: Past) -> DynamicCache:
    dynamic = DynamicCache()
    for layer, (keys, values) in enumerate(past):
        dynamic.update(keys, values, layer)
    return dynamic


def as_past(dynamic: DynamicCache) -> Past:
    return [(layer.keys, layer.values) for layer in dynamic.layers]


def run_with_past(body: nn.Module, past: Past, **inputs: Tensor) -> tuple[Tensor, Past]:
    """Last-layer states of `inputs`, and a longer past. Gradients reach `past`, which is left as it was."""
    dynamic = as_cache(past)
    return run_with_cache(body, dynamic, **inputs), as_past(dynamic)


class SlotLayer(DynamicLayer):
    """One attention layer's keys and values, as [slots, heads, head width]."""

    window: Tensor  # [M, W] the slots that this pass attends to; it fills the last `fresh` columns
    fresh: int

    def __init__(self, slots: int) -> None:
        super().__init__()
        self.slots = slots
        self.pools: list[Tensor] = []

    def allocate(self, keys: Tensor, values: Tensor) -> None:
        """Pools for tensors like these, [any, heads, head width]. A CPU commits only the slots in use."""
        self.pools = [like.new_empty(self.slots, *like.shape[1:]) for like in (keys, values)]
        for pool in self.pools:
            pool[-1].zero_()  # the slot of the padding; any other is written before it is read

    def get_seq_length(self) -> int:
        return self.window.shape[1] - self.fresh

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        if not self.pools:
            self.allocate(keys[:, :, 0], values[:, :, 0])
        return self._exchange(self.pools[0], keys), self._exchange(self.pools[1], values)

    def _exchange(self, pool: Tensor, new: Tensor) -> Tensor:
        pool[self.window[:, -self.fresh :]] = new.transpose(1, 2)
        return pool.index_select(0, self.window.flatten()).unflatten(0, self.window.shape).transpose(1, 2)


def cache_of(layers: list[SlotLayer]) -> Cache:
    return Cache(layers=layers)
