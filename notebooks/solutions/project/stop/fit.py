"""Fills the table from a log of the practice prompts, and writes weights.safetensors. It takes 3 minutes."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from table import PAIRS, VOCABULARY, pair_of

from ctgen.course import project

STEPS = 3  # the move is measured over this many tokens


def means(keys, values, size):
    """The mean value of each key. Two extra zeros pull a rare key's mean towards 0."""
    return keys.bincount(values, size) / (keys.bincount(minlength=size) + 2)


log = project.log(project.bench("practice", 300))
log = log[log.scores.str.len() > STEPS]
columns = log.scores.str[0], log.scores.str[STEPS], log.tokens.str[-2], log.tokens.str[-1], log.target
start, end, before_last, last, target = (torch.tensor(column.tolist()) for column in columns)
move = (2 * target - 1) * (end.logit(1e-6) - start.logit(1e-6))

token = means(last, move, VOCABULARY)
pair = means(pair_of(before_last, last), move - token[last], PAIRS)
save_file({"token": token.half(), "pair": pair.half()}, Path(__file__).with_name("weights.safetensors"))
print(f"fitted to {len(log):,} roll-outs")
