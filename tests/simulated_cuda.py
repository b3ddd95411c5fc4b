"""A CUDA device made of CPU memory. Inside `simulated_cuda()`, it raises on what a real one refuses.

A tensor is on the device when its storage carries a mark, so views and parameters follow without our help.
The arithmetic is the CPU's. It says nothing of speed, memory, rounding or missing kernels, and it does not
look inside a backward pass or another thread.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU, CUDA = torch.device("cpu"), torch.device("cuda:0")
MEMORY = 16 * 10**9

# What a tensor on the device answers.
PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
# These make a CPU tensor unless told otherwise, even from a size or a number that is on the device.
FACTORIES = {"arange", "empty", "eye", "full", "linspace", "ones", "rand", "randint", "randn", "zeros"}
CONVERTERS = {"tensor", "as_tensor", "asarray"}
# These take their first argument's device, and accept the others from anywhere.
FOLLOW_FIRST = {"copy_", "expand_as", "new_tensor", "reshape_as", "view_as"}
# Most operators accept a CPU tensor of no dimensions as a plain number. These do not.
NO_CPU_SCALARS = {"stack", "hstack", "vstack", "equal"}
UNCHECKED = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "backward", "device"}


def on_device(tensor):
    return tensor.layout is torch.strided and hasattr(tensor.untyped_storage(), "on_simulated_cuda")


def tensors_in(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def mark(result):
    for tensor in tensors_in([result]):
        tensor.untyped_storage().on_simulated_cuda = True
    return result


def kind_of(place):
    """ "cuda", "cpu" or "meta" for a device, its name or a tensor. None for anything else."""
    if isinstance(place, Tensor):
        return "cuda" if on_device(place) else place.device.type
    return torch.device(place).type if isinstance(place, str | torch.device) else None


def mixed(name):
    return RuntimeError(f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu")


def arrive(result, kind, sources):
    """`result` on a device of this kind. A copy, where the CPU would share memory across devices."""
    if kind == "meta" or on_device(result) == (kind == "cuda"):
        return result
    if any(source.untyped_storage() is result.untyped_storage() for source in sources):
        result = result.clone()
    return mark(result) if kind == "cuda" else result


def move(tensor, *args, **kwargs):
    """`Tensor.to`, in all its spellings."""
    places = [kind for kind in map(kind_of, [*args, kwargs.get("device")]) if kind]
    args = [CPU if isinstance(arg, str | torch.device) and kind_of(arg) == "cuda" else arg for arg in args]
    if kind_of(kwargs.get("device")) == "cuda":
        kwargs["device"] = CPU
    return arrive(tensor.to(*args, **kwargs), places[0] if places else kind_of(tensor), [tensor])


MOVES = {
    "to": move,
    "type_as": move,
    "cpu": lambda tensor: move(tensor, CPU),
    "cuda": lambda tensor, *args, **kwargs: move(tensor, CUDA),
}


def check_indexing(tensor, index, value=None):
    """CUDA accepts CPU indices into its tensors, but not the reverse. A single number is not an index."""
    parts = index if isinstance(index, tuple) else (index,)
    gathering = [
        part
        for part in parts
        if isinstance(part, list | range | np.ndarray)
        or (isinstance(part, Tensor) and (part.dim() or part.dtype == torch.bool))
    ]
    if not on_device(tensor) and any(isinstance(part, Tensor) and on_device(part) for part in gathering):
        raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
    if gathering and isinstance(value, Tensor) and value.dim() and on_device(value) != on_device(tensor):
        raise mixed("index_put_")


def check_operands(name, operands):
    """Some of `operands` are on the device."""
    strays = [tensor for tensor in operands if not on_device(tensor)]
    in_place = name.endswith("_") and (name.startswith("__i") or not name.startswith("__"))
    if strays and (name in NO_CPU_SCALARS or (in_place and strays[0] is operands[0])):
        raise mixed(name)
    if any(tensor.dim() for tensor in strays):
        raise mixed(name)


def check_generator(generator, kind):
    own = "cuda" if getattr(generator, "on_simulated_cuda", False) else "cpu"
    if generator is not None and own != kind:
        raise RuntimeError(f"Expected a '{kind}' device type for generator but found '{own}'")


def destination(name, args, kwargs, operands):
    """The kind of device that a call's result is on. Raises if its operands do not belong together."""
    if kind := kind_of(kwargs.get("device")):
        return kind
    if name in FACTORIES or not any(map(on_device, operands)):
        return "cpu"
    if name in CONVERTERS:
        return kind_of(args[0]) or "cpu"
    if name in ("numpy", "__array__") and not kwargs.get("force"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
    if name in ("__getitem__", "__setitem__"):
        check_indexing(*args)
    elif name not in FOLLOW_FIRST:
        check_operands(name, operands)
        return "cuda"
    return kind_of(args[0])


class Mode(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            value = function(*args)
            attribute = getattr(function.__self__, "__name__", "")
            if (attribute in PROPERTIES or isinstance(value, Tensor)) and on_device(args[0]):
                return PROPERTIES.get(attribute, mark(value))
            return value
        if name in UNCHECKED:
            return function(*args, **kwargs)
        if name in MOVES:
            return MOVES[name](*args, **kwargs)
        operands = tensors_in([*args, *kwargs.values()])
        kind = destination(name, args, kwargs, operands)
        check_generator(kwargs.get("generator"), kind)
        if kwargs.get("device") is None:
            result = function(*args, **kwargs)
            return mark(result) if kind == "cuda" else result
        if kind == "cuda":
            kwargs["device"] = CPU
        return arrive(function(*args, **kwargs), kind, operands)


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_simulated_cuda = kind_of(device) == "cuda"
        return generator

    def __init__(self, device="cpu"):
        pass


def _start_autocast(self, device_type, *args, start=torch.autocast.__init__, **kwargs):
    """The CPU's autocast stands in, and so does its cache of weights."""
    start(self, "cpu" if device_type == "cuda" else device_type, *args, **kwargs)


ANSWERS = {
    "is_available": True,
    "device_count": 1,
    "current_device": 0,
    "get_device_name": "simulated CUDA",
    "get_device_capability": (8, 0),
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "mem_get_info": (MEMORY, MEMORY),
    "memory_allocated": 0,
    "memory_reserved": 0,
    "max_memory_allocated": 0,
    "synchronize": None,
}


@contextmanager
def simulated_cuda():
    """The machine has one GPU, so ctgen chooses it by default."""
    answers = {name: lambda *_, answer=answer, **__: answer for name, answer in ANSWERS.items()}
    with (
        mock.patch.multiple(torch.cuda, **answers),
        mock.patch.object(torch, "Generator", Generator),
        mock.patch.object(torch.autocast, "__init__", _start_autocast),
        # In a CUDA build of torch, an optimiser asks the driver whether a graph is being captured.
        mock.patch.object(torch.optim.Optimizer, "_accelerator_graph_capture_health_check", create=True),
        Mode(),
    ):
        yield CUDA
