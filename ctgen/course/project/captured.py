"""What a student's rule takes from the notebook around it: helper functions, constants and weights."""

import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch

import ctgen


def is_own(thing: Any) -> bool:
    """Whether a function, class or module is the student's, and not Python's or an installed package's."""
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
    if module is None or module.__name__ == "__main__":
        return True
    if (file := getattr(module, "__file__", None)) is None:
        return False
    installed = module.__name__.partition(".")[0] in {*sys.stdlib_module_names, ctgen.__name__}
    return not installed and {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _codes(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def names_used(function: FunctionType) -> dict[str, Any]:
    """The values that a function reads from outside itself, by name."""
    names = {name for code in _codes(function.__code__) for name in code.co_names}
    outer = {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}
    return outer | dict(inspect.getclosurevars(function).nonlocals)


def fingerprint(thing: Any) -> str:
    """A hash that changes with a rule's code, its helpers, and the numbers and weights that it uses."""
    digest, seen = hashlib.sha256(), {}

    def add(value: Any) -> None:
        if isinstance(value, str | bytes | int | float | np.generic | None):
            digest.update(f"{value!r},".encode())
        elif id(value) not in seen:
            seen[id(value)] = value  # which keeps it alive, so that no other value gets its id
            for part in _parts(value):
                add(part)

    add(thing)
    return digest.hexdigest()[:16]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        return [value.detach().cpu().double().numpy()]
    if isinstance(value, np.ndarray):
        return (
            value.tolist()
            if value.dtype == object
            else [value.shape, hashlib.sha256(value.tobytes()).digest()]
        )
    if isinstance(value, pd.DataFrame | pd.Series):
        return [value.to_csv()]
    if isinstance(value, Mapping):
        return [part for pair in value.items() for part in pair]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value) if isinstance(value, list | tuple) else sorted(map(repr, value))
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, partial) or inspect.ismethod(value):
        return [getattr(value, name, None) for name in ("func", "args", "keywords", "__func__", "__self__")]
    if isinstance(value, FunctionType | type | ModuleType) and not is_own(value):
        return [value.__name__]
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, names_used(value)]
    if isinstance(value, type | ModuleType):
        return [
            {
                name: part
                for name, part in vars(value).items()
                if name in ("__init__", "__call__") or name[:2] != "__"
            }
        ]
    if mark := getattr(value, "fingerprint", None):  # a model of ctgen's
        return [mark]
    return [type(value), getattr(value, "__name__", None), getattr(value, "__dict__", None)]
