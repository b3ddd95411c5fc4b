"""Numbers for test cases that are the same on every machine, and leave the student's generator alone."""

import random

import torch
from torch import Tensor


def noise(*shape: int, seed: int = 0) -> Tensor:
    """Between -2 and 2, with two decimals."""
    rng = random.Random(f"{shape} {seed}")
    return torch.tensor([round(rng.uniform(-2, 2), 2) for _ in range(torch.Size(shape).numel())]).view(shape)
