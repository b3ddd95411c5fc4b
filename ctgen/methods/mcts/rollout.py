"""Valuing new nodes: write on for a while, then ask the guide. Rows that stop leave the batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ctgen.methods.draws import draw, keys_for
from ctgen.methods.mcts.settings import SearchSettings
from ctgen.methods.mcts.stopping import Rollouts, ask
from ctgen.models.guide import Scorer, of_targets
from ctgen.models.lm import Reader
from ctgen.models.texts import Texts


@dataclass(frozen=True)
class Outcome:
    log_guide: Tensor  # [M]  of the text with its roll-out
    log_likelihood: Tensor  # [M]  of the roll-out alone
    lm_evals: Tensor  # [M]
    guide_evals: Tensor  # [M]


def roll_out(
    settings: SearchSettings,
    reader: Reader,
    score: Scorer,
    texts: Texts,
    targets: Tensor,
    seeds: Tensor,
    limits: Tensor,
) -> Outcome:
    """No text grows past its end token or its length in `limits`."""
    tokens, lengths = texts.tokens.clone(), texts.lengths.clone()
    grown = Texts(tokens, lengths, texts.slots)  # written in place below
    log_likelihood = torch.zeros(len(texts), device=tokens.device)
    log_guide, guide_evals = torch.zeros_like(log_likelihood), torch.zeros_like(lengths)
    stopped = torch.zeros_like(lengths, dtype=torch.bool)
    scores = entropy = log_guide.new_zeros(len(texts), 0)

    def judge(rows: Tensor) -> None:
        log_guide[rows] = of_targets(score(grown[rows]), targets[rows])
        guide_evals[rows] += 1

    step = 0
    while settings.rolls_on(step):
        rows = (~stopped & (lengths < limits) & ~reader.lm.is_end(grown.at_end(tokens))).nonzero()[:, 0]
        if settings.stop and len(rows):
            judge(rows)
            scores = torch.cat([scores, log_guide.exp()[:, None]], 1)
            stopped[rows] = ask(
                settings.stop, Rollouts(scores[rows], entropy[rows], (limits - lengths)[rows])
            )
            rows = rows[~stopped[rows]]
        if not len(rows):
            break
        going = grown[rows]
        log_prior = settings.log_prior(reader, going)
        new = (
            draw(log_prior, keys_for(going, seeds[rows]))
            if settings.samples_at(step)
            else log_prior.argmax(1)
        )
        log_likelihood[rows] += log_prior.gather(1, new[:, None])[:, 0]
        if settings.stop:
            column = torch.zeros_like(log_guide).index_copy(
                0, rows, torch.special.entr(log_prior.exp()).sum(1)
            )
            entropy = torch.cat([entropy, column[:, None]], 1)
        tokens[rows, going.lengths] = new
        lengths[rows] += 1
        step += 1

    if len(unjudged := (~stopped).nonzero()[:, 0]):
        judge(unjudged)
    return Outcome(log_guide, log_likelihood, lengths - texts.lengths, guide_evals)
