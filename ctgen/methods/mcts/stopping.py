"""Rules about roll-outs: when to stop one early, and what value it gives its node."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctgen.errors import CtgenError, check_number


@dataclass(frozen=True)
class Rollouts:
    """M roll-outs under way, all `steps` tokens long.

    A node is valued once, and keeps that value when its subtree is reused for the next token. `depth` and
    `budget` are those of that one time. So with a rule that reads them, the engine may differ from the
    textbook search, which values every node again.
    """

    scores: Tensor  # [M, questions so far]  the guide's probability each time; the first is the new node's
    entropy: Tensor  # [M, steps]  of the distribution that each token came from, in nats
    remaining: Tensor  # [M]  tokens left before the length limit
    depth: Tensor = field(default_factory=lambda: torch.tensor(1))  # [M]  of the new node; 1 under the root
    visits: Tensor = field(default_factory=lambda: torch.tensor(1))  # [M]  of the new node's parent
    budget: Tensor = field(default_factory=lambda: torch.tensor(1))  # [M]  simulations left, with this one
    tokens: Tensor = field(default_factory=lambda: torch.tensor(0))  # [M, T]  prompt, text, roll-out; then 0
    length: Tensor = field(default_factory=lambda: torch.tensor(0))  # [M]  how many of those are tokens
    target: Tensor = field(default_factory=lambda: torch.tensor(0))  # [M]  the number of the label
    seed: Tensor = field(default_factory=lambda: torch.tensor(0))  # [M]  of the prompt

    @property
    def steps(self) -> int:
        """The tokens that each roll-out has so far."""
        return self.entropy.shape[1]


StopRule = Callable[[Rollouts], Tensor]  # [M] booleans, true to stop
ValueRule = Callable[[Rollouts], Tensor]  # [M] probabilities, for roll-outs that are over


@dataclass(frozen=True)
class Threshold:
    """Stop once the guide has made up its mind. This is the rule of `rollout="adaptive"`.

    The defaults look extreme, and are not. A confident guide says 0.01 of many a text that a roll-out turns,
    and a search that is off target lives on those few.
    """

    low: float = 1e-6
    high: float = 0.99

    def __post_init__(self) -> None:
        check_number("low", self.low, 0, 1)
        check_number("high", self.high, self.low, 1)

    def __call__(self, rollouts: Rollouts) -> Tensor:
        score = rollouts.scores[:, -1]
        return (score >= self.high) | (score <= self.low)


def ask(rule: Callable[[Any], Tensor], shown: Any, kind: str = "stop") -> Tensor:
    """A stop or budget rule's answer as [M] booleans. It may be a tensor, an array, a list or one bool."""
    answer, shape = rule(shown), shown.remaining.shape
    with suppress(TypeError, ValueError, RuntimeError):
        stop = torch.as_tensor(answer, device=shown.remaining.device)
        if stop.dtype == torch.bool and (stop.shape == shape or isinstance(answer, bool | np.bool_)):
            return stop.expand(shape)
    raise _wrong_answer(kind, "boolean", shape, answer)


def ask_value(rule: ValueRule, rollouts: Rollouts) -> Tensor:
    """A value rule's answer as [M] probabilities. It may be a tensor, an array or a list."""
    answer, shape = rule(rollouts), rollouts.remaining.shape
    value = None
    with suppress(TypeError, ValueError, RuntimeError):
        value = torch.as_tensor(answer, dtype=rollouts.scores.dtype, device=rollouts.scores.device).detach()
    if value is None or value.shape != shape:
        raise _wrong_answer("value", "number from 0 to 1", shape, answer)
    if not (valid := (value >= 0) & (value <= 1 + 1e-6)).all():
        raise CtgenError(
            f"a value rule must return one number from 0 to 1, and it gave {value[~valid][0].item():.3g} "
            f"for a roll-out of {rollouts.steps} tokens"
        )
    return value.clamp(max=1)


def _wrong_answer(kind: str, wanted: str, shape: torch.Size, answer: Any) -> CtgenError:
    found = f"{answer!r:.60}"
    if hasattr(answer, "shape"):
        found = f"{answer.dtype} of shape {tuple(answer.shape)}"
    each = "search" if kind == "budget" else "roll-out"
    return CtgenError(
        f"a {kind} rule must return one {wanted} a {each}, shape {tuple(shape)}, and not {found}"
    )
