"""An exercise: it runs the student's function beside ctgen's, and beside the usual wrong answers."""

import copy
import dataclasses
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ctgen.backend.devices import pick_device

Function = Callable[..., Any]
CPU = torch.device("cpu")
LONG = 300  # characters of an answer
DEVICE_ADVICE = (
    "Your function is right on the CPU, but this lesson's tensors are on {}. Give each new tensor the device "
    "of an argument, as in `torch.arange(n, device=x.device)`, and use torch in place of NumPy."
)


@dataclass(frozen=True)
class Exercise:
    reference: Function
    cases: Sequence[tuple[Any, ...]]  # arguments, smallest first
    mistakes: Mapping[str, Any]  # a message, and the wrong function whose answers earn it
    in_place: bool = False  # the answer is what the function does to its arguments
    on_cpu: bool = False  # the lesson gives it CPU tensors, even on a machine with a GPU

    def answers(self, function: Function) -> list[Any]:
        """On the CPU, in plain lists and numbers. Every call gets its own copy of the arguments."""
        cases = _copied(self.cases, CPU)
        returned = [function(*case) for case in cases]
        return _plain(cases if self.in_place else returned)

    def fault(self, function: Function) -> str | None:
        """What is wrong with `function`, if anything. It runs on the device that the lesson uses."""
        if function is self.reference:
            return "This is the reference solution. Run the cell with your own function in it."
        device = CPU if self.on_cpu else pick_device()
        cases = _copied(self.cases, device)
        expected = self.answers(self.reference)
        try:
            returned = [function(*case) for case in cases]
        except NotImplementedError:
            return "Not solved yet."
        except Exception as error:
            with suppress(Exception):
                if device != CPU and _same(self.answers(function), expected):
                    return DEVICE_ADVICE.format(device) + _place(error)
            return f"Your function raised {type(error).__name__}: {error}" + _place(error)
        found = _plain(cases if self.in_place else returned)
        if not _same(found, expected):
            return self._difference(found, expected)
        for case, theirs in zip(_copied(self.cases, CPU), [] if self.in_place else returned, strict=False):
            if _kind(theirs) != (needed := _kind(self.reference(*case))):
                return f"The values are right, but you return {_kind(theirs)}. The lesson needs {needed}."
        if any(tensor.device != device and tensor.dim() for tensor in _tensors(returned)):
            return DEVICE_ADVICE.format(device)
        if not self.in_place and not _same(_plain(cases), _plain(self.cases)):
            return "The answers are right, but your function changes its arguments. Work on a copy."
        return None

    def _difference(self, found: list[Any], expected: list[Any]) -> str:
        """The known mistake that gives the wrong answers `found`, or else the first case that fails."""
        named = next((text for text, wrong in self.mistakes.items() if _same(found, self.answers(wrong))), "")
        first = next(i for i in range(len(expected)) if not _same(expected[i], found[i]))
        case, ours, theirs = self.cases[first], expected[first], found[first]
        if theirs is None:
            return "Your function returned nothing. Is a `return` missing?"
        if len(str(ours)) > LONG:  # too much to compare by eye
            where = _first_difference(theirs, ours, "arguments" if self.in_place else "answer")
            return f"{named or 'The answer is wrong.'}\n  {where}"
        if _shape(theirs) != _shape(ours):
            named = f"The shape is {_shape(theirs)}, and should be {_shape(ours)}. {named}".strip()
        example = f"given    {_brief(_plain(case))}\n  expected {_brief(ours)}\n  but got  {_brief(theirs)}"
        return f"{named or 'The answer is wrong.'}\n  {example}"


def _first_difference(found: Any, expected: Any, place: str) -> str:
    """Names the first entry that differs, or the first part that has another shape."""
    if _shape(found) != _shape(expected):
        return f"{place} has the shape {_shape(found)}, and should have {_shape(expected)}"
    if type(found) is type(expected) and isinstance(expected, list | dict):
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            part = found.get(key) if isinstance(found, dict) else found[key]
            if not _same(part, expected[key]):
                inner = f"{place}.{key}" if isinstance(key, str) else f"{place}[{key}]"
                return _first_difference(part, expected[key], inner)
    return f"{place} should be {_brief(expected)}, but is {_brief(found)}"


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


def _place(error: Exception) -> str:
    """The student's line that led to `error`. The frames before theirs are in this file."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f"\n  at: {own[-1].line}" if own and own[-1].line else ""


def _copied(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(device, copy=True)
    if isinstance(value, list | tuple):
        return type(value)(_copied(item, device) for item in value)
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace(**{name: _copied(item, device) for name, item in vars(value).items()})
    return copy.deepcopy(value)


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace):
        return _plain(vars(value))
    return getattr(value, "__name__", value)


def _shape(value: Any) -> list[int]:
    if not isinstance(value, list | dict):
        return []
    return [len(value), *(_shape(value[0]) if value and isinstance(value, list) else [])]


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, int | float) and isinstance(b, int | float):
        return bool(np.isclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True))
    return a is b or (type(a) is type(b) and a == b)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return round(value, 4) if isinstance(value, float) else value


def _brief(value: Any) -> str:
    text = str(_rounded(value))
    return text if len(text) <= 400 else text[:400] + " ..."
