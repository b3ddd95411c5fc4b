"""Running a function on test cases, and recording what it does as plain data. No solution is in here."""

import copy
import dataclasses
import math
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from ctgen.course.definitions import run
from ctgen.methods.mcts.node import Node

Function = Callable[..., Any]
Case = tuple[Any, ...]  # the arguments of one call
CPU = torch.device("cpu")


class Attempt(NamedTuple):
    answers: list[Any]  # one for each case, up to the one that failed
    kinds: list[str]  # of those answers
    error: str = ""
    changes_arguments: bool = False
    leaves_device: bool = False


class TooSlow(BaseException):
    """It is no `Exception`, so that the code which it stops does not catch it."""


def usual_names(device: torch.device = CPU) -> dict[str, Any]:
    """What a function may count on, away from its notebook. Of the lesson's LM, that is only the device."""
    notebook = {"lm": SimpleNamespace(device=device), "display": print}
    return {"math": math, "np": np, "torch": torch, "Node": Node, **notebook}


def define(sources: Sequence[str], space: dict[str, Any]) -> str:
    """Runs each statement. As in a notebook, one that fails does not stop the others. Returns its error."""
    problem = ""
    for source in sources:
        try:
            run(source, space)
        except (Exception, SystemExit) as error:
            problem = f"\n  This failed before it: {source.splitlines()[0]} ({error})"
    return problem


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises `TooSlow` in Python code that is still running after `seconds`."""
    deadline, before = time.monotonic() + seconds, sys.gettrace()

    def watch(*event: Any) -> Any:
        if time.monotonic() > deadline:
            raise TooSlow(too_slow(seconds))
        return watch

    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(before)


def too_slow(seconds: float) -> str:
    return f"It did not finish in {seconds:g} seconds. Does a loop never end?"


def attempt(function: Function, cases: Sequence[Case], in_place: bool, device: torch.device = CPU) -> Attempt:
    """Every call gets its own copy of the arguments. With `in_place`, the answer is what becomes of them."""
    answers, kinds, changes, leaves = [], [], False, False
    try:
        for case in cases:
            arguments = _copied(case, device)
            returned = function(*arguments)
            answers.append(plain(arguments if in_place else returned))
            kinds.append("" if in_place else _kind(returned))
            changes |= not in_place and plain(arguments) != plain(case)
            leaves |= any(tensor.device != device and tensor.dim() > 0 for tensor in _tensors(returned))
    except NotImplementedError:
        return Attempt(answers, kinds, "Not solved yet.")
    except TooSlow as error:
        return Attempt(answers, kinds, f"{error}{_place(error)}")
    except (Exception, SystemExit) as error:
        return Attempt(answers, kinds, f"Your function raised {type(error).__name__}: {error}{_place(error)}")
    return Attempt(answers, kinds, "", changes, leaves)


def plain(value: Any) -> Any:
    """Lists, dicts, numbers and text. Anything else becomes its name."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace):
        return plain(vars(value))
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__name__", type(value).__name__)


def _kind(value: Any) -> str:
    """What later cells may count on, besides the values."""
    if isinstance(value, torch.Tensor):
        if value.dtype == torch.bool:
            return "a tensor of booleans"
        return "a tensor of floats" if value.is_floating_point() else "a tensor of integers"
    if isinstance(value, np.ndarray):
        return "a NumPy array of " + {"b": "booleans", "f": "floats"}.get(value.dtype.kind, "integers")
    if isinstance(value, list | tuple):
        return f"a sequence ({', '.join(dict.fromkeys(map(_kind, value)))})"
    if isinstance(value, int | float | np.number):
        return "a plain number"
    return "a dict" if isinstance(value, dict) else f"a {type(value).__name__}"


def _place(error: BaseException) -> str:
    """The student's line that led to `error`."""
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if frame.filename != __file__ and frame.name != "decorate_context"]
    with suppress(IndexError):
        own = [frame.line for frame in frames if frame.filename == frames[0].filename and frame.line]
        return f"\n  at: {own[-1]}"
    return ""


def _copied(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(device, copy=True)
    if isinstance(value, torch.nn.Module):
        return copy.deepcopy(value).to(device)
    if isinstance(value, list | tuple):
        return type(value)(_copied(item, device) for item in value)
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace(**{name: _copied(item, device) for name, item in vars(value).items()})
    return copy.deepcopy(value)


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []
