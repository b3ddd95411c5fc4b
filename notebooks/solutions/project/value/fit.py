"""Fits the model to a log of the practice prompts, and writes weights.safetensors. It takes 3 minutes."""

from pathlib import Path

import torch
from model import LookAhead
from safetensors.torch import save_file

from ctgen.course import project

log = project.log(project.bench("practice", 300))
columns = [
    log.scores.str[0],
    log.tokens.str[-2],
    log.tokens.str[-1],
    log.tokens.str.len(),
    log.remaining,
    log.target,
]
inputs = [torch.tensor(column.tolist()) for column in columns]
final = torch.tensor(log.scores.str[-1].tolist()).logit(1e-6)

model = LookAhead()
optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
for _ in range(200):
    penalty = 0.1 * model.token.square().sum() + 0.2 * model.pair.square().sum()
    loss = (model(*inputs) - final).square().sum() + penalty
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

weights = {name: values.half() for name, values in model.state_dict().items()}
save_file(weights, Path(__file__).with_name("weights.safetensors"))
print(f"fitted to {len(log):,} roll-outs")
