"""Faster float32 layers for x86 CPUs. Nothing here changes what a model computes, rounding aside.

A search multiplies a few rows at a time by the same weights, thousands of times. PyTorch's default
rearranges the weights for the processor on every product. oneDNN, which ships inside PyTorch, lets us do
that once. The price is a second copy of the weights, so the largest models are left
alone. So are small ones, for which a call to oneDNN costs more than it saves.
"""

import os
import platform
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

MAX_PARAMETERS = 500_000_000
LARGE = 20_000_000  # parameters that no longer fit in a processor's cache


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 32)


def _multiply(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


def can_pack() -> bool:
    """The two operators are private to `torch.compile` and carry no promise, so try them before use.

    Where they fail, and wherever CTGEN_STOCK_LAYERS is set, models keep PyTorch's own layers.
    """
    if os.environ.get("CTGEN_STOCK_LAYERS") or platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    x = torch.arange(6, dtype=torch.float32, device="cpu").view(2, 3).sin()
    try:
        found = _multiply(x, _pack(x), x[:, 0].clone())
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(found, x @ x.T + x[:, 0], atol=1e-6)


class _FrozenProduct(torch.autograd.Function):
    """The packed product with a gradient for its input, which PPLM needs."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "PackedLinear", transposed: bool) -> Tensor:
        ctx.layer, ctx.transposed = layer, transposed
        return _multiply(x, layer.packed(transposed), None if transposed else layer.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _multiply(gradient.contiguous(), ctx.layer.packed(not ctx.transposed), None), None, None


class PackedLinear(nn.Module):
    """Stands in for a linear layer and keeps its parameters, so the model can still be saved or trained."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.inputs_first = isinstance(layer, Conv1D)  # GPT-2 stores [in, out]
        self._copies: dict[bool, tuple[tuple[int, int], Tensor]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_copies": {}}  # packed tensors cannot be deep-copied

    def packed(self, transposed: bool) -> Tensor:
        version = (self.weight.data_ptr(), self.weight._version)
        if transposed not in self._copies or self._copies[transposed][0] != version:
            weight = self.weight.T if transposed != self.inputs_first else self.weight
            self._copies[transposed] = version, _pack(weight)
        return self._copies[transposed][1]

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.requires_grad or not x.is_cpu or x.dtype != torch.float32:
            return nn.functional.linear(x, self.weight.T if self.inputs_first else self.weight, self.bias)
        if x.requires_grad:
            return _FrozenProduct.apply(x, self, False)
        return _multiply(x, self.packed(transposed=False), self.bias)


def mean_embedding(model: Any, probs: Tensor) -> Tensor:
    """probs @ embeddings: [M, V] -> [M, width]. A tied output layer has that table packed already."""
    table, output = model.get_input_embeddings().weight, model.get_output_embeddings()
    probs = nn.functional.pad(probs, (0, len(table) - probs.shape[1]))  # the table may have unused rows
    if isinstance(output, PackedLinear) and output.weight is table and table.dtype == torch.float32:
        return _FrozenProduct.apply(probs, output, True)
    return probs.to(table.dtype) @ table


def fuse_gelu(model: nn.Module) -> None:
    """GPT-2 spells its activation as eight tensor operations; PyTorch has the same formula as one."""
    for name, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):
            model.set_submodule(name, nn.GELU(approximate="tanh"))


def cheap_rows(model: Any, whole_texts: bool = False) -> int:
    """How many texts a pass can take for little more than the time of one.

    A large model's pass waits for its weights. That of a small model, or any on a GPU, waits for Python.
    A model that reads `whole_texts` has more arithmetic to do for each.
    """
    if model.device.type != "cpu":
        return 64
    if sum(weight.numel() for weight in model.parameters()) < LARGE:
        return 1 if whole_texts else 32
    return 8 if whole_texts else 16


def tune(model: nn.Module) -> None:
    """Swap in the faster layers, where they apply."""
    fuse_gelu(model)
    weights = list(model.parameters())
    fits = LARGE <= sum(weight.numel() for weight in weights) <= MAX_PARAMETERS
    if fits and weights[0].is_cpu and weights[0].dtype == torch.float32 and can_pack():
        for name, module in list(model.named_modules()):
            if type(module) in (nn.Linear, Conv1D):
                model.set_submodule(name, PackedLinear(module))
