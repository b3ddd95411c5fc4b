"""Valuing a new node: write on from its text for a while, then ask the guide.

A roll-out has up to R tokens. They go into the node's line of `tree.tokens`, after its text. In each function
`leaf` [b] is the node that is being valued, and `steps` [b] counts the tokens of its roll-out so far. The
other letters are explained in `tree.py`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ctgen.methods.draws import draw, keys_for
from ctgen.methods.mcts.settings import SearchSettings
from ctgen.methods.mcts.stopping import Rollouts, ask, ask_value
from ctgen.methods.mcts.tree import Tree, depth_of, ends_at, simulations_left, texts_of
from ctgen.models.lm import LanguageModel


@dataclass(frozen=True)
class Rolling:
    room: Tensor  # [B, M]  the number of tokens at which the node's roll-out is over
    log_p: Tensor  # [B, M, R]  of each token; kept only if α < 1
    entropy: Tensor  # [B, M, R]  of the distribution that it came from; kept only for a rule
    answers: Tensor  # [B, M, R + 1]  log p(target) after so many tokens, wherever the guide was asked


def new_rollouts(tree: Tree, R: int) -> Rolling:
    """Room for a roll-out of R tokens at every node."""
    B, M = tree.lengths.shape
    log_p, entropy = torch.zeros(2, B, M, R, device=tree.root.device)
    return Rolling(torch.zeros_like(tree.lengths), log_p, entropy, tree.log_guide.new_zeros(B, M, R + 1))


def begin(tree: Tree, rolling: Rolling, b: Tensor, leaf: Tensor) -> None:
    """A roll-out has R tokens, unless the length limit comes first or the text has ended."""
    room = (tree.limit[b] - tree.lengths[b, leaf]).clamp(max=rolling.log_p.shape[2])
    rolling.room[b, leaf] = room.masked_fill(tree.ends[b, leaf], 0)


def roll_out(
    tree: Tree,
    rolling: Rolling,
    b: Tensor,
    leaf: Tensor,
    steps: Tensor,
    log_prior: Tensor,
    settings: SearchSettings,
    lm: LanguageModel,
) -> None:
    """Add one token to each roll-out, from its next-token distribution `log_prior` [b, V]."""
    if settings.rollout_policy == "greedy":
        token = log_prior.max(1).indices
    else:
        token = draw(log_prior, keys_for(texts_of(tree, b, leaf, steps), tree.seed[b]))
        if settings.rollout_policy == "sample-first":
            token = torch.where(steps == 0, token, log_prior.argmax(1))
    tree.tokens[b, leaf, tree.lengths[b, leaf] + steps] = token
    rolling.room[b, leaf] = torch.where(
        ends_at(tree, b, leaf, steps, token, lm), steps + 1, rolling.room[b, leaf]
    )
    if settings.alpha < 1:
        rolling.log_p[b, leaf, steps] = log_prior.gather(1, token[:, None])[:, 0]
    if settings.shows_rollouts:
        rolling.entropy[b, leaf, steps] = -(log_prior.exp() * log_prior.clamp(min=-1e4)).sum(1)


def record_likelihood(tree: Tree, rolling: Rolling, b: Tensor, leaf: Tensor, steps: Tensor) -> None:
    """Give each leaf the log-likelihood of its roll-out so far. Only a score with α < 1 needs it."""
    written = torch.arange(rolling.log_p.shape[2], device=b.device) < steps[:, None]
    log_p = rolling.log_p[b, leaf].masked_fill(~written, 0).sum(1)
    tree.log_rollout[b, leaf] = log_p.to(tree.log_rollout.dtype)


def apply_rules(
    tree: Tree, rolling: Rolling, b: Tensor, leaf: Tensor, steps: int, settings: SearchSettings
) -> Tensor:
    """[b]: which of these roll-outs, all of `steps` tokens, are over now. A value rule then values those."""
    if settings.stop_rule and not settings.value:  # then none comes here at its end
        return ask(settings.stop_rule, as_rollouts(tree, rolling, b, leaf, steps, settings))
    over = rolling.room[b, leaf] == steps
    if settings.stop_rule and len(i := (~over).nonzero()[:, 0]):
        over[i] = ask(settings.stop_rule, as_rollouts(tree, rolling, b[i], leaf[i], steps, settings))
    if settings.value and len(i := over.nonzero()[:, 0]):
        value = ask_value(settings.value, as_rollouts(tree, rolling, b[i], leaf[i], steps, settings))
        tree.log_guide[b[i], leaf[i]] = value.to(tree.log_guide.dtype).log()
    return over


def as_rollouts(
    tree: Tree, rolling: Rolling, b: Tensor, leaf: Tensor, steps: int, settings: SearchSettings
) -> Rollouts:
    """What a rule is shown of roll-outs that all have `steps` tokens."""
    answers, texts = rolling.answers[b, leaf], texts_of(tree, b, leaf, steps)
    on_the_way = answers[:, : steps * settings.watches : settings.question_gap]
    return Rollouts(
        scores=torch.cat([on_the_way, answers[:, steps, None]], 1).float().exp(),
        entropy=rolling.entropy[b, leaf, :steps],
        remaining=tree.limit[b] - texts.lengths,
        depth=depth_of(tree, b, leaf),
        visits=tree.visits[b, tree.parent[b, leaf]].long(),
        budget=simulations_left(tree, b, settings.iterations).long(),
        tokens=texts.tokens * texts.mask,
        length=texts.lengths,
        target=tree.target[b],
        seed=tree.seed[b],
    )
