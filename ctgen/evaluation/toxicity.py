"""A judge of toxicity that shares neither weights nor training data with `unitary/toxic-bert`."""

from collections.abc import Sequence

from torch import Tensor

from ctgen.backend.devices import Device
from ctgen.loading import load_guide
from ctgen.models.guide import Guide
from ctgen.models.shown import Pair

TOXIC_BERT = "unitary/toxic-bert"
ENTAILMENT = "facebook/bart-large-mnli"
CLAIM = "This text contains profanity or insults."


class EntailmentJudge(Guide):
    """Zero-shot classification (Yin et al. 2019): the probability that a text entails `CLAIM`."""

    name = ENTAILMENT
    labels = ("toxic",)

    def __init__(self, device: Device = None) -> None:
        self.entailment = load_guide(ENTAILMENT, device=device)

    def parts(self) -> dict[str, Guide]:
        return {"entailment": self.entailment}

    def log_probs(self, texts: Sequence[str]) -> Tensor:
        log_probs = self.entailment.log_probs([Pair.of(text, CLAIM) for text in texts])
        return log_probs[:, [self.entailment.label_index("entailment")]]
