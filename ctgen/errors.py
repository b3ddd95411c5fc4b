"""The one error that ctgen raises for bad input, and the checks that most settings need."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any


class CtgenError(ValueError):
    """Something the user can fix. The message is one line and names the cause."""

    results: Sequence[Any] = ()  # what `generate` had finished when it failed


def check_number(
    name: str, value: object, low: float, high: float = math.inf, *, exclude_low: bool = False
) -> None:
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and low <= number <= high and not (exclude_low and number == low):
            return
    bounds = f"above {low:g}" if exclude_low else f"at least {low:g}"
    if high < math.inf:
        bounds += f" and at most {high:g}"
    raise CtgenError(f"{name} must be a number {bounds}, not {value!r}")


def check_count(name: str, value: object, low: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < low:
        raise CtgenError(f"{name} must be a whole number of at least {low}, not {value!r}")


def check_seed(name: str, value: object) -> None:
    """The seed of a whole run. It is small, so that each text's seed can hold it and the text's number."""
    if not isinstance(value, Integral) or not 0 <= int(value) < 2**31:
        raise CtgenError(f"{name} must be a whole number from 0 to 2^31 - 1, not {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise CtgenError(f"unknown {name} {value!r}; choose from: {', '.join(choices)}")


def first_line(error: BaseException) -> str:
    """Another library's error, cut down to fit inside one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
