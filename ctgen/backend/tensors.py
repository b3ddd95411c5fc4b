"""Operations of the search's inner loop, written for speed."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def padded(rows: Sequence[Sequence[int]], width: int, device: torch.device) -> Tensor:
    """[rows, width], with zeros after each row's end. NumPy reads lists much faster than torch does."""
    table = np.zeros((len(rows), width), dtype=np.int64)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return torch.as_tensor(table, device=device)


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)` for [M, V], about twice as fast on a CPU when V is a vocabulary.

    The k best scores lie in the k groups with the best maxima, and maxima are much cheaper than sorting.
    """
    size = math.isqrt(scores.shape[1] // k)  # of a group
    if size < 4 or not scores.is_cpu:
        return scores.topk(k)
    groups = scores.shape[1] // size  # group g holds the tokens g, g + groups, g + 2 · groups, ...
    maxima = scores[:, : size * groups].unflatten(1, (size, groups)).amax(1)
    starts = torch.arange(0, size * groups, groups, device=scores.device)
    members = maxima.topk(k, sorted=False).indices[:, None] + starts[:, None]
    left_over = torch.arange(size * groups, scores.shape[1], device=scores.device).expand(len(scores), -1)
    candidates = torch.cat([members.flatten(1), left_over], 1)
    values, places = scores.gather(1, candidates).topk(k)
    return values, candidates.gather(1, places)
