"""Replays a stop rule on stored roll-outs of the task in `live.py`. For any other task, see `logs.py`.

The roll-outs are those of a search that never stopped. A rule changes values, and so which nodes a search
visits next; practice cannot see that, and only a live run can.
"""

from collections.abc import Mapping
from functools import cache

import pandas as pd
import torch
from safetensors.torch import load_file
from torch import Tensor

from ctgen.backend.devices import pick_device
from ctgen.evaluation.statistics import interval
from ctgen.files import paths
from ctgen.methods.mcts.settings import ADAPTIVE_ASKS, ADAPTIVE_LIMIT
from ctgen.methods.mcts.stopping import Rollouts, StopRule, ask

FILE = paths.DATA / "results" / "practice.safetensors"  # from `python -m builders.practice`


@cache
def _stored() -> dict[str, Tensor]:
    return load_file(FILE)


def rollouts() -> dict[str, Tensor]:
    """A copy of the stored roll-outs: the fields of `Rollouts`, with a score after every token, and `length`.

    `remaining` is that of the start. Past a roll-out's length, its scores repeat the last one.
    """
    return {
        name: values.clone() if values.is_floating_point() else values.long()
        for name, values in _stored().items()
    }


def stopping_steps(rule: StopRule, stored: Mapping[str, Tensor]) -> Tensor:
    """The tokens that each roll-out has when it stops. The rule is asked just as the search asks it."""
    stored = {name: values.to(pick_device()) for name, values in stored.items()}  # as in a live run
    steps = stored["length"].clone()
    for step in range(0, ADAPTIVE_LIMIT, ADAPTIVE_ASKS):
        if len(rows := (steps > step).nonzero()[:, 0]):
            so_far = (
                stored["scores"][rows, : step + 1 : ADAPTIVE_ASKS],
                stored["entropy"][rows, :step],
                stored["remaining"][rows] - step,
            )
            origin = (stored[name][rows] for name in ("depth", "visits", "budget"))
            steps[rows[ask(rule, Rollouts(*so_far, *origin))]] = step
    return steps.cpu()


def practice(rules: StopRule | Mapping[str, StopRule]) -> pd.DataFrame:
    """For each rule, means over the roll-outs: `error`, the distance from the score of the full roll-out,
    with its 95% interval; the `tokens` written; and `evals`, which adds the guide's calls to them."""
    stored, table = rollouts(), {}
    for name, rule in (rules if isinstance(rules, Mapping) else {"yours": rules}).items():
        with torch.no_grad():
            steps = stopping_steps(rule, stored)
        errors = (stored["scores"].gather(1, steps[:, None])[:, 0] - stored["scores"][:, -1]).abs()
        tokens, (low, high) = steps.double().mean().item(), interval(errors.numpy())
        calls = (steps / ADAPTIVE_ASKS).ceil().mean().item() + 1
        table[name] = {
            "error": errors.mean().item(),
            "error_low": low,
            "error_high": high,
            "tokens": tokens,
            "evals": tokens + calls,
        }
    return pd.DataFrame(table).T
