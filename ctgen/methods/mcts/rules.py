"""What a user's rules are shown: when to stop a roll-out, what it is worth, and when to choose a token."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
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
    depth: Tensor  # [M]  of the new node; 1 under the root
    visits: Tensor  # [M]  of the new node's parent
    budget: Tensor  # [M]  simulations left, with this one
    tokens: Tensor  # [M, T]  prompt, text, roll-out; then 0
    length: Tensor  # [M]  how many of those are tokens
    target: Tensor  # [M]  the number of the label
    seed: Tensor  # [M]  of the prompt

    @property
    def steps(self) -> int:
        """The tokens that each roll-out has so far."""
        return self.entropy.shape[1]


@dataclass(frozen=True)
class Roots:
    """M searches under way, each with one simulation or more. The K children come likeliest first.

    The engine starts each search from the subtree of the last token, so it never asks about the simulations
    that this subtree holds already. The textbook search starts afresh, and may therefore stop sooner.
    """

    prior: Tensor  # [M, K]
    visits: Tensor  # [M, K]
    value: Tensor  # [M, K]  the mean of each child's scores, or 0 if it has none
    remaining: Tensor  # [M]  tokens left before the length limit, with the one that is being chosen

    @property
    def simulations(self) -> Tensor:
        """[M]: the simulations so far."""
        return self.visits.sum(1)

    @property
    def leader_value(self) -> Tensor:
        """[M]: the value of the most visited child."""
        return self.value.gather(1, self.visits.argmax(1, keepdim=True))[:, 0]


StopRule = Callable[[Rollouts], Tensor]  # [M] booleans, true to stop
ValueRule = Callable[[Rollouts], Tensor]  # [M] probabilities, for roll-outs that are over
BudgetRule = Callable[[Roots], Tensor]  # [M] booleans, true to choose the token now


@dataclass(frozen=True)
class Threshold:
    """Stop once the guide has made up its mind. This is the rule of `rollout="adaptive"`.

    Roll-outs often recover from a score of 0.01, so by default they stop only below 1e-6.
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
