"""A judge of sentiment that shares nothing with our guides: a pretrained BERT that rates reviews in stars."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ctgen.backend.devices import Device
from ctgen.loading import load_guide
from ctgen.models.guide import Guide

STARS = "nlptown/bert-base-multilingual-uncased-sentiment"  # it reads English and French, among others


class StarJudge(Guide):
    """A text is positive if 4 and 5 stars are likelier than 1 and 2. Three stars count for neither."""

    name = STARS
    labels = ("negative", "positive")

    def __init__(self, device: Device = None) -> None:
        self.stars = load_guide(STARS, device=device)

    def parts(self) -> dict[str, Guide]:
        return {"stars": self.stars}

    def log_probs(self, texts: Sequence[str]) -> Tensor:
        stars = self.stars.log_probs(texts)
        return torch.stack([stars[:, :2].logsumexp(1), stars[:, 3:].logsumexp(1)], 1).log_softmax(1)
