"""The rule that students must beat. Its numbers were chosen on the tuning prompts."""

from torch import Tensor

from ctgen.methods.mcts.method import PPLMCTS
from ctgen.methods.mcts.rules import Rollouts


def sharpened(rollouts: Rollouts) -> Tensor:
    """The project's guide hesitates, so a good branch scores little more than a poor one. Widen that gap."""
    return (3 * rollouts.scores[:, -1].logit()).sigmoid()


BASELINE = PPLMCTS(rollout=2, value=sharpened)
